"""Exact designs: a whole number of runs for each candidate."""
