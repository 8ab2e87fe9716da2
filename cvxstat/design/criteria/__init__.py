"""The design criteria in whitened coordinates, one class for each kind."""

from cvxstat.design.criteria.base import DesignCriterion
from cvxstat.design.criteria.determinant import Determinant, SubsetDeterminant
from cvxstat.design.criteria.variance import Eigenvalue, Trace

__all__ = ["DesignCriterion", "Determinant", "Eigenvalue", "SubsetDeterminant", "Trace"]
