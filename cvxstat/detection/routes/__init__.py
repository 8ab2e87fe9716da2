"""The algorithms that propose a rule. `table.py` says when each applies."""
