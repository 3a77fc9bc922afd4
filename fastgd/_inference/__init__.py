"""The covariance of a fitted θ, as a function of the data and that θ alone.

request        which covariance is wanted, checked before the fit
information    the bread of the sandwich, and what the data leave undetermined
gradients      its meat, by row or by cluster
covariance     the two put together, with the corrections for a finite sample
stacked        the same for many small groups at once
"""
