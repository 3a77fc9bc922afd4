"""Compiled code. Nothing here checks its input: `fastgd._data` has done so."""
