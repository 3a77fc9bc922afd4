"""Dask input. Imported only when there is some."""
