"""What users call: the entry points, and the results that they return."""
