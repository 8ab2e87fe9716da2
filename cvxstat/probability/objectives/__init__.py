"""What a distribution, or a set of survey weights, is chosen to minimise: one class each."""

from cvxstat.probability.objectives.base import Box, MassObjective
from cvxstat.probability.objectives.distances import Distance, Divergence, SquaredDistance
from cvxstat.probability.objectives.expectation import Expectation
from cvxstat.probability.objectives.mixture import MixtureLikelihood

__all__ = ["Box", "Distance", "Divergence", "Expectation", "MassObjective", "MixtureLikelihood", "SquaredDistance"]
