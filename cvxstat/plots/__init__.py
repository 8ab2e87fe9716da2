"""Pictures of results. They need matplotlib, and are usually reached through a result's ``plot`` method."""

from cvxstat.plots import design, detection, laws, regression, saddlepoint  # noqa: F401
from cvxstat.plots.canvas import plot

__all__ = ["plot"]
