"""Pictures of results. They need matplotlib, and are usually reached through a result's ``plot`` method."""

from cvxstat.plots import detection, saddlepoint  # noqa: F401  (registers its drawings)
from cvxstat.plots.canvas import plot

__all__ = ["plot"]
