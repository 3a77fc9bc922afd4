"""The covariance of a fitted θ, as a function of the data and that θ alone."""
