"""The storage formats of X: dense, sparse and categorical. Each is a `Matrix`."""
