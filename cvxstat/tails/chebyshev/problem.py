"""Chebyshev's problem, and its factory."""

from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.conic.constraints import ConstraintCheck, Prices
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.conic.modeling.naming import Named
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.frames import pandas_index
from cvxstat.data.tables import read_array
from cvxstat.distributions import Gaussian
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Certificate, Run
from cvxstat.tails.chebyshev.certificate import Atoms, Faces, InnerEllipsoid, Majorant
from cvxstat.tails.chebyshev.routes import propose, propose_under
from cvxstat.tails.problem import HalfSpaces
from cvxstat.tails.result import ChebyshevBound


class ChebyshevProblem(Problem[ChebyshevBound]):
    """The choice of a quadratic that is never negative, is at least 1 outside a polyhedron, and has the least mean.

    Constraints receive the symmetric Q of ``(x, 1) @ Q @ (x, 1)``. `certify` takes an ellipsoid, as the pair
    ``(center, matrix)``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> classic = cs.chebyshev_bound(0, 1, A=[1], b=3).certify(([0], [[1 / 9]]))
    >>> classic.status, round(classic.bound, 4), round(classic.dual_value, 4)
    ('inaccurate', 0.1111, 0.1)
    """

    def __init__(self, mean: Floats, law: Gaussian, region: HalfSpaces) -> None:
        super().__init__((len(mean) + 1) ** 2)
        assert law.cholesky is not None
        self._mean, self._root, self._region = mean, law.cholesky, region
        self._whitening = law.whiten(np.eye(len(mean)))
        self._lifted_whitening = np.block([[self._whitening, -self._whitening @ mean[:, None]], [0 * mean, 1]])
        normals = region.A @ self._root
        lengths = np.linalg.norm(normals, axis=1)
        if not lengths.all():
            raise InputError(f"Row {np.argmin(lengths)} of A is 0, so it is no half-space.")
        self._faces = Faces(normals / lengths[:, None], (region.b - region.A @ mean) / lengths)

    def _describe(self) -> str:
        return f"{len(self._mean)} variables, {len(self._region.b)} half-spaces"

    def _variables(self) -> tuple[cp.Variable, ...]:
        return (cp.Variable((len(self._mean) + 1,) * 2, name="quadratic", symmetric=True),)

    def _matrices(self) -> tuple[Named, Named, list[Named]]:
        """The moments of (x, 1), and the quadratics that are 1 and each ``a @ x - b``."""
        lifted, last = np.r_[self._mean, 1], np.eye(len(self._mean) + 1)[-1]
        moments = np.pad(self._root @ self._root.T, (0, 1)) + np.outer(lifted, lifted)
        halves = [np.outer(side, last) / 2 for side in np.c_[self._region.A, -self._region.b]]
        sides = [Named(f"H{i}", half + half.T) for i, half in enumerate(halves)]
        return Named("M", moments), Named("E", np.outer(last, last)), sides

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (Q,), (M, E, sides) = variables, self._matrices()
        tau = cp.Variable(len(sides), name="tau")
        return cp.trace(M @ Q), [Q >> 0, *(Q - E >> tau[i] * H for i, H in enumerate(sides)), tau >= 0]

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        M, E, sides = self._matrices()
        parts = [cp.Variable(M.shape, name=f"Z{i}", PSD=True) for i in range(len(sides))]
        total = sum(parts[1:], parts[0])
        beyond = [cp.trace(H @ Z) >= 0 for H, Z in zip(sides, parts, strict=True)]
        return cp.trace(E @ total), [multipliers.added_to(M, symmetric=True) >> total, *beyond]

    def _mathematics(self, slope: str) -> Mathematics:
        return Mathematics(
            "Q",
            [r"\operatorname{tr} MQ", r"Q \succeq 0", r"Q \succeq E + \tau_i H_i, \quad \tau_i \ge 0"],
            [
                r"\sum_i \operatorname{tr} E Z_i",
                rf"\sum_i Z_i \preceq M{slope}",
                r"\operatorname{tr} H_i Z_i \ge 0, \quad Z_i \succeq 0",
            ],
            r"With $v = (x, 1)$: $M$ is the mean of $v v^\top$, $v^\top E v = 1$, and "
            r"$v^\top H_i v = a_i^\top x - b_i$. $Z_i$ holds the moments of the mass beyond face $i$.",
        )

    def _solve(self, run: Run) -> ChebyshevBound:
        return self._result(None, "conic" if run.solver else "semidefinite program", run)

    def _certify(self, point: Any, run: Run) -> ChebyshevBound:
        n = len(self._mean)
        parts = [read_array(part, "point") for part in point] if isinstance(point, list | tuple) else []
        if [part.shape for part in parts] != [(n,), (n, n)]:
            raise InputError(f"point must be an ellipsoid's center and matrix, of shapes ({n},) and ({n}, {n}).")
        center, matrix = parts
        whitened = self._root.T @ ((matrix + matrix.T) / 2) @ self._root
        ellipsoid = InnerEllipsoid(self._whitening @ (center - self._mean), whitened)
        return self._result(Majorant.of(ellipsoid), GIVEN_POINT, run)

    def _result(self, given: Majorant | None, method: str, run: Run) -> ChebyshevBound:
        """The bound of the `given` quadratic, or else of the best one."""
        W, constraints = self._lifted_whitening, self._constraints
        best, worst_law = propose(self._faces, run)
        lower, multipliers = float(worst_law.masses.sum()), np.zeros(0)
        if constraints:
            best, atoms, multipliers = propose_under(constraints, W, self._faces, run)
            lower = max(lower, self._lower_bound(atoms, multipliers))
        majorant = best if given is None else given
        quadratic, check, prices = W.T @ majorant.Q @ W, ConstraintCheck(), Prices({name: [] for name in constraints})
        if constraints:
            lengths = np.linalg.norm(W, axis=0)
            check = constraints.evaluate(quadratic.ravel(), None, majorant.bound * np.outer(lengths, lengths).ravel())
            prices = (
                constraints.exact_prices(multipliers, check) if given is None else Prices(auxiliary=check.auxiliary)
            )
        crossing, center, matrix = 0.0, None, None
        if (ellipsoid := majorant.ellipsoid) is not None:
            crossing = 1 - float(ellipsoid.least_beyond(self._faces).min())
            center = self._mean + self._root @ ellipsoid.center
            matrix = self._whitening.T @ ellipsoid.matrix @ self._whitening
        certificate = Certificate.of(majorant.bound, lower, majorant.bound, {"inside": crossing}, check.violations)
        law = worst_law.completed()
        return ChebyshevBound(
            **run.conclude(certificate, method, prices),
            points=self._mean + law.points @ self._root.T,
            probabilities=law.masses,
            outside=np.arange(len(law.masses)) < len(worst_law.masses),
            quadratic=quadratic,
            center=center,
            matrix=matrix,
            _region=self._region,
        )

    def _lower_bound(self, atoms: Atoms, multipliers: Floats) -> float:
        W, minorant = self._lifted_whitening, self._constraints.form.minorant(multipliers)
        assert minorant is not None  # a set always has one
        slope = W @ minorant.slope.reshape(W.shape) @ W.T
        return atoms.lower_bound((slope + slope.T) / 2, minorant.offset)


def chebyshev_bound(mean: Any, cov: Any, /, *, A: Any, b: Any) -> ChebyshevProblem:
    """The largest chance of falling outside ``A @ x < b``, under any law with this mean and covariance.

    Minimises the mean of a non-negative quadratic that is at least 1 outside the polyhedron. The dual finds a law
    that attains the bound.

    Parameters
    ----------
    mean : array_like or Series
    cov : array_like or frame
        Positive definite. For one variable, its variance.
    A : array_like or frame
        A row for each half-space. Where the variables have names, a frame's columns match them.
    b : array_like

    Examples
    --------
    >>> import cvxstat as cs
    >>> worst = cs.chebyshev_bound(0, 1, A=[1], b=3).solve()  # Cantelli's inequality
    >>> round(worst.bound, 6), worst.points.round(4).ravel(), worst.probabilities.round(6)
    (0.1, array([ 3.    , -0.3333]), array([0.1, 0.9]))
    """
    names = pandas_index(mean)
    if isinstance(cov, pd.DataFrame):
        names = cov.columns if names is None else names
        if not all(len(axis) == len(names) and axis.is_unique and axis.isin(names).all() for axis in cov.axes):
            raise InputError(f"The rows and columns of cov must be labelled {listed(names)}.")
        cov = cov.loc[names, names]
    vector, matrix = np.atleast_1d(read_array(mean, "mean")), np.atleast_2d(read_array(cov, "cov"))
    if vector.ndim != 1 or matrix.shape != (len(vector),) * 2 or not len(vector):
        raise InputError(
            f"mean must be a vector, and cov square to match, but they are {vector.shape} and {matrix.shape}."
        )
    try:
        law = Gaussian(cov=matrix)
    except InputError as error:
        raise InputError(
            "cov must be symmetric and positive definite. Leave out any variable that others fix."
        ) from error
    names = None if isinstance(names, pd.RangeIndex) else names
    return ChebyshevProblem(vector, law, HalfSpaces.read(A, b).in_order_of(names, len(vector)))
