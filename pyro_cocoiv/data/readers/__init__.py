"""From a file to a DataFrame."""
