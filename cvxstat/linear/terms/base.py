"""What every term of the objective provides."""

from abc import ABC, abstractmethod

import numpy as np

from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import Weights
from cvxstat.linalg.quadratic import NewtonStep, Quadratic
from cvxstat.linear.candidate import Candidate


class Plane(ABC):
    """An affine function of θ that lies below one term, everywhere. It stays below, however it is moved.

    There are two ways to move it. At a kink it can `absorb` a slope, since many planes touch there. Elsewhere it can
    `tilt`, so that it touches at another point.

    Attributes
    ----------
    slope : ndarray
        Its gradient, before `absorb` changes that.
    rounding : ndarray or float
        The rounding error of the slope.
    absorbs : ndarray of bool
        The entries in which `absorb` has left nothing, and could take more.
    """

    slope: Weights = 0.0
    rounding: Weights = 0.0
    absorbs: Mask | np.bool_ = np.False_

    @abstractmethod
    def height(self) -> float:
        """Its value at the candidate for which it was made."""

    @abstractmethod
    def gap(self, point: Candidate) -> float:
        """How far it lies from its term at a point. No large numbers cancel in this, as they do in two values."""

    def absorb(self, total: Floats, rounding: Floats, budget: Floats) -> Floats:
        """Change the slope so as to cancel what it can of all the planes' `total` slope, and return what is left.

        Where more than `rounding` would be left, it may give up the height `budget`. Each call undoes the last.
        """
        return total

    def hessian(self) -> Quadratic | None:
        """The matrix H for which `tilt` changes the slope by about ``H @ step``; None if the slope is fixed."""
        return None

    def tilt(self, newton: NewtonStep, system: Quadratic) -> None:
        """Follow a Newton step on `system`, which is the sum of all the planes' Hessians."""
        return None


def total_hessian(planes: list[Plane]) -> Quadratic | None:
    """How the planes' total slope answers to a tilt; None if it is fixed."""
    hessians = [hessian for plane in planes if (hessian := plane.hessian()) is not None]
    return sum(hessians[1:], hessians[0]) if hessians else None


class Term(ABC):
    """A convex function of θ, which may forbid some values."""

    @abstractmethod
    def value(self, theta: Floats) -> float:
        """Its value, without its restrictions."""

    def measure(self, candidate: Candidate) -> tuple[float, float]:
        """Its value at a candidate, and how far that is from meeting its restrictions, relative to their size."""
        return self.value(candidate.theta), 0.0

    @abstractmethod
    def plane(self, candidate: Candidate) -> Plane | None:
        """A plane that all but touches it at the candidate, if the dual variables are good; None if they give none."""

    def corners(self) -> list[Floats]:
        """Values of θ at which an optimum often lies exactly, entry by entry. They are infinite where there is none."""
        return []
