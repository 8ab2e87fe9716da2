"""Convex statistics on cvxpy: any convex constraint, a proof with every answer, and a specialist's speed."""

from cvxstat import (
    data,
    design,
    detection,
    distributions,
    inference,
    likelihoods,
    linear,
    logdet,
    priors,
    probability,
    saddlepoint,
    tails,
)
from cvxstat.core.errors import AccuracyWarning, CvxstatError, InfeasibleError, InputError, NoEstimateError
from cvxstat.data import *
from cvxstat.design import *
from cvxstat.detection import *
from cvxstat.distributions import *
from cvxstat.inference import *
from cvxstat.likelihoods import *
from cvxstat.linear import *
from cvxstat.logdet import *
from cvxstat.priors import *
from cvxstat.probability import *
from cvxstat.problems.path import Path
from cvxstat.problems.problem import Problem
from cvxstat.problems.solution import Solution
from cvxstat.saddlepoint import *
from cvxstat.tails import *

__all__ = [
    "AccuracyWarning",
    "CvxstatError",
    "InfeasibleError",
    "InputError",
    "NoEstimateError",
    "Path",
    "Problem",
    "Solution",
]
__all__ += data.__all__
__all__ += design.__all__
__all__ += detection.__all__
__all__ += distributions.__all__
__all__ += inference.__all__
__all__ += likelihoods.__all__
__all__ += linear.__all__
__all__ += priors.__all__
__all__ += logdet.__all__
__all__ += probability.__all__
__all__ += saddlepoint.__all__
__all__ += tails.__all__
