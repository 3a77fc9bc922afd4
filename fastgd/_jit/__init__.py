"""Numba infrastructure: compiling, the disk cache, calls by address and threads. No statistical code."""
