"""The algorithms that propose optimal weights."""
