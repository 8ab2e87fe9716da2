"""Reading arrays, frames and formulas, the names of their columns, and shapes in their variables."""

from cvxstat.data.shapes.shape import concave, convex, decreasing, increasing

__all__ = ["concave", "convex", "decreasing", "increasing"]
