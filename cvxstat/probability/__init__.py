"""Problems whose variable is a distribution: maximum entropy, moment bounds, mixtures and survey calibration."""

from cvxstat.probability import plot as plot  # registers the drawings
from cvxstat.probability.factories.calibration import calibrate
from cvxstat.probability.factories.distributions import expectation_bound, max_entropy, mixture
from cvxstat.probability.problem import DistributionProblem
from cvxstat.probability.result import Calibration, DistributionFit, ExpectationBound, MixtureFit

__all__ = [
    "Calibration",
    "DistributionFit",
    "DistributionProblem",
    "ExpectationBound",
    "MixtureFit",
    "calibrate",
    "expectation_bound",
    "max_entropy",
    "mixture",
]
