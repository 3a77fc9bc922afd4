"""Numba's plumbing: compiling, the cache, calls by address and threads. It knows no statistics."""
