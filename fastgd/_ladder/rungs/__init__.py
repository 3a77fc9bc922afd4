"""One module for each variant ("rung"). Each has a `descend` that takes the same steps, through `step`."""
