"""The public functions that fit. Each checks its options, runs the solver and builds the result."""
