"""The solver's compiled code."""
