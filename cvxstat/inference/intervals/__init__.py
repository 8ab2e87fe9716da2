"""Intervals and tests, from that normal law or from refits, under any convex constraints."""
