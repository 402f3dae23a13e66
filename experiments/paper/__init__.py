"""Reproduce the tables and figures of Kim, Kim, Hwang and Lee, and repeat them on fresh draws."""
