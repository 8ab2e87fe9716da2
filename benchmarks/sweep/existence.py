"""Whether an estimate exists: collinear columns by their singular values, and separation by HiGHS."""

from dataclasses import dataclass
from enum import Enum

import numpy as np
from scipy import optimize, sparse

from benchmarks.arrays import Floats, Mask

COLLINEAR = 1e-14  # a singular value of columns of length 1. The manual's threshold lies between this and the next
INDEPENDENT = 1e-10
ROUNDING = 1e-10  # how far a direction of length 1 may break an inequality, and still count as meeting it
MARGIN = 1e-6  # an estimate clearly exists if no direction meets the inequalities even when they are loosened by this
TIGHT = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


class Estimate(Enum):
    """What is known of a model's estimate."""

    EXISTS = "an estimate exists"
    MARGINAL = "rounding decides whether an estimate exists"
    COLLINEAR = "the columns are collinear"
    SEPARATED = "the likelihood rises for ever"


@dataclass(frozen=True)
class Recession:
    """The loss never rises along a direction d if ``rising @ d >= 0`` and ``fixed @ d == 0``."""

    rising: Floats
    fixed: Floats


def rank_of(X: Floats, base: Floats) -> Estimate:
    """Whether the columns of X are independent of each other and of those of `base`."""
    lengths = np.linalg.norm(X, axis=0)
    if not lengths.all() or len(X) <= X.shape[1]:
        return Estimate.COLLINEAR
    span, values, _ = np.linalg.svd(base, full_matrices=False)
    span = span[:, values > INDEPENDENT * values[0]]
    least = np.linalg.svd((X - span @ (span.T @ X)) / lengths, compute_uv=False)[-1]
    if least < COLLINEAR:
        return Estimate.COLLINEAR
    return Estimate.EXISTS if least > INDEPENDENT else Estimate.MARGINAL


def separation_of(recession: Recession, cone: Floats) -> Estimate:
    """Whether the loss falls for ever along some direction in the cone."""
    if not len(recession.rising):
        return Estimate.EXISTS
    stacked = np.r_[recession.rising, recession.fixed]
    lengths = np.array([_typical(column) for column in np.abs(stacked.T)])
    _, values, vectors = np.linalg.svd(_unit_rows(stacked / lengths), full_matrices=False)
    is_kept = values > COLLINEAR * 10 * values[0]
    basis = (vectors[is_kept] / values[is_kept, None] / lengths).T
    rising, fixed, cone = (_unit_rows(rows @ basis) for rows in (recession.rising, recession.fixed, cone))
    if len(fixed) >= basis.shape[1] and np.linalg.svd(fixed, compute_uv=False)[-1] > MARGIN * len(fixed):
        return Estimate.EXISTS
    inequalities = np.r_[rising, cone, fixed, -fixed]

    def furthest(slack: float) -> Floats | None:
        limits = np.full(len(inequalities), slack)
        return optimize.linprog(-rising.sum(axis=0), -inequalities, limits, bounds=(-1, 1), options=TIGHT).x

    # A direction that meets the inequalities can be stretched to the edge of the box.
    if (direction := furthest(MARGIN)) is not None and np.abs(direction).max() < 0.5:
        return Estimate.EXISTS
    if (direction := furthest(0)) is None or np.abs(direction).max() < 0.5:
        return Estimate.MARGINAL
    return Estimate.SEPARATED if (inequalities @ direction).min() > -ROUNDING else Estimate.MARGINAL


def separated_rows(indicators: Floats, signs: Floats) -> Mask:
    """The rows that some sum of effects moves the way of their signs, while it moves no row any other way."""
    is_open = signs != 0
    count, levels = is_open.sum(), indicators.shape[1]
    is_separated = np.zeros(len(signs), bool)
    if count:
        gains = sparse.hstack([-signs[is_open, None] * indicators[is_open], sparse.eye_array(count)])
        held = sparse.hstack([indicators[~is_open], sparse.csr_array((len(signs) - count, count))])
        costs, bounds = np.r_[np.zeros(levels), -np.ones(count)], [(None, None)] * levels + [(0, 1)] * count
        found = optimize.linprog(costs, gains, np.zeros(count), held, np.zeros(held.shape[0]), bounds)
        is_separated[is_open] = found.x[levels:] > 0.5
    return is_separated


def _typical(sizes: Floats) -> float:
    """A size that one far row cannot set."""
    return float(np.quantile(sizes[sizes > 0], 0.9, method="lower")) if sizes.any() else 1.0


def _unit_rows(rows: Floats) -> Floats:
    lengths = np.linalg.norm(rows, axis=1)
    return rows[lengths > 0] / lengths[lengths > 0, None]
