"""Convex statistics on cvxpy: any convex constraint, a proof with every answer, and a specialist's speed."""

from cvxstat.core.errors import AccuracyWarning, CvxstatError, InfeasibleError, InputError, NoEstimateError
from cvxstat.core.fit import Fit
from cvxstat.core.problem import Problem
from cvxstat.core.solution import Solution
from cvxstat.design.ellipsoid import Ellipsoid
from cvxstat.design.enclosing import EnclosingEllipsoid, min_volume_ellipsoid
from cvxstat.design.evaluation import Evaluation
from cvxstat.design.factors import candidates
from cvxstat.design.factory import optimal_design
from cvxstat.design.problem import DesignProblem
from cvxstat.design.result import Design, ExactDesign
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
from cvxstat.logdet import CovarianceFit, CovariancePath, CovarianceProblem, covariance
from cvxstat.saddlepoint import (
    AMLFit,
    AMLProblem,
    Clipped,
    Rounded,
    RowDensity,
    SignificantDigits,
    TotalLeastSquaresProblem,
    aml,
    saddlepoint_logpdf,
    total_least_squares,
)

__all__ = [
    "AMLFit",
    "AMLProblem",
    "AccuracyWarning",
    "Bootstrap",
    "Clipped",
    "CovarianceFit",
    "CovariancePath",
    "CovarianceProblem",
    "CvxstatError",
    "DeadZone",
    "Design",
    "DesignProblem",
    "Detector",
    "DetectorProblem",
    "Distribution",
    "Ellipsoid",
    "EnclosingEllipsoid",
    "Evaluation",
    "ExactDesign",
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
    "Rounded",
    "RowDensity",
    "SignificantDigits",
    "Solution",
    "TotalLeastSquaresProblem",
    "TradeOffCurve",
    "Uniform",
    "aml",
    "bayes_detector",
    "candidates",
    "covariance",
    "discretize",
    "logistic",
    "min_volume_ellipsoid",
    "minimax_detector",
    "neyman_pearson",
    "optimal_design",
    "perfect_measurements",
    "poisson",
    "regression",
    "roc",
    "saddlepoint_logpdf",
    "total_least_squares",
]
