"""What the statuses "optimal" and "separated" rest on."""
