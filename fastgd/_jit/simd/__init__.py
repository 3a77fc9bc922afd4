"""Explicit SIMD values for Numba."""
