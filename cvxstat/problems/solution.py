"""The result of any solve."""

from dataclasses import dataclass, field
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.conic.modeling.expressions import Values, value_at
from cvxstat.conic.modeling.freezing import Freezer
from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import InputError, listed
from cvxstat.core.summary import Summarized, first_few
from cvxstat.core.types import Array


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Solution(Summarized, Plottable):
    """An answer with its certificate. It is frozen and can be pickled.

    Every problem minimises. ``dual_value <= optimum`` always holds, and ``optimum <= primal_value`` holds where the
    violation is 0. All three are recomputed from the data, and they alone decide the status.

    Attributes
    ----------
    status : str
        ``"optimal"`` when the gap and the violation meet ``tol``. ``"feasible"`` (exact designs) and ``"stationary"``
        (approximate maximum likelihood) claim no more than they say. Otherwise ``"inaccurate"``.
    primal_value : float
        The objective at the answer.
    dual_value : float
        A lower bound on the optimum, or ``-inf`` when none could be built.
    violation : float
        The largest violation of a constraint, on standardised data.
    distance : float or None
        For a regression, a bound on how many standard errors the estimate lies from the exact optimum, in any
        direction. An optimal one is within 0.05.
    broken : tuple of str
        The constraints whose violation exceeds ``tol``.
    duals : dict
        Each named constraint's multiplier, as cvxpy's ``dual_value`` would hold it in ``problem.to_cvxpy()``. A name
        that stands for several constraints has a list. What the factory itself imposes follows under its argument's
        name, such as ``"alpha"``, unless a named constraint has taken that.
    binding : tuple of str
        The named constraints that hold the optimum back.
    method : str
        The route that ran.
    iterations : int
        Its steps.
    solve_time : float
        Its seconds.
    solver, solver_status, solver_value
        A named solver's own claim, with its value in the user's units; else None.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.regression([[0.0], [1.0], [2.0]], [0.0, 2.0, 4.0]).subject_to(cap=lambda b: b[0] <= 1).solve()
    >>> fit.status, round(fit.primal_value, 9), round(fit.dual_value, 9), round(fit.duals["cap"], 9), fit.binding
    ('optimal', 1.0, 1.0, 2.0, ('cap',))
    """

    status: str
    primal_value: float
    dual_value: float
    violation: float
    distance: float | None
    broken: tuple[str, ...]
    duals: dict[str, Any]
    binding: tuple[str, ...]
    method: str
    iterations: int
    solve_time: float
    solver: str | None
    solver_status: str | None
    solver_value: float | None
    _auxiliary: Values = field(default_factory=dict)
    _imposed: tuple[str, ...] = ()  # the keys of `duals` that are the factory's own

    @property
    def gap(self) -> float:
        """``primal_value - dual_value``, which rounding error or a violation can make slightly negative."""
        return self.primal_value - self.dual_value

    def value(self, expression: cp.Expression) -> Array | float:
        """The value at the answer of a cvxpy expression in the auxiliary variables that the constraints brought in.

        The objective does not depend on those variables. Where the constraints leave them room, these are one choice
        among many. A constraint's Parameter has the value with which the problem was solved.

        Examples
        --------
        >>> import cvxpy as cp
        >>> import cvxstat as cs
        >>> level = cp.Variable()
        >>> problem = cs.regression([[1.0, 0.0], [0.0, 1.0]], [1.0, 3.0], intercept=False)
        >>> round(problem.subject_to(common=lambda b: b == level).solve().value(level), 9)
        2.0
        """
        if not isinstance(expression, cp.Expression):
            raise InputError(f"value takes a cvxpy variable or expression, not {type(expression).__name__}.")
        leaves = [*expression.variables(), *expression.parameters()]
        unknown = [leaf.name() for leaf in leaves if leaf.id not in self._auxiliary]
        if unknown:
            raise InputError(f"No constraint here has the parameter or auxiliary variable {listed(unknown)}.")
        value = np.array(value_at(Freezer("The expression", self._auxiliary).frozen(expression), self._auxiliary))
        return value if value.ndim else value.item()

    def to_frame(self) -> pd.DataFrame:
        """The answer as a labelled table."""
        raise NotImplementedError

    def _facts(self) -> dict[str, object]:
        """What the summary lists after the certificate."""
        return {}

    def _table(self) -> pd.DataFrame:
        """The table that the summary shows."""
        return self.to_frame()

    def _summary(self) -> tuple[str, dict[str, object], list[pd.DataFrame]]:
        facts: dict[str, object] = {
            "primal value": f"{self.primal_value:.10g}",
            "dual value": f"{self.dual_value:.10g}",
            "gap": f"{self.gap:.2g}",
            "violation": f"{self.violation:.2g}",
            "distance": None if self.distance is None else f"{self.distance:.2g} standard errors",
            "broken constraints": listed(self.broken) or None,
            "method": f"{self.method}, {self.iterations} step{'s' * (self.iterations != 1)}, {self.solve_time:.2g} s",
            "solver's claim": self.solver and f"{self.solver}: {self.solver_status}",
        } | self._facts()
        tables = [self._table()]
        if self.duals:
            binding = {*self.binding, *(name for name in self._imposed if np.any(np.ravel(self.duals[name])))}
            rows = [("yes" if name in binding else "no", _price(dual)) for name, dual in self.duals.items()]
            headings = pd.Index(["binds", "price"], name="constraint")
            tables.append(pd.DataFrame(rows, pd.Index(list(self.duals)), headings))
        return f"{type(self).__name__}: {self.status}", facts, tables


def _price(dual: Any) -> str:
    if isinstance(dual, list):
        return first_few(dual, 4, _price)
    if dual is None:
        return "none"
    entries = np.ravel(dual)
    if len(entries) > 4:
        return f"up to {np.abs(entries).max():.6g}, over {len(entries)} entries"
    return " ".join(f"{entry:.6g}" for entry in entries)
