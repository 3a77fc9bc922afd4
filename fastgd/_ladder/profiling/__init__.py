"""Measuring the ladder on this machine."""
