"""Mixing weights by Newton's method, each step a quadratic under the constraints on a working set of components.

See Wang (2007), "On fast computation of the non-parametric maximum likelihood estimate of a mixing distribution", and
Kim, Carbonetto, Stephens and Anitescu (2020), who also begin with a few steps of EM.
"""

from functools import partial

import numpy as np
from scipy import optimize, sparse

from cvxstat.conic.backends.dual_active_set import FEW_VARIABLES
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, Subproblem
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import compact
from cvxstat.linalg.descent import backtrack, falls_enough
from cvxstat.linalg.elimination import is_dear_to_factor
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linalg.wrappers import lapack
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import MixtureLikelihood
from cvxstat.probability.routes.working_set import PRICE_ROUNDING, OutcomeSet
from cvxstat.problems.run import MOST_DISTANCE, Run

EM_STEPS = 4
MOST_MIXTURE_STEPS = 300
POORLY_EXPLAINED = 1e-6  # of a row's peak: the first components must do better for every row
KEPT_LIKELIHOOD = 0.1  # of a row's, in one step: Newton's method only doubles one that has fallen too far
GAP_GOAL = 1e-4  # of the gap that "optimal" allows
IDLE_STEPS = 4  # in which only rounding error changes, before the route stops
MIXTURE_RIDGE = 1e-12  # on a Hessian of unit diagonal: neighbouring components are dependent to rounding error
TRACE_WEIGHT = 0.1  # of the rate at which a weight would raise the objective, per row
NO_CURVATURE = 1e-14  # on that Hessian: a pivot that is rounding error
THIN_ROOT = 0.5  # rows for each component, up to which a root is the quicker form
LEAST_ITERATED = 500  # components of a sparse L that fill in, from which products are tried before a factor
MOST_PRODUCTS = 1000
FORCING = 1e-4  # the share of the gradient that such a step may leave
HESSIAN_COPIES = 6  # that a step holds at once


def by_mixture_newton(problem: ConstrainedModel, run: Run) -> MassProposal | None:
    """None if the constraints provably cannot hold."""
    likelihood, form = problem.model.objective, problem.form
    assert isinstance(likelihood, MixtureLikelihood)
    working = OutcomeSet(problem, wants_all=sparse.issparse(likelihood.likelihoods))
    x = _start(likelihood, working.columns, form.n)
    working.keep(x > 0)
    fitted = likelihood.fitted(x)
    auxiliary, multipliers = np.zeros(form.n_auxiliary), np.zeros(form.rows)
    is_feasible = not problem.stated.rows
    goal = GAP_GOAL * min(run.tol * likelihood.size, MOST_DISTANCE**2 / 2)
    kept, idle, floors = KEPT_LIKELIHOOD, 0, 0.0
    best, least_gap = None, np.inf
    for _ in range(MOST_MIXTURE_STEPS):
        gradient = likelihood.gradient(fitted)
        reduced = gradient + (multipliers @ form.matrix)[: form.n]
        gap = abs(gradient @ x - reduced.min() + form.b @ multipliers) if is_feasible else np.inf
        if gap <= least_gap:
            best, least_gap = MassProposal(x, auxiliary, multipliers), gap
        if gap <= goal or idle >= IDLE_STEPS or run.expired or not np.isfinite(gradient).all():
            break
        if is_feasible:
            working.keep(x > floors)
        has_grown = working.admit(reduced, reduced @ x - PRICE_ROUNDING * likelihood.size)
        target = working.solve(partial(_newton_step, likelihood, x, fitted, gradient, run))
        if target is None:
            return None
        run.step(gap / likelihood.size)
        ratios = likelihood.fitted(target.x) / fitted
        longest = 1.0 if ratios.min() >= kept else (1 - kept) / (1 - ratios.min())
        if is_feasible:
            length, is_resolved = _step_length(likelihood, ratios, longest)
            idle = 0 if is_resolved or has_grown else idle + 1
        else:  # constraints may leave a row very little, so each step that falls short is bolder than the last
            length, is_feasible = longest, longest == 1 and ratios.min() > 0
            kept = KEPT_LIKELIHOOD if is_feasible else kept**2
        floors = _trace_floors(likelihood, form, target, fitted, ratios) if length == 1 and problem.stated.rows else 0.0
        x = (1 - length) * x + length * target.x
        auxiliary = (1 - length) * auxiliary + length * target.auxiliary
        multipliers = target.multipliers
        fitted = fitted * (1 - length + length * ratios)
        if not fitted.min() > 0:
            return MassProposal(x, auxiliary, multipliers)
    return best


def _start(likelihood: MixtureLikelihood, columns: Indices, n: int) -> Floats:
    """Equal weights on the columns and on the best component of any row that they miss, after a few steps of EM."""
    x = np.zeros(n)
    x[columns] = 1
    fitted = likelihood.fitted(x)
    while fitted.min() < POORLY_EXPLAINED:
        x[likelihood.likelihoods[[fitted.argmin()]].argmax()] = 1
        fitted = likelihood.fitted(x)
    for _ in range(EM_STEPS):
        x = x * likelihood.gradient(fitted) / -likelihood.size
        fitted = likelihood.fitted(x)
    return x


def _newton_step(
    likelihood: MixtureLikelihood,
    x: Floats,
    fitted: Floats,
    gradient: Floats,
    run: Run,
    columns: Indices,
    form: ConicForm,
) -> ConicPoint:
    """The least of the quadratic model on these columns, in variables that give its Hessian a unit diagonal."""
    if isinstance(likelihood.likelihoods, np.ndarray):
        size = HESSIAN_COPIES * x.itemsize * len(columns) ** 2
        require_memory(size, "Constraints on so many single components", "Use a coarser grid, or a sparse L.")
    hessian = compact(likelihood.hessian(fitted, columns)) / likelihood.size
    sizes = 1 / np.sqrt(np.maximum(hessian.diagonal(), 1))
    traces = x.copy()
    traces[columns] = 0
    if traces.any():
        gradient = likelihood.model_gradient(fitted, 1 - likelihood.fitted(traces) / fitted)
    slope = gradient[columns] / likelihood.size + 1  # on the simplex the 1 changes nothing, and it makes this small
    is_simplex = form.rows == form.n + 1 and not form.n_auxiliary
    if is_simplex and sparse.issparse(likelihood.likelihoods) and is_dear_to_factor(hessian, LEAST_ITERATED):
        root = likelihood.sparse_root(fitted, columns) @ sparse.diags_array(sizes / likelihood.size**0.5)
        if (found := _by_products(root, sizes * slope, x[columns] / sizes, run)) is not None:
            return ConicPoint("solved", sizes * found / (sizes @ found), np.zeros(0), np.zeros(form.rows))
    subproblem = Subproblem(form.substitute(sparse.diags_array(sizes)))
    found = subproblem.minimize(
        _curvature(Quadratic(hessian).scaled(sizes), form), sizes * slope, x[columns] / sizes, time_limit=run.remaining
    )
    return ConicPoint(found.status, sizes * found.x, found.auxiliary, likelihood.size * found.multipliers)


def _by_products(root: sparse.csr_array, slope: Floats, x: Floats, run: Run) -> Floats | None:
    """The model's least under signs alone, by L-BFGS-B; None if that is slow. The 1 in the slope prices the sum."""
    size = np.abs(np.minimum(x, slope)).max() or 1.0

    def model(step: Floats) -> tuple[float, Floats]:
        change = root.T @ (root @ step)
        return float(step @ (slope / size + change / 2)), slope / size + change

    def watch(_: Floats) -> None:
        if run.expired:
            raise StopIteration

    floors = -x / size
    options = {"maxiter": MOST_PRODUCTS, "gtol": FORCING, "ftol": 0}
    found = optimize.minimize(
        model, 0 * x, jac=True, method="L-BFGS-B", bounds=optimize.Bounds(floors), callback=watch, options=options
    )
    return None if found.nit >= MOST_PRODUCTS else size * (found.x - floors)


def _trace_floors(
    likelihood: MixtureLikelihood, form: ConicForm, target: MassProposal, fitted: Floats, ratios: Floats
) -> Floats:
    """An interior point leaves a trace on every component. Unlike a weight, a trace is small beside its own price."""
    reduced = likelihood.model_gradient(fitted, ratios) + (target.multipliers @ form.matrix)[: form.n]
    return TRACE_WEIGHT * np.maximum(reduced - reduced @ target.x, 0) / likelihood.size


def _curvature(hessian: Quadratic, form: ConicForm) -> Quadratic:
    """The Hessian, or a thin root of it. Neighbouring components are nearly dependent, so its rank is often low.

    An interior-point step then costs the components times the rank squared, and not the components cubed.
    """
    count = form.n
    if isinstance(hessian.matrix, np.ndarray) and (count > FEW_VARIABLES or not form.is_polyhedral):
        factor, pivots, rank, _ = lapack.dpstrf(hessian.matrix, tol=NO_CURVATURE)
        if rank <= THIN_ROOT * count:
            return Quadratic(root=np.triu(factor[:rank])[:, np.argsort(pivots)])
    return hessian + Quadratic(diagonal=np.full(count, MIXTURE_RIDGE))


def _step_length(likelihood: MixtureLikelihood, ratios: Floats, longest: float) -> tuple[float, bool]:
    """For a step that multiplies the rows' likelihoods by `ratios`: a length, and whether its gain can be seen."""
    changes = ratios - 1
    decrement = float(likelihood.weights @ changes)
    rounding = PRICE_ROUNDING * likelihood.size

    def attempt(share: float) -> float | None:
        length = share * longest
        fall = likelihood.weights @ np.log1p(length * changes)
        return length if falls_enough(fall + rounding, length, decrement) else None

    return backtrack(attempt) or 0.0, decrement > rounding
