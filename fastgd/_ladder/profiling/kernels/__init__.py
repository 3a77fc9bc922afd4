"""Compiled code that measures the machine."""
