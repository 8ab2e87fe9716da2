"""The factories of designs, and the reading of their input."""
