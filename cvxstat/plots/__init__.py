"""Pictures of results. They need matplotlib, and are usually reached through a result's ``plot`` method."""

from cvxstat.plots.canvas import plot  # first, since it says how to install matplotlib

# isort: split
from cvxstat.plots import covariance, design, detection, laws, regression, saddlepoint  # noqa: F401  (they register their drawings)

__all__ = ["plot"]
