"""Formulas: their syntax, the code in their terms, and the columns that they make."""
