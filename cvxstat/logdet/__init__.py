"""Gaussian covariance estimation with prior knowledge: penalties, known zeros, bounds and convex constraints."""

from cvxstat.logdet import plot as plot  # registers the drawings
from cvxstat.logdet.factories.covariance import covariance
from cvxstat.logdet.path import CovariancePath
from cvxstat.logdet.problem import CovarianceProblem
from cvxstat.logdet.result import CovarianceFit

__all__ = ["CovarianceFit", "CovariancePath", "CovarianceProblem", "covariance"]
