"""The solvers. They see the data only as a `Dataset`, so each works on dense, sparse and Dask input alike."""
