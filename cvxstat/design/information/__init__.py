"""Regressors and their information matrices, in coordinates in which units do not matter."""
