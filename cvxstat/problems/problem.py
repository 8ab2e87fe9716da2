"""What every problem offers: constraints, a solve, and for convex ones the cvxpy form."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, Self, TypeVar

import cvxpy as cp

from cvxstat.conic.constraints import ConstraintFunction, Constraints, Statements
from cvxstat.conic.modeling.internals import Solver
from cvxstat.conic.modeling.multipliers import Multipliers
from cvxstat.conic.modeling.naming import abbreviated
from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError, listed
from cvxstat.problems.mathematics import SLOPE, Mathematics
from cvxstat.problems.run import Run
from cvxstat.problems.solution import Solution

Result = TypeVar("Result", bound=Solution)


class Solvable(ABC, Generic[Result]):
    """An immutable minimisation problem that takes convex constraints, whether or not its objective is convex."""

    def __init__(self, size: int) -> None:
        self._statements = Statements(size)

    @property
    def _constraints(self) -> Constraints:
        """The named constraints, at the present values of any Parameters in them."""
        return self._statements.read()

    @_constraints.setter
    def _constraints(self, constraints: Constraints) -> None:
        self._statements = Statements.fixed(constraints)

    def _snapshot(self) -> Self:
        """The problem with its Parameters read once and for all, so that a result may keep it."""
        if not self._statements.has_parameters:
            return self
        problem = copy.copy(self)
        problem._constraints = self._constraints
        return problem

    @abstractmethod
    def _variables(self) -> tuple[cp.Variable, ...]:
        """Fresh variables in the user's units, `size` numbers in all. Constraints receive the first."""

    @abstractmethod
    def _solve(self, run: Run) -> Result:
        """Run a route, certify what it proposes, and build the result from ``run.conclude``."""

    @abstractmethod
    def _describe(self) -> str:
        """A phrase for the repr."""

    def subject_to(
        self, mapping: Mapping[str, ConstraintFunction] | None = None, /, **named: ConstraintFunction
    ) -> Self:
        """A new problem with more constraints.

        Parameters
        ----------
        mapping : dict, optional
            Constraints whose names are not Python identifiers.
        **named : callable
            Each maps the problem's variable to a cvxpy constraint or a list of them, and is called at once. It may
            use auxiliary variables. Its lists and arrays are copied, and a cvxpy Parameter is read at each solve.

        Raises
        ------
        InputError
            If a constraint is not convex by cvxpy's rules, or its name is taken.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.regression([[0.0], [1.0], [2.0]], [2.0, 1.0, 0.0])
        >>> problem.subject_to(rising=lambda b: b >= 0).solve().coef
        array([0.])
        """
        if mapping is not None and not isinstance(mapping, Mapping):
            raise InputError("subject_to takes named functions, such as subject_to(positive=lambda x: x >= 0).")
        problem = copy.copy(self)
        problem._statements = self._statements.extended(self._variables(), [*(mapping or {}).items(), *named.items()])
        return problem

    def solve(
        self,
        *,
        solver: str | Solver | None = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        progress: bool | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Result:
        """Solve the problem and check the answer against the data.

        Parameters
        ----------
        solver : str or cvxpy solver object, optional
            A cvxpy solver that gets the whole conic problem, standardised. The default is the family's own route.
        tol : float
            The bound on the violation and the gap, which is relative (per variable, for a log-determinant).
        time_limit : float, optional
            Seconds after which the route stops at its next step, and its point is certified as it stands.
        progress : bool, optional
            Whether to show a bar. By default, only on long runs in a terminal or notebook.
        solver_options : dict, optional
            Settings for the named solver.

        Raises
        ------
        InfeasibleError
            If the constraints cannot hold.
        NoEstimateError
            If no optimum is attained, or it is not identified.

        Warns
        -----
        AccuracyWarning
            If the status is ``"inaccurate"``.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.regression([[0.0], [1.0], [2.0]], [0.0, 1.0, 5.0], noise=cs.Laplace())
        >>> [round(problem.solve(solver=solver).primal_value, 6) for solver in (None, "CLARABEL", "SCS")]
        [1.5, 1.5, 1.5]
        """
        with Run(
            solver=solver, tol=tol, time_limit=time_limit, progress=progress, solver_options=solver_options
        ) as run:
            solution = self._snapshot()._solve(run)
        run.warn_if_inaccurate(solution)
        return solution

    def __repr__(self) -> str:
        constraints = f", subject to {listed(self._statements)}" if any(self._statements) else ""
        return f"<{type(self).__name__}: {self._describe()}{constraints}>"


class Problem(Solvable[Result]):
    """An immutable convex problem, as the factories return it. Threads may share one.

    Examples
    --------
    >>> import cvxstat as cs
    >>> problem = cs.regression([[0.0], [1.0], [2.0]], [0.0, 1.0, 5.0])
    >>> isinstance(problem, cs.Problem), round(problem.solve().primal_value, 9)
    (True, 0.75)
    """

    @abstractmethod
    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The objective and the model's own constraints, in the user's units."""

    def _dual(self, multipliers: Multipliers) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The dual's concave objective and its constraints, in the user's units, from the family's ``dual.py``.

        It adds the slope of `multipliers` to the Lagrangian's gradient. The caller adds their constant and signs.
        """
        raise InputError(f"The dual of this problem ({self._describe()}) is not written out. solve() gives its value.")

    def _mathematics(self, slope: str) -> Mathematics | None:
        """What a notebook shows. `slope` is LaTeX to append to the Lagrangian's gradient, and may be empty."""
        return None

    def _repr_markdown_(self) -> str | None:
        is_constrained = any(self._statements)
        mathematics = self._mathematics(SLOPE if is_constrained else "")
        if mathematics is None:
            return None
        title = " ".join(repr(self).split())  # as one line of code, in which the user's names stay text
        return f"    {title}\n\n{mathematics.markdown(is_constrained)}"

    def _certify(self, point: Any, run: Run) -> Result:
        """Read the user's point, and build the result at that very point from ``run.conclude``.

        The dual value of ``self._solve(run)`` is a sound bound. The point itself must not be moved or repaired.
        """
        raise NotImplementedError

    def certify(
        self, point: Any, *, tol: float = 1e-6, time_limit: float | None = None, progress: bool | None = None
    ) -> Result:
        """Judge an answer that was found elsewhere, such as by scikit-learn or R.

        The objective and the constraints are evaluated at `point`. The lower bound comes from multipliers that cvxstat
        finds itself, so this takes about as long as `solve`.

        Parameters
        ----------
        point : array_like, Series or frame
            A regression's ``params``, a precision matrix, a detector's rule or a design's weights.
        tol, time_limit, progress
            As in `solve`.

        Returns
        -------
        Solution
            The family's result for that very point. Its ``gap`` bounds how far the point is from optimal, and
            ``broken`` names the constraints that it does not meet. A poor point has the status ``"inaccurate"``, and
            gives no warning.

        Raises
        ------
        InfeasibleError, NoEstimateError
            As in `solve`: there is then no optimum to compare the point with.

        Examples
        --------
        >>> import cvxstat as cs
        >>> problem = cs.bayes_detector([[0.75, 0.25], [0.25, 0.75]])
        >>> always_first = problem.certify([[1, 1], [0, 0]])
        >>> always_first.status, always_first.gap
        ('inaccurate', 0.25)
        """
        with Run(tol=tol, time_limit=time_limit, progress=progress) as run:
            return self._snapshot()._certify(point, run)

    def to_cvxpy(self, *, dual: bool = False) -> cp.Problem:
        """A fresh DCP problem in the user's units, whose optimal value is the solution's ``primal_value``.

        Its ``var_dict`` holds ``coef`` and ``intercept``, ``precision``, ``rule`` or ``weights``. The named
        constraints come last, in the order in which they were given. The data print as names.

        Parameters
        ----------
        dual : bool
            Whether to give the Lagrange dual: a maximisation with the same optimal value. A named constraint must
            then be linear, ``A_name @ x <= b_name`` or an equality, and its multiplier is the variable ``name``.

        Examples
        --------
        >>> import cvxstat as cs
        >>> plain = cs.regression([[0.0], [1.0], [2.0]], [0.0, 1.0, 5.0]).to_cvxpy()
        >>> round(float(plain.solve(solver="CLARABEL")), 6), plain.var_dict["coef"].value.round(6)
        (0.75, array([2.5]))
        """
        problem = self._snapshot()
        if choice(dual, "dual", (True, False)):
            multipliers = problem._constraints.multipliers()
            return abbreviated(multipliers.completed(*problem._dual(multipliers)))
        variables = self._variables()
        objective, constraints = problem._model(*variables)
        return abbreviated(cp.Problem(cp.Minimize(objective), [*constraints, *problem._constraints.on(*variables)]))
