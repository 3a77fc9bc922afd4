"""The layouts of X, one to a file. Each is a `Matrix`."""
