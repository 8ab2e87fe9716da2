"""Likelihoods of ``y - η``, which is how `regression` and its neighbours see the data."""
