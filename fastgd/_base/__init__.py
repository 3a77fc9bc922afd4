"""Errors, types and small functions that any layer may use."""
