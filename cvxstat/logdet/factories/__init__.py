"""The factory, and the reading of its input."""
