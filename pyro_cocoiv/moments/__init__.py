"""From roles and a representation to the moment conditions, and what follows from those."""
