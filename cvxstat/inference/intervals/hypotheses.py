"""Tests of linear hypotheses, and of whether the data contradict a constraint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints
from scipy import linalg, stats

from cvxstat.conic.cones import Zero
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, Subproblem
from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.types import Array
from cvxstat.inference.covariances.approximation import INDEPENDENT, Approximation
from cvxstat.linalg.quadratic import Quadratic

SINGULAR = 1e-10  # an eigenvalue of a covariance, against the largest, below which it is 0
INSIDE = 1e-10  # a squared distance, in standard errors, that is rounding error
NUDGE = 1e-2  # standard errors: small against a curved set, and large against a solver's error
MOST_PROBES = 40  # for the trace of a projection's Jacobian; in more dimensions they are random


@dataclass(frozen=True)
class HypothesisTest:
    """A test's outcome. A small `p_value` speaks against the hypothesis.

    Attributes
    ----------
    statistic : float
        It follows the F distribution on `df`. If the second of those is infinite, ``df[0] * statistic`` is chi-squared.
    p_value : float
    df : (float, float)
        The number of restrictions, and the degrees of freedom of their covariance.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.regression("y ~ x", {"x": [0, 1, 2, 3], "y": [1, 2, 2, 4]}, errors="model").solve()
    >>> fit.test("x = 0")
    HypothesisTest(statistic=11.57, p_value=0.07662, df=(1, 2))
    """

    statistic: float
    p_value: float
    df: tuple[float, float]

    def __repr__(self) -> str:
        df = f"({self.df[0]:.4g}, {self.df[1]:.4g})"
        return f"HypothesisTest(statistic={self.statistic:.4g}, p_value={self.p_value:.4g}, df={df})"


def read_hypothesis(hypothesis: Any, names: Sequence[str]) -> tuple[Array, Array]:
    """The R and q of ``R @ params = q``, from equations in the parameters' names, or from such a pair."""
    try:
        read = LinearConstraints.from_spec(hypothesis, variable_names=list(names))
    except (FormulaicError, LookupError, ValueError, RuntimeError, TypeError) as error:
        raise InputError(
            f"The hypothesis {hypothesis!r} must be linear equations, such as 'a = 0, b - c = 1', in "
            f"{listed(names)}. Put backticks around a name that holds an operator or a space. ({error})"
        ) from error
    matrix = np.asarray(read.constraint_matrix, float)
    values = np.asarray(read.constraint_values, float)
    if not (matrix.size and matrix.any(axis=1).all() and np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise InputError(f"Each equation of the hypothesis {hypothesis!r} must hold a parameter, and finite numbers.")
    return matrix, values


def distance_test(law: Approximation, form: ConicForm) -> HypothesisTest:
    """Whether ``params`` lie in the set `form`, by the squared distance to it in standard errors.

    For equalities this is Wald's test. For linear inequalities it is Cox and Shi's (2023), whose degrees of freedom
    count those that bind at the nearest point. On a curved set they are the divergence of the projection's residual,
    which is that same count on a polyhedron.
    """
    basis = law.basis(form.A[:, : form.n])
    if not len(basis):
        raise NoEstimateError("The data cannot test this: the equality constraints decide it, or no column sees it.")
    variances, vectors = np.linalg.eigh(np.nan_to_num(law.covariance(basis)))
    if variances[0] <= SINGULAR * variances[-1]:
        raise NoEstimateError(
            f"These {len(basis)} restrictions have a singular covariance, as they do when the fit is exact or there "
            "are too few clusters. Test fewer at once."
        )
    # In these coordinates the centre is at 0, its error is standard normal, and blind moves cost nothing.
    moves = law.loadings @ basis.T @ vectors * np.sqrt(variances)
    dimension = len(basis)
    standard = form.substitute(np.hstack([moves, law.blind * variances[-1] ** 0.5]), law.centre)
    solver = Subproblem(standard)
    metric = Quadratic(diagonal=1.0 * (np.arange(standard.n) < dimension))

    def nearest(point: Array) -> ConicPoint:
        found = solver.minimize(metric, np.zeros(standard.n), np.pad(point, (0, standard.n - dimension)))
        if found.status != "solved":
            raise NoEstimateError("No parameters were found that satisfy this together with the equality constraints.")
        return found

    found = nearest(np.zeros(dimension))
    distance = float(np.square(found.x[:dimension]).sum())
    if form.is_polyhedral:
        free = standard.free_directions(found.point, found.multipliers)[:dimension]
        count = float(np.count_nonzero(linalg.svdvals(free) <= INDEPENDENT) + max(dimension - free.shape[1], 0))
    else:
        is_exact = dimension <= MOST_PROBES
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (MOST_PROBES, dimension))
        probes = np.eye(dimension) if is_exact else signs / np.sqrt(MOST_PROBES)
        changes = [probe @ (nearest(NUDGE * probe).x - found.x)[:dimension] / NUDGE for probe in probes]
        count = dimension - float(np.sum(changes))
    count = max(count, 1.0)
    factor, df = law.joint_law(basis, count)
    if df <= 0:
        raise NoEstimateError(f"Too few rows or clusters bear on these {count:.0f} restrictions. Test fewer at once.")
    if distance <= INSIDE:
        return HypothesisTest(0.0, 1.0, (count, df))
    statistic = factor * distance / count
    p_value = stats.chi2.sf(factor * distance, count) if np.isinf(df) else stats.f.sf(statistic, count, df)
    is_one_sided = form.rows == 1 and not form.rows_in(Zero).any()
    return HypothesisTest(statistic, float(p_value / 2 if is_one_sided else p_value), (count, df))
