"""Tests of linear hypotheses, and of whether the data contradict a constraint."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, stats

from cvxstat.conic.cones import Zero
from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.inference.covariances.approximation import INDEPENDENT, Approximation
from cvxstat.inference.intervals.projection import Projection

LEAST_EIGENVALUE = 1e-10  # an eigenvalue of a covariance, against the largest, below which it is 0
DISTANCE_ROUNDING = 1e-10  # a squared distance, in standard errors, that is rounding error
IMPLAUSIBLE = 0.01  # the chance that an estimate lies further from the truth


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
    if variances[0] <= LEAST_EIGENVALUE * variances[-1]:
        raise NoEstimateError(
            f"These {len(basis)} restrictions have a singular covariance, as they do when the fit is exact or there "
            "are too few clusters. Test fewer at once."
        )
    # In these coordinates the centre is at 0, its error is standard normal, and blind moves cost nothing.
    moves = law.loadings @ basis.T @ vectors * np.sqrt(variances)
    dimension = len(basis)
    standard = form.substitute(np.hstack([moves, law.blind * variances[-1] ** 0.5]), law.centre)
    nearest, count = _projected(standard, dimension)
    distance = float(nearest @ nearest)
    count = max(count, 1.0)
    factor, df = law.joint_law(basis, count)
    if df <= 0:
        raise NoEstimateError(f"Too few rows or clusters bear on these {count:.0f} restrictions. Test fewer at once.")
    if distance <= DISTANCE_ROUNDING:
        return HypothesisTest(0.0, 1.0, (count, df))
    statistic = factor * distance / count
    p_value = stats.chi2.sf(factor * distance, count) if np.isinf(df) else stats.f.sf(statistic, count, df)
    is_one_sided = form.rows == 1 and not form.rows_in(Zero).any()
    test = HypothesisTest(statistic, float(p_value / 2 if is_one_sided else p_value), (count, df))
    if count > 1 and form.rows_in(Zero).all() and len(law.influences) == 1 and law.has_independent_rows:
        # In the metric of the information, the centre is this far from the hypothesis.
        error = vectors @ (np.sqrt(variances) * nearest)
        return max(test, _score_test(law, basis, error), key=lambda one: one.p_value)
    return test


def _projected(form: ConicForm, dimension: int) -> tuple[Floats, float]:
    """The point of a standardised form that is nearest to 0, and the number of restrictions that hold it."""
    if form.A.shape == (dimension, dimension) and form.rows_in(Zero).all():
        return np.linalg.solve(form.A.toarray(), form.b), float(dimension)
    projection = Projection(form, dimension)
    found = projection.nearest(np.zeros(dimension))
    if not form.is_polyhedral:
        return found.x[:dimension], dimension - projection.divergence(found)
    free = form.free_directions(found.point, found.multipliers)[:dimension]
    count = np.count_nonzero(linalg.svdvals(free) <= INDEPENDENT) + max(dimension - free.shape[1], 0)
    return found.x[:dimension], float(count)


def _score_test(law: Approximation, basis: Floats, error: Floats) -> HypothesisTest:
    """With the covariance that the rows' residuals have under the hypothesis, which is at `error` along the `basis`.

    Under skewed noise, a group with a low mean also has small residuals, and Wald's test takes it as precise.
    """
    count = len(basis)
    step = plausible_steps(error, law.covariance(basis))
    statistic = float(error @ np.linalg.solve(law.covariance_under_null(basis, step @ basis), error))
    return HypothesisTest(statistic / count, float(stats.chi2.sf(statistic, count)), (float(count), np.inf))


def plausible_steps(errors: Floats, covariances: Floats) -> Floats:
    """Steps to the hypothesis, cut to a plausible length, or its residuals would hide any effect of a few rows.

    Leading axes are for several tests at once.
    """
    count = errors.shape[-1]
    plausible = stats.chi2.isf(IMPLAUSIBLE, count) * np.linalg.trace(covariances) / count
    return errors * np.minimum(np.sqrt(plausible / np.vecdot(errors, errors)), 1)[..., None]
