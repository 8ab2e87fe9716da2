"""The algorithms that propose a precision. `default.py` says which runs on which problem."""
