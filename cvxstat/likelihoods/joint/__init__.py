"""Likelihoods whose rows are compared with each other, so that the loss is no sum over rows."""
