"""Exact designs by coordinate exchange: split plots, and regions whose settings are not listed."""
