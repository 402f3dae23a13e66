"""The Pyro programs that reduce a column of pictures to a few numbers."""
