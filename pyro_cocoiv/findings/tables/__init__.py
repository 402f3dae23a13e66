"""The further tables of a write-up. Each is a pure function of the stages' values."""
