"""Clarabel, for any cones. See Goulart and Chen (2024), "Clarabel: an interior-point solver for conic programs"."""

from threading import Event

import numpy as np
from clarabel import DefaultSettings, DefaultSolution, DefaultSolver, ZeroConeT  # ty: ignore[missing-module-member]
from scipy import sparse

from cvxstat.conic.backends.program import Program, Proposal, Status
from cvxstat.conic.cones import Semidefinite
from cvxstat.conic.form import ConicForm, entries_of, from_entries
from cvxstat.conic.scaling import row_scaling
from cvxstat.conic.solver import SHORTEST_LIMIT
from cvxstat.core.arguments import require_memory
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.core.waiting import in_time
from cvxstat.linalg.quadratic import Quadratic


@record
class Effort:
    """How a run trades time for accuracy.

    Its `step` is a share of the way to the boundary. Refining each solve takes a third of the time, and as a rule
    gains only digits that the polish gains too. The default `accuracy` is about the best that Clarabel reaches.
    """

    step: float = 0.99
    refines: bool = True
    accuracy: float = 1e-11


USUAL = Effort()
QUICK = Effort(refines=False)
ROUGH = Effort(refines=False, accuracy=1e-8)
CAREFUL = Effort(step=0.9)  # long steps can strand it at the boundary of an exponential cone, far from the optimum

FEW_ENTRIES = 2_000  # up to which refinement costs next to nothing
BRIEF = 20_000  # entries, up to which a solve is over before anyone would interrupt it
BYTES_PER_ENTRY = 50  # at least, in Clarabel's copies and its factor; it aborts Python if memory runs out
_STATUSES: dict[str, Status] = {
    "PrimalInfeasible": "infeasible",
    "AlmostPrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostDualInfeasible": "unbounded",
    "Solved": "solved",
    "AlmostSolved": "solved",
}


def solve(program: Program, x: Floats, sizes: Floats, effort: Effort, time_limit: float) -> Proposal | None:
    """The answer to the problem restated about `x`, in variables of these `sizes`; None if Clarabel has none."""
    form = program.form.shifted(x)
    centre = np.concatenate([x, np.zeros(form.n_auxiliary)])
    scaling = row_scaling(form, sizes)
    rows = _in_clarabels_order(form, scaling.matrix())
    A = rows @ form.A
    A.data *= sizes[A.indices]
    b = rows @ form.b
    slope = program.slope(centre) * sizes
    unit = max(np.abs(slope).max(), np.max(program.hessian.norms * sizes) ** 2) or 1.0
    P, A, extra = _residual_form(program.hessian.scaled(sizes / np.sqrt(unit)), A)
    cones = [member for cone in form.cones for member in cone.for_clarabel()]
    cones += [ZeroConeT(extra)] if extra else []

    settings = DefaultSettings()
    settings.verbose = False
    settings.time_limit = max(time_limit, SHORTEST_LIMIT)
    settings.max_threads = 1
    settings.direct_solve_method = "qdldl" if _lacks_supernodes(program) else "auto"
    settings.max_step_fraction = effort.step
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = effort.accuracy
    settings.chordal_decomposition_enable = False  # it completes the multipliers only approximately
    zeros = np.zeros(extra)
    entries = P.nnz + A.nnz + sum(cone.rows**2 // 2 for cone in form.cones if isinstance(cone, Semidefinite))
    settings.iterative_refinement_enable = effort.refines or entries <= FEW_ENTRIES
    require_memory(BYTES_PER_ENTRY * entries, "The conic subproblem", "Use fewer variables or smaller constraints.")
    is_brief = entries <= BRIEF
    abandoned = Event()

    def work() -> DefaultSolution:
        solver = DefaultSolver(P, np.append(slope / unit, zeros), A, np.append(b, zeros), cones, settings)
        if not is_brief:  # in the main thread, a call back would swallow Ctrl-C
            solver.set_termination_callback(lambda _: abandoned.is_set())
        return solver.solve()

    try:
        result = in_time(work, time_limit, is_brief=is_brief, stop=abandoned.set)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # which is no Exception, and cannot be imported
            raise
        result = None
    if result is None:
        return None
    status = _STATUSES.get(str(result.status), "stalled")
    step = sizes * np.array(result.x)[: len(sizes)]
    multipliers = unit * np.array(result.z)[: form.rows] @ rows
    return Proposal(status, step if status == "unbounded" else centre + step, multipliers)


def _lacks_supernodes(program: Program) -> bool:
    """Whether only wide data tie the entries of x together. Clarabel's own choice is then up to twice as slow."""
    form, hessian = program.form, program.hessian
    if hessian.matrix is not None or not isinstance(hessian.root, np.ndarray) or not form.is_polyhedral:
        return False
    row, column, _ = form.entries
    return np.bincount(row[column < form.n]).max(initial=0) <= 1


def _in_clarabels_order(form: ConicForm, rows: sparse.csr_array) -> sparse.csr_array:
    maps = [cone.to_clarabel() for cone in form.cones]
    if all(part is None for part in maps):
        return rows
    blocks = [
        sparse.eye_array(cone.rows) if part is None else part for cone, part in zip(form.cones, maps, strict=True)
    ]
    return sparse.block_diag(blocks, format="csr") @ rows


def _residual_form(hessian: Quadratic, A: sparse.csr_array) -> tuple[sparse.csc_array, sparse.csc_array, int]:
    """The upper triangle of the Hessian, the rows, and the number of new variables that stand for ``root @ x``."""
    m, n = A.shape
    extra = 0 if hessian.root is None else hessian.root.shape[0]
    every, own = np.arange(n + extra), np.arange(extra)
    diagonal = np.concatenate([np.zeros(n) if hessian.diagonal is None else hessian.diagonal, np.ones(extra)])
    parts = [(every, every, diagonal)]
    if hessian.matrix is not None:
        rows, columns, values = entries_of(hessian.matrix)
        is_upper = rows <= columns
        parts.append((rows[is_upper], columns[is_upper], values[is_upper]))
    P = from_entries(parts, (n + extra, n + extra))
    P.eliminate_zeros()
    if hessian.root is not None:
        parts = [entries_of(A), entries_of(hessian.root, m), (m + own, n + own, -np.ones(extra))]
        A = from_entries(parts, (m + extra, n + extra))
    return P.tocsc(), A.tocsc(), extra
