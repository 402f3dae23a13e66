"""Files that the library writes: whole or not at all, and with no pickled code."""
