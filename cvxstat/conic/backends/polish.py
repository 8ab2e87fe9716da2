"""Newton's method on the optimality conditions, which takes a rough answer to rounding error.

A slack s and a multiplier z are feasible and complementary exactly when z is the projection of z - s on the dual cone.
That equation is semismooth, so Newton's method converges fast from nearby: see Qi and Sun (1993), "A nonsmooth version
of Newton's method". With linear rows it is the primal-dual active-set method.
"""

import time

import numpy as np
from scipy import sparse

from cvxstat.conic.backends.program import ZERO_ROUNDING, Program, Proposal, Units
from cvxstat.conic.bordered import bordered_solver, dense_solver
from cvxstat.conic.form import ConicForm, by_rows
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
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
LARGEST_JACOBIAN = 2_000_000  # entries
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
    jacobian: tuple[Floats, Indices, Indices]  # of the projection, as values, rows and columns among the active rows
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
    for _ in range(MOST_STEPS):
        current = _linearised(program, point, z)
        size = np.abs(current.residual).max()
        idle = 0 if size < least / 2 else idle + (size > previous / 2)
        previous = size
        z = current.units.rows.from_scaled(current.multipliers * current.units.prices)
        if size < max(least, NEARLY_CONVERGED if moved > LAST_STEP else 0):
            best = Proposal(start.status, point, z)
            least = min(size, least)
        converged = moved <= LAST_STEP and (least <= RESIDUAL_ROUNDING or (idle and least <= enough))
        if converged or idle >= PATIENCE or not np.isfinite(size) or time.perf_counter() > deadline:
            break
        step = _newton_step(program, current)
        if step is None:
            break
        point = point + current.units.variables * step[: len(point)]
        moved = np.abs(step[: len(point)]).max() if program.hessian.root is not None else 0.0
        scaled = current.multipliers.copy()
        scaled[current.active] += step[len(point) :]
        scaled[np.abs(scaled) < ZERO_ROUNDING] = 0
        z = current.units.rows.from_scaled(scaled * current.units.prices)
    return best


def _linearised(program: Program, point: Floats, z: Floats) -> _Linearisation:
    form = program.form
    units = program.units(point, z)
    scaled = units.rows.to_scaled(z) / units.prices
    w = scaled - units.rows.apply(form.slack(point))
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
    stationarity = program.slope(point) + units.rows.from_scaled(scaled * units.prices) @ form.matrix
    residual = np.concatenate([stationarity / units.slopes, (scaled - np.concatenate(projections))[active]])
    jacobian = np.concatenate(values), np.concatenate(rows), np.concatenate(columns)
    return _Linearisation(point, units, active, scaled, jacobian, residual)


def _newton_step(program: Program, current: _Linearisation) -> Floats | None:
    """The step in the scaled variables and active multipliers. A root of the Hessian borders the system, unsquared."""
    units, hessian = current.units, program.hessian
    n = len(units.variables)
    m = int(current.active.sum())
    A = units.rows.apply(program.form.matrix)[current.active]
    values, rows, columns = current.jacobian
    root = np.zeros((0, n)) if hessian.root is None else hessian.root
    order = n + m + root.shape[0]
    parts = (A, A, root, root, values, hessian.matrix)
    is_dense = order <= SMALL_SYSTEM or sum(map(_count_entries, parts)) > DENSE_SYSTEM * order**2
    stored = dense if is_dense else by_rows
    A, root = stored(A), stored(root)
    if is_dense:
        J = np.zeros((m, m))
        J[rows, columns] = values
    else:
        J = sparse.csr_array((values, (rows, columns)), shape=(m, m))
    bent = A if program.form.is_polyhedral else J @ A
    root_sizes = abs(root) @ units.variables
    root_sizes[root_sizes == 0] = 1
    per_slope = 1 / units.slopes
    H = None if hessian.matrix is None else _scaled(stored(hessian.matrix), per_slope, units.variables)
    blocks = [
        [H, _scaled(A.T, per_slope, units.prices[current.active]), _scaled(root.T, per_slope, root_sizes)],
        [_scaled(bent, -np.ones(m), units.variables), -J, None],
        [_scaled(root, -1 / root_sizes, units.variables), None, None],
    ]
    curvature = np.zeros(n) if hessian.diagonal is None else hessian.diagonal * per_slope * units.variables
    least = PROXIMAL_RIDGE if is_dense else UNPIVOTED_RIDGE
    ridge = np.full(n, least)
    if is_dense and root.size:
        # The ridge need only outweigh the rounding errors, and it must not hide the root's small singular values.
        terms = program.unstructured_terms(current.point) + np.abs(current.multipliers * units.prices)[
            current.active
        ] @ abs(A)
        ridge = np.where(
            root_sizes @ abs(root) > 0, np.maximum(NEARLY_CONVERGED * terms * per_slope, LEAST_RIDGE), PROXIMAL_RIDGE
        )
    diagonal = np.concatenate([curvature, np.ones(order - n)])
    ridge = np.concatenate([ridge, np.full(m, least), np.zeros(root.shape[0])])
    if is_dense:
        system = _assembled(blocks, [0, n, n + m, order], diagonal)
    else:
        system = sparse.csr_array(sparse.block_array(blocks) + sparse.diags_array(diagonal))
    step = _solved(system, ridge, np.concatenate([-current.residual, np.zeros(root.shape[0])]))
    return step[: n + m] if np.isfinite(step).all() else None


def _count_entries(matrix: Explicit | None) -> int:
    if matrix is None:
        return 0
    return int(np.count_nonzero(matrix)) if isinstance(matrix, np.ndarray) else matrix.nnz


def _scaled(matrix: Explicit, left: Floats, right: Floats) -> Explicit:
    return matrix * right * left[:, None]


def _assembled(blocks: list[list[Explicit | None]], edges: list[int], diagonal: Floats) -> Floats:
    system = np.diag(diagonal)
    for i, row in enumerate(blocks):
        for j, block in enumerate(row):
            if block is not None:
                system[edges[i] : edges[i + 1], edges[j] : edges[j + 1]] += dense(block)
    return system


def _solved(system: Floats | sparse.csr_array, ridge: Floats, right: Floats) -> Floats:
    """The solution of a system that may be singular, by iterated Tikhonov regularisation; NaN if that fails."""
    if isinstance(system, np.ndarray):
        solve = dense_solver(system + np.diag(ridge))
    else:
        solve = bordered_solver(system + sparse.diags_array(ridge))
    step = solve(right)
    for _ in range(REFINEMENTS):
        step += solve(right - system @ step)
    return step
