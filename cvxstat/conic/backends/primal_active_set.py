"""An active-set method for linear rows that works on the Hessian's root, and so never squares its condition number.

See Gill, Murray and Wright (1981), "Practical Optimization", sections 5.2 and 5.3.
"""

import time

import numpy as np
from scipy import linalg

from cvxstat.conic.backends.program import Program, Proposal
from cvxstat.conic.cones import Zero
from cvxstat.conic.cones.base import positive
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON, dense

MOST_VARIABLES = 600
MOST_ENTRIES = 4_000_000  # entries of the dense matrix of rows
MOST_WORK = 1e9  # the number of steps times the cube of the number of variables: about a second
STEPS_PER_VARIABLE = 20
LEAST_SINE = 1e-12  # the sine of the angle below which a row lies in the span of the working set
ACTIVE_SET_ROUNDING = 4 * EPSILON  # of the terms of a slope: below this its sign means nothing
UNBOUNDED_STEP = 1e13  # a step this many times a variable's size has met no constraint and no curvature


def suits(program: Program) -> bool:
    """Whether the rows are linear, and few enough for dense factorisations."""
    rows, columns = program.form.A.shape
    return program.form.is_polyhedral and 0 < columns <= MOST_VARIABLES and rows * columns <= MOST_ENTRIES


def solve(program: Program, start: Proposal, time_limit: float) -> Proposal | None:
    """The answer, from a nearly feasible `start`; None if the objective seems unbounded."""
    deadline = time.perf_counter() + time_limit
    form, point = program.form, start.point
    scale = np.maximum(np.abs(point), program.sizes)
    A = dense(form.matrix) * scale
    lengths = positive(np.linalg.norm(A, axis=1))
    A /= lengths[:, None]
    root = program.hessian.whole_root * scale
    equal = form.rows_in(Zero)
    working = _first_working_set(program, start, A)
    z = start.multipliers
    for _ in range(min(STEPS_PER_VARIABLE * (len(point) + 1), int(MOST_WORK / len(point) ** 3))):
        if time.perf_counter() > deadline:
            break
        Q, R = linalg.qr(A[working].T, check_finite=False)
        span, null = Q[:, : len(working)], Q[:, len(working) :]
        inverse = linalg.solve_triangular(R[: len(working)], span.T, check_finite=False)
        point = point + scale * ((form.slack(point) / lengths)[working] @ inverse)
        rounding = ACTIVE_SET_ROUNDING * scale * program.unstructured_terms(point)
        step = _newton_step(root, null, scale * program.slope(point), rounding)
        length, blocking = _longest_step(A @ step, form.slack(point) / lengths, float(np.linalg.norm(step)), working)
        if not length * np.abs(step).max() < UNBOUNDED_STEP:
            return None
        point = point + length * scale * step
        if blocking is not None:
            working.append(blocking)
            continue
        prices = -inverse @ (scale * program.slope(point))
        z = np.zeros(form.rows)
        z[working] = prices / lengths[working]
        rounding = ACTIVE_SET_ROUNDING * scale * program.slope_terms(np.abs(point))
        wrong_sign = ~equal[working] & (prices < -np.abs(inverse) @ rounding)
        if not wrong_sign.any():
            return Proposal("solved", point, z)
        del working[np.where(wrong_sign, prices, 0).argmin()]
    return Proposal("stalled", point, z)


def _first_working_set(program: Program, start: Proposal, A: Floats) -> list[int]:
    """Independent rows among the equalities, and then among the inequalities that bind at the start."""
    form = program.form
    units = program.units(start.point, start.multipliers)
    binding = units.rows.to_scaled(start.multipliers) / units.prices > units.rows.apply(form.slack(start.point))
    equal = form.rows_in(Zero)
    working: list[int] = []
    null = np.eye(A.shape[1])
    for rows in (np.flatnonzero(equal), np.flatnonzero(binding & ~equal)):
        if len(rows) and null.size:
            Q, R, order = linalg.qr((A[rows] @ null).T, pivoting=True)
            rank = np.count_nonzero(np.abs(R.diagonal()) > LEAST_SINE)
            working += rows[order[:rank]].tolist()
            null = null @ Q[:, rank:]
    return working


def _newton_step(root: Floats, null: Floats, slope: Floats, rounding: Floats) -> Floats:
    """The step to the minimum along the columns of `null`. It is very long where there is a slope but no curvature."""
    if not null.size:
        return np.zeros(len(slope))
    image = root @ null
    _, found, vectors = np.linalg.svd(image, full_matrices=image.shape[0] < image.shape[1])
    values = np.zeros(null.shape[1])
    values[: len(found)] = found
    directions = null @ vectors.T
    slopes = slope @ directions
    slopes[np.abs(slopes) <= rounding @ np.abs(directions) + EPSILON * np.abs(slope) @ np.abs(null).max(axis=1)] = 0
    least = EPSILON**2 * max(values[0] ** 2, np.abs(slope).max())
    return -directions @ (slopes / positive(np.maximum(values**2, least)))


def _longest_step(rates: Floats, slack: Floats, size: float, working: list[int]) -> tuple[float, int | None]:
    """The share of a step that keeps every row feasible, and the row that blocks it, if one does."""
    rates[working] = 0
    rising = np.flatnonzero(rates > LEAST_SINE * size)
    lengths = np.maximum(slack[rising], 0) / rates[rising]
    if not len(rising) or lengths.min() >= 1:
        return 1.0, None
    first = rising[lengths == lengths.min()]
    return float(lengths.min()), int(first[rates[first].argmax()])
