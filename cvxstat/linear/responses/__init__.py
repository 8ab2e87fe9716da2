"""Regression of many responses on one model matrix."""
