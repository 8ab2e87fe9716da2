"""Convex statistics on cvxpy: any convex constraint, a proof with every answer, and a specialist's speed."""

from cvxstat.core.errors import AccuracyWarning, CvxstatError, InfeasibleError, InputError, NoEstimateError
from cvxstat.core.fit import Fit
from cvxstat.core.problem import Problem
from cvxstat.core.solution import Solution
from cvxstat.distributions import (
    DeadZone,
    Distribution,
    Exponential,
    Gaussian,
    Huber,
    Laplace,
    Law,
    Penalty,
    Quantile,
    Uniform,
)

__all__ = [
    "AccuracyWarning",
    "CvxstatError",
    "DeadZone",
    "Distribution",
    "Exponential",
    "Fit",
    "Gaussian",
    "Huber",
    "InfeasibleError",
    "InputError",
    "Laplace",
    "Law",
    "NoEstimateError",
    "Penalty",
    "Problem",
    "Quantile",
    "Solution",
    "Uniform",
]
