"""Newton's method on the optimality conditions, which takes a rough answer to rounding error.

A slack s and a multiplier z are feasible and complementary exactly when z is the projection of z - s on the dual cone.
That equation is semismooth, so Newton's method converges fast from nearby: see Qi and Sun (1993), "A nonsmooth version
of Newton's method". With linear rows it is the primal-dual active-set method.
"""

import time
from functools import partial

import numpy as np

from cvxstat.conic.backends.program import ZERO_ROUNDING, Program, Proposal, Units
from cvxstat.conic.bordered import bordered_solver, dense_solver
from cvxstat.conic.cones import Nonnegative
from cvxstat.conic.cones.base import positive
from cvxstat.conic.form import ConicForm, Entries, entries_of, from_entries
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.core.waiting import in_time
from cvxstat.linalg.arrays import Explicit, dense

RESIDUAL_ROUNDING = 4e-15  # rounding error
NEARLY_CONVERGED = 1e-13  # from here on, a step that gains little has met rounding error
DEGENERATE = 1e-10  # among many curved cones, some are at their apex with no price, and further digits come slowly
PROXIMAL_RIDGE = 1e-11  # it keeps variables and multipliers that are not unique where they were
UNPIVOTED_RIDGE = 1e-8  # in a sparse system: without pivoting, a smaller one is lost in rounding
LEAST_RIDGE = 1e-30  # below the square of any singular value that a root can hold
# a relative step this small is the last; an ill-conditioned root can hide a long one from the residual
LAST_STEP = 1e-5
MOST_STEPS = 20
PATIENCE = 4  # steps that do not halve the residual; the first few may only be finding the active set
THROWN = 1e3  # among many curved cones, a step that multiplies the residual by this is not recovered from
UNPRICED_EXCESS = 1e-10  # of a row's terms: a linear row that is broken by less, and has no price, waits for one step
LARGEST_JACOBIAN = 2_000_000  # entries
BRIEF = 2_000  # unknowns, up to which a step is over before anyone would interrupt it
SMALL_SYSTEM = 300  # unknowns, up to which a dense factorisation is quicker
DENSE_SYSTEM = 0.1  # the share of non-zero entries from which it is quicker at any size
REFINEMENTS = 2  # of each solve; they undo the ridge's bias, and the errors of a factorisation that does not pivot


@record
class _Linearisation:
    """The optimality conditions at a point, in the `units` of that point, on the `active` rows that have a price."""

    point: Floats
    units: Units
    active: Mask
    multipliers: Floats
    jacobian: Entries  # of the projection, among the active rows
    residual: Floats


def suits(form: ConicForm) -> bool:
    """Whether the cones' Jacobians are small enough."""
    return sum(cone.rows * cone.dimension for cone in form.cones if cone.dimension > 3) <= LARGEST_JACOBIAN


def solve(program: Program, start: Proposal, time_limit: float) -> Proposal | None:
    """The best point that Newton's method reaches from `start`."""
    deadline = time.perf_counter() + time_limit
    point, z = start.point, start.multipliers
    enough = DEGENERATE if program.has_many_curved_cones else NEARLY_CONVERGED
    best = None
    least = np.inf
    previous = np.inf
    idle = 0
    moved = np.inf if program.hessian.root is not None else 0.0
    for count in range(MOST_STEPS):
        current = _linearised(program, point, z, RESIDUAL_ROUNDING if count else UNPRICED_EXCESS)
        size = np.abs(current.residual).max()
        idle = 0 if size < least / 2 else idle + (size > previous / 2)
        previous = size
        z = current.units.rows.from_scaled(current.multipliers * current.units.prices)
        if size < max(least, NEARLY_CONVERGED if moved > LAST_STEP else 0):
            best = Proposal(start.status, point, z)
            least = min(size, least)
        converged = moved <= LAST_STEP and (least <= RESIDUAL_ROUNDING or (idle and least <= enough))
        is_lost = idle >= PATIENCE or not np.isfinite(size) or (program.has_many_curved_cones and size > THROWN * least)
        if converged or is_lost or time.perf_counter() > deadline:
            break
        is_brief = len(current.residual) <= BRIEF
        step = in_time(partial(_newton_step, program, current), deadline - time.perf_counter(), is_brief=is_brief)
        if step is None:
            break
        point = point + current.units.variables * step[: len(point)]
        moved = np.abs(step[: len(point)]).max() if program.hessian.root is not None else 0.0
        scaled = current.multipliers.copy()
        scaled[current.active] += step[len(point) :]
        scaled[np.abs(scaled) < ZERO_ROUNDING] = 0
        z = current.units.rows.from_scaled(scaled * current.units.prices)
    return best


def _linearised(program: Program, point: Floats, z: Floats, ignored: float) -> _Linearisation:
    """Where many linear rows meet, rounding error breaks half of them. So an excess up to `ignored` counts as none."""
    form = program.form
    units = program.units(point, z)
    scaled = units.rows.to_scaled(z) / units.prices
    w = scaled - units.rows.apply(form.slack(point))
    w[(z == 0) & (w > 0) & (w <= ignored) & form.rows_in(Nonnegative)] = 0
    projections, actives = [np.zeros(0)], [np.zeros(0, bool)]
    values, rows, columns = [np.zeros(0)], [np.zeros(0, int)], [np.zeros(0, int)]
    start = 0
    for cone, part in form.blocks(w):
        projection, jacobian = cone.projection(part)
        active = jacobian.any(axis=(1, 2))
        positions = start + np.arange(active.sum() * cone.dimension).reshape(-1, cone.dimension)
        start += positions.size
        projections.append(projection)
        actives.append(np.repeat(active, cone.dimension))
        values.append(jacobian[active].ravel())
        rows.append(np.repeat(positions.ravel(), cone.dimension))
        columns.append(np.repeat(positions, cone.dimension, axis=0).ravel())
    active = np.concatenate(actives)
    scaled[~active] = 0
    stationarity = program.slope(point) + form.combined(units.rows.from_scaled(scaled * units.prices))
    residual = np.concatenate([stationarity / units.slopes, (scaled - np.concatenate(projections))[active]])
    jacobian = np.concatenate(rows), np.concatenate(columns), np.concatenate(values)
    return _Linearisation(point, units, active, scaled, jacobian, residual)


def _is_dense(program: Program, current: _Linearisation) -> bool:
    """Whether Newton's system is quicker to factorise as a dense matrix."""
    root = program.hessian.root
    order = len(current.point) + current.active.sum() + (0 if root is None else root.shape[0])
    if order <= SMALL_SYSTEM:
        return True
    off_diagonal = np.diff(program.form.A.indptr)[current.active].sum() + _count_entries(root)
    count = 2 * off_diagonal + len(current.jacobian[2]) + _count_entries(program.hessian.matrix)
    return count > DENSE_SYSTEM * order**2


def _count_entries(matrix: Explicit | None) -> int:
    if matrix is None:
        return 0
    return int(np.count_nonzero(matrix)) if isinstance(matrix, np.ndarray) else matrix.nnz


def _newton_step(program: Program, current: _Linearisation) -> Floats | None:
    """The step in the scaled variables and active multipliers.

    The system may be singular, so it is solved with a ridge, by iterated Tikhonov regularisation.
    """
    is_dense = _is_dense(program, current)
    ridge = _ridge(program, current, is_dense)
    system = _system(program, current, ridge, is_dense)
    solve = dense_solver(system) if isinstance(system, np.ndarray) else bordered_solver(system)
    right = np.zeros(len(ridge))
    right[: len(current.residual)] = -current.residual
    step = solve(right)
    for _ in range(REFINEMENTS):
        step += solve(right - system @ step + ridge * step)
    return step[: len(current.residual)] if np.isfinite(step).all() else None


def _ridge(program: Program, current: _Linearisation, is_dense: bool) -> Floats:
    """It need only outweigh rounding errors, and in a dense system must not hide the root's small singular values."""
    root, units = program.hessian.root, current.units
    ridge = np.full(len(current.residual), PROXIMAL_RIDGE if is_dense else UNPIVOTED_RIDGE)
    if root is None:
        return ridge
    if is_dense:
        prices = units.rows.from_scaled(current.multipliers * units.prices)
        terms = program.unstructured_terms(current.point) + program.form.combined_terms(prices)
        least = np.maximum(NEARLY_CONVERGED * terms / units.slopes, LEAST_RIDGE)
        ridge[: len(least)] = np.where(abs(root).sum(axis=0) > 0, least, PROXIMAL_RIDGE)
    return np.concatenate([ridge, np.zeros(root.shape[0])])


def _system(program: Program, current: _Linearisation, ridge: Floats, is_dense: bool) -> Explicit:
    """The Jacobian of the scaled conditions, plus the ridge. A root of the Hessian borders it, unsquared."""
    form, units, hessian = program.form, current.units, program.hessian
    A = units.rows.apply(form.matrix)[current.active]
    m, n = A.shape
    rows, columns, values = current.jacobian
    blocks = [(A.T, 0, n), (A if form.is_polyhedral else from_entries([current.jacobian], (m, m)) @ A, n, 0)]
    if hessian.matrix is not None:
        blocks.append((hessian.matrix, 0, 0))
    root_sizes = np.zeros(0)
    if hessian.root is not None:
        root_sizes = positive(abs(hessian.root) @ units.variables)
        blocks += [(hessian.root.T, 0, n + m), (hessian.root, n + m, 0)]
    row_factors = np.concatenate([1 / units.slopes, -np.ones(m), -1 / root_sizes])
    column_factors = np.concatenate([units.variables, units.prices[current.active], root_sizes])
    order = len(ridge)
    every = np.arange(order)
    diagonal = np.ones(order)
    diagonal[:n] = 0 if hessian.diagonal is None else hessian.diagonal * units.variables / units.slopes
    # The ridge is added last, since 1 + ridge - 1 would lose its digits.
    scaled = [(every, every, diagonal), (n + rows, n + columns, -values), (every, every, ridge)]
    if not is_dense:
        entries = (entries_of(*block) for block in blocks)
        parts = [(i, j, value * row_factors[i] * column_factors[j]) for i, j, value in entries]
        return from_entries(parts + scaled, (order, order))
    system = np.zeros((order, order))
    for block, top, left in blocks:
        system[top : top + block.shape[0], left : left + block.shape[1]] = dense(block)
    system *= row_factors[:, None] * column_factors
    for i, j, value in scaled:
        system[i, j] += value
    return system
