"""Findings as text, HTML and figures. Numbers come in, and none is computed here."""
