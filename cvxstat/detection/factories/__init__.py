"""The factories, and the reading of their input."""
