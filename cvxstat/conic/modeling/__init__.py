"""The side that faces cvxpy: reading the user's expressions, evaluating them, and compiling them to conic data."""
