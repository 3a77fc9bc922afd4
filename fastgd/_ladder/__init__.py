"""The textbook's gradient descent in six loop structures, and the tools that time them."""
