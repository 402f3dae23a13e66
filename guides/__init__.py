"""Other posteriors. Each file is one short subclass that uses the public API alone."""
