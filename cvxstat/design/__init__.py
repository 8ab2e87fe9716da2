"""Experiment design: optimal weights on candidates with their dual ellipsoid, and run sheets."""

from cvxstat.design import plot as plot  # registers the drawings
from cvxstat.design.ellipsoid import Ellipsoid
from cvxstat.design.evaluation import Evaluation
from cvxstat.design.factories.enclosing import EnclosingEllipsoid, min_volume_ellipsoid
from cvxstat.design.factories.factors import candidates
from cvxstat.design.factories.linear import optimal_design
from cvxstat.design.factories.nonlinear import nonlinear_design
from cvxstat.design.factories.region import DesignRegion, region
from cvxstat.design.problem import DesignProblem
from cvxstat.design.result import Design, ExactDesign

__all__ = [
    "Design",
    "DesignProblem",
    "DesignRegion",
    "Ellipsoid",
    "EnclosingEllipsoid",
    "Evaluation",
    "ExactDesign",
    "candidates",
    "min_volume_ellipsoid",
    "nonlinear_design",
    "optimal_design",
    "region",
]
