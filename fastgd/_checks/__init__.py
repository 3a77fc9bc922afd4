"""Checks and conversions of what a user passes."""
