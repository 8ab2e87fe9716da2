"""What a fitted regression says beyond its estimate: covariances, intervals, tests and predictions."""

from cvxstat.inference import plot as plot  # registers the drawings
from cvxstat.inference.fit import Fit
from cvxstat.inference.intervals.bootstrap import Bootstrap
from cvxstat.inference.intervals.hypotheses import HypothesisTest
from cvxstat.inference.survival.fit import CoxFit

__all__ = ["Bootstrap", "CoxFit", "Fit", "HypothesisTest"]
