"""Randomised detectors: Bayes, minimax and Neyman-Pearson rules, and the trade-off curve."""

from cvxstat.detection import plot as plot  # registers the drawings
from cvxstat.detection.curve import TradeOffCurve, roc
from cvxstat.detection.factories.binning import discretize
from cvxstat.detection.factories.detectors import bayes_detector, minimax_detector, neyman_pearson
from cvxstat.detection.problem import DetectorProblem
from cvxstat.detection.result import Detector

__all__ = [
    "Detector",
    "DetectorProblem",
    "TradeOffCurve",
    "bayes_detector",
    "discretize",
    "minimax_detector",
    "neyman_pearson",
    "roc",
]
