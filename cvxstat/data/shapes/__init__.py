"""Monotone and convex effects, as linear inequalities on coefficients."""
