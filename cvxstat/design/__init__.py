"""Experiment design: optimal weights on candidates with their dual ellipsoid, and run sheets."""
