"""The methods for each shape of problem, and the one function that chooses among them."""
