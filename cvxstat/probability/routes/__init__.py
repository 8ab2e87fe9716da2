"""The algorithms that propose a distribution. `table.py` says when each applies."""
