"""One idea a rung, one file a rung. Each has a `descend` that takes the same steps, through `step`."""
