"""Convex statistics on cvxpy: any convex constraint, a proof with every answer, and a specialist's speed."""

from cvxstat.core.errors import AccuracyWarning, CvxstatError, InfeasibleError, InputError, NoEstimateError
from cvxstat.core.fit import Fit
from cvxstat.core.problem import Problem
from cvxstat.core.solution import Solution
from cvxstat.detection import (
    Detector,
    DetectorProblem,
    TradeOffCurve,
    bayes_detector,
    discretize,
    minimax_detector,
    neyman_pearson,
    roc,
)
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
from cvxstat.linear import Bootstrap, LinearProblem, logistic, perfect_measurements, poisson, regression

__all__ = [
    "AccuracyWarning",
    "Bootstrap",
    "CvxstatError",
    "DeadZone",
    "Detector",
    "DetectorProblem",
    "Distribution",
    "Exponential",
    "Fit",
    "Gaussian",
    "Huber",
    "InfeasibleError",
    "InputError",
    "Laplace",
    "Law",
    "LinearProblem",
    "NoEstimateError",
    "Penalty",
    "Problem",
    "Quantile",
    "Solution",
    "TradeOffCurve",
    "Uniform",
    "bayes_detector",
    "discretize",
    "logistic",
    "minimax_detector",
    "neyman_pearson",
    "perfect_measurements",
    "poisson",
    "regression",
    "roc",
]
