"""Regression on uncertain covariates: approximate maximum likelihood, and total least squares."""

from cvxstat.saddlepoint import plot as plot  # registers the drawings
from cvxstat.saddlepoint.density.row_density import RowDensity, saddlepoint_logpdf
from cvxstat.saddlepoint.factories.recording import Banded, Clipped, Rounded, SignificantDigits
from cvxstat.saddlepoint.problem import AMLProblem, aml
from cvxstat.saddlepoint.result import AMLFit
from cvxstat.saddlepoint.total_least_squares import TotalLeastSquaresProblem, total_least_squares

__all__ = [
    "AMLFit",
    "AMLProblem",
    "Banded",
    "Clipped",
    "Rounded",
    "RowDensity",
    "SignificantDigits",
    "TotalLeastSquaresProblem",
    "aml",
    "saddlepoint_logpdf",
    "total_least_squares",
]
