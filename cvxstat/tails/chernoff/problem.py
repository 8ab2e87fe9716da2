"""Chernoff's problem, and its factory."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones.base import positive
from cvxstat.conic.constraints import ConstraintCheck, Prices
from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.conic.modeling.naming import Named
from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.distributions import Gaussian, Law
from cvxstat.problems.mathematics import Mathematics
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import GIVEN_POINT, Certificate, Run
from cvxstat.tails.chernoff.dual import cumulant_expression, rate_expression
from cvxstat.tails.chernoff.model import Exponent, Tilted
from cvxstat.tails.chernoff.routes import TiltProposal, by_named_solver, by_newton
from cvxstat.tails.problem import HalfSpaces
from cvxstat.tails.result import ChernoffBound


class ChernoffProblem(Problem[ChernoffBound]):
    """The choice of multipliers u >= 0 on the rows of A. Its objective is the logarithm of the bound.

    Constraints receive them, and `certify` takes them.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.chernoff_bound(cs.Gaussian(), A=[-1], b=-3).certify([3]).status
    'optimal'
    """

    def __init__(self, law: Law, region: HalfSpaces) -> None:
        super().__init__(len(region.b))
        self._law, self._region = law, region
        self._G = self._times_scale(region.A)
        self._h = region.b - (region.A * law.loc).sum(axis=1)
        self._lengths = positive(np.linalg.norm(self._G, axis=1))
        self._exponent = Exponent(law, self._G / self._lengths[:, None], self._h / self._lengths)

    def _times_scale(self, rows: Floats, *, transposed: bool = False) -> Floats:
        """``rows @ S``, where ``x = loc + S @ z``."""
        if isinstance(self._law, Gaussian) and self._law.cholesky is not None:
            return rows @ (self._law.cholesky.T if transposed else self._law.cholesky)
        return rows * self._law.unit

    def _describe(self) -> str:
        count, n = self._G.shape
        return f"{type(self._law).__name__}, {n} variables, {count} half-spaces"

    def _variables(self) -> tuple[cp.Variable, ...]:
        return (cp.Variable(len(self._h), name="multipliers"),)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (u,) = variables
        return Named("h", self._h) @ u + cumulant_expression(self._law, -(Named("G", self._G).T @ u)), [u >= 0]

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        z, rate = rate_expression(self._law, self._G.shape[1])
        return -rate, [Named("G", self._G) @ z <= multipliers.added_to(Named("h", self._h))]

    def _mathematics(self, slope: str) -> Mathematics:
        return Mathematics(
            "u",
            [r"h^\top u + K(-G^\top u)", r"u \ge 0"],
            [r"-K^*(z)", rf"G z \le h{slope}"],
            r"$G z \le h$ is the event in standard variables $z$. $K(t) = \log \mathbb{E}\, e^{t^\top z}$ is their "
            r"cumulant function, and its conjugate $K^*$ is the rate function.",
        )

    def _solve(self, run: Run) -> ChernoffBound:
        if run.solver:
            point = by_named_solver(self._exponent, self._standardized(self._constraints.form), run)
            return self._result(point, self._best(run), "conic", run)
        best = self._best(run)
        return self._result(best and best.point, best, "Newton", run)

    def _standardized(self, form: ConicForm) -> ConicForm:
        """The form in the multipliers of rows of length 1."""
        return form.substitute(sparse.diags_array(1 / self._lengths))

    def _best(self, run: Run) -> TiltProposal | None:
        exponent, constraints = self._exponent, self._constraints
        free = by_newton(exponent, ConicForm.everywhere(len(self._h)), run)
        if not constraints:
            return free
        if free is None:
            raise NoEstimateError("The event has no mass, so its bound is 0 with no multipliers to constrain.")
        constraints.require_feasible(
            lambda form: ConicForm.stack(exponent.domain, self._standardized(form)),
            "multipliers that are not negative, and at which the law's cumulant function is finite",
            run.remaining,
        )
        return by_newton(exponent, self._standardized(constraints.form), run)

    def _certify(self, point: Any, run: Run) -> ChernoffBound:
        u = np.atleast_1d(read_array(point, "point"))
        if u.shape != self._h.shape or u.min() < 0:
            raise InputError(f"point must hold {len(self._h)} multipliers, one for each row of A and none negative.")
        return self._result(self._exponent.at(u * self._lengths), self._best(run), GIVEN_POINT, run)

    def _result(self, point: Tilted | None, best: TiltProposal | None, method: str, run: Run) -> ChernoffBound:
        """The bound at `point`, judged by the `best` one. None stands for an event that has no mass."""
        constraints = self._constraints
        lower = -np.inf if best is None else self._exponent.lower_bound_in(self._standardized(constraints.form), *best)
        check, prices = ConstraintCheck(), Prices({name: [] for name in constraints})
        if constraints and point is not None and best is not None:
            check = constraints.evaluate(point.u / self._lengths, None, max(best.point.u.max(), 1.0) / self._lengths)
            is_given = method == GIVEN_POINT
            prices = (
                Prices(auxiliary=check.auxiliary) if is_given else constraints.exact_prices(best.multipliers, check)
            )
        value = -np.inf if point is None else point.value
        # A gap in the logarithm is the bound's relative error, which rounding limits only where the bound underflows.
        unit = 1.0 if np.exp(min(value, 0)) > 0 else -value
        status = "optimal" if point is None else None
        conclusion = run.conclude(Certificate.of(value, lower, unit, check.violations), method, prices, status=status)
        return ChernoffBound(
            **conclusion,
            multipliers=None if point is None else point.u / self._lengths,
            point=None if point is None else self._law.loc + self._times_scale(point.means, transposed=True),
            _region=self._region,
            _exponent=self._exponent,
            _tilted=point,
        )


def chernoff_bound(law: Law, /, *, A: Any, b: Any) -> ChernoffProblem:
    """Chernoff's bound on the chance of ``A @ x <= b``.

    Minimises ``b @ u + log E exp(-u @ A @ x)`` over u >= 0, which is the logarithm of the bound. So `tol` bounds the
    relative error, however small the chance is.

    Parameters
    ----------
    law : Law
        ``Gaussian(cov=...)``, or independent entries of a law that has cumulants: `Gaussian`, `Laplace`,
        `Exponential`, `Uniform` or `Quantile`. Its `loc` and `scale` may differ between the entries.
    A : array_like or frame
        A row for each half-space. A frame's columns match the law's labels, if it has any.
    b : array_like

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> at_least_30 = cs.chernoff_bound(cs.Exponential(scale=1), A=-np.ones(10), b=-30)
    >>> f"{at_least_30.solve().bound:.4g}"
    '0.0001217'
    """
    if not isinstance(law, Law):
        raise InputError(f"law must be one of cvxstat's, such as Gaussian(cov=...), not {type(law).__name__}.")
    law.cumulants(np.zeros((1, 1)))  # raises if it has none
    region = HalfSpaces.read(A, b)
    names = None if region.names is None else list(map(str, region.names))
    law = law.broadcast_to((region.A.shape[1],), "law", names)
    if not np.isfinite(law.unit).all():
        raise InputError(f"The {law.scale_name} of law must be finite.")
    return ChernoffProblem(law, region)
