"""Other generative stories. Each file is one short subclass that uses the public API alone."""
