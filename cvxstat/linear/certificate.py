"""The certificate of every linear model.

Each φ lies above its supporting line of slope ν, which is ``ν z - φ*(ν)``, and the constraints and penalties lie above
an affine minorant. Where the slopes of all these in x cancel, their sum is a constant below the whole objective.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from cvxstat.core.conic_form import ConicForm
from cvxstat.core.run import Certificate
from cvxstat.core.subproblem import minimize_quadratic
from cvxstat.core.types import Array
from cvxstat.distributions import Law
from cvxstat.linear.matrix import dense, solve_positive
from cvxstat.linear.model import penalty_value
from cvxstat.linear.responses import Poisson
from cvxstat.linear.standard import Proposal, Standard
from cvxstat.linear.terms import KinkedTerm, PeakTerm, Term, total_gradient, total_hessian

BALANCED = 1e-12  # slopes cancel when what is left is this part of their size: rounding error


def certify(standard: Standard, proposal: Proposal, theta: Array, eta: Array, tol: float) -> Certificate:
    """Check the parameters `theta`, whose linear predictor is `eta`, and the proposal's dual variables."""
    model, form, terms = standard.model, standard.form, standard.terms
    zs = [standard.z(term, theta, eta) for term in terms]
    primal = sum(term.value(z) for term, z in zip(terms, zs, strict=True))
    violation = max((term.violation(z) for term, z in zip(terms, zs, strict=True)), default=0.0)
    if form is not None:
        violation = max(violation, form.violation(proposal.on(form)[0]))
        penalty = 0.0
        if standard.noise is None:
            penalty += penalty_value(model.response.law, model.response.residuals(eta), model.response.weights)
        if model.prior is not None and not isinstance(model.prior.law, Law):
            penalty += model.prior.value(theta)
        # A hair outside a penalty's domain it has no value, but its epigraph does, and the violation says how far.
        primal += penalty if np.isfinite(penalty) else standard.unit * (form.c @ proposal.on(form)[0] + form.constant)
    given = iter(proposal.slopes)
    slopes = [
        next(given) if isinstance(t, KinkedTerm) else t.law._derivatives(z)[0] for t, z in zip(terms, zs, strict=True)
    ]
    dual = _lower_bound(standard, proposal, slopes, zs)
    if not isinstance(model.response, Poisson) and (form is None or not form.c.any()):
        dual = max(dual, 0.0 if form is None else standard.unit * form.constant)  # the bound that zero slopes give
    gap_unit = abs(primal)
    if not abs(primal - dual) <= tol * gap_unit:
        gap_unit = max(gap_unit, 1e-6 * (_intercept_only_value(standard) or standard.unit))
    return Certificate(primal, dual, violation, gap_unit)


def _lower_bound(standard: Standard, proposal: Proposal, slopes: list[Array], zs: Sequence[Array]) -> float:
    form, terms, unit = standard.form, standard.terms, standard.unit
    flat = standard.flat if standard.noise is not None else _uncovered(standard)
    pull, largest_pull, value = np.zeros(standard.n), 0.0, 0.0
    if form is not None:
        minorant = form.minorant(proposal.multipliers, flat if flat.size else None)
        if minorant is None:
            return -np.inf
        pull, value = unit * minorant.slope, unit * (minorant.slope @ proposal.x + minorant.offset)
        largest_pull = abs(pull).max()
    for attempt in range(8):
        if attempt < 4:
            slopes = [term.allowed(slope) for term, slope in zip(terms, slopes, strict=True)]
        left = pull + total_gradient(terms, slopes)
        if flat.size:
            left -= flat @ (flat.T @ left)
        imbalance = abs(left).max()
        if not imbalance < np.inf:
            return -np.inf
        if imbalance <= BALANCED * (largest_pull + sum(map(_reach, terms, slopes))):
            break
        slopes = _balanced(terms, slopes, zs, left, flat)
    else:
        return -np.inf
    if attempt >= 4:
        # Zero slopes cancel too, so go towards them until all are allowed.
        shrinkage = min(term.shrinkage(slope) for term, slope in zip(terms, slopes, strict=True))
        slopes = [term.allowed(shrinkage * slope) for term, slope in zip(terms, slopes, strict=True)]
        if form is not None and shrinkage < 1:
            value = shrinkage * value + (1 - shrinkage) * unit * _least_value(form)
    return value + sum(term.lower_value(slope, z) for term, slope, z in zip(terms, slopes, zs, strict=True))


def _reach(term: Term, slopes: Array) -> float:
    """About the largest that an entry of the term's gradient could be, with slopes of this size."""
    moves = term.size * slopes
    if isinstance(term, PeakTerm) or isinstance(term.size, np.ndarray):
        return float(np.abs(moves).max())
    return (term.total(moves * moves) * term.total_weight) ** 0.5


def _balanced(
    terms: Sequence[Term], slopes: Sequence[Array], zs: Sequence[Array], left: Array, flat: Array
) -> list[Array]:
    """The slopes after the cheapest change that cancels the gradient that is `left`."""
    rooms = [term.room(slope, z) for term, slope, z in zip(terms, slopes, zs, strict=True)]
    hessian = total_hessian(terms, rooms)
    move = solve_positive(hessian + np.max(hessian) * flat @ flat.T, left)
    return [slope - room * term.change(move) for term, slope, room in zip(terms, slopes, rooms, strict=True)]


def _uncovered(standard: Standard) -> Array:
    """An orthonormal basis of the directions of x that the prior's term does not see."""
    if standard.prior is None:
        return np.eye(standard.n)
    rows = standard.prior.jacobian(slice(None))
    return np.linalg.qr(dense(rows).T, "complete")[0][:, rows.shape[0] :]


def _least_value(form: ConicForm) -> float:
    """A proved lower bound on a form alone."""
    if not form.c.any():
        return form.constant
    minorant = form.minorant(minimize_quadratic(None, None, form).multipliers, sparse.eye_array(form.n))
    return -np.inf if minorant is None else minorant.offset


def _intercept_only_value(standard: Standard) -> float:
    """The size of the data's part of the objective, at its least with no coefficients."""
    term, model = standard.noise, standard.model
    if term is None:
        residuals = model.response.residuals(np.zeros(()))
        centres = (0.0, residuals.mean()) if model.columns.has_intercept else (0.0,)
        values = [abs(penalty_value(model.response.law, residuals - c, model.response.weights)) for c in centres]
        return min((value for value in values if np.isfinite(value)), default=0.0)
    if not model.columns.has_intercept:
        return abs(term.value(term.base))
    rate = term.gain * model.matrix[:, -1]
    roots = -term.base[rate != 0] / rate[rate != 0]
    margin = 0 if isinstance(term.law, Law) else 40  # of log odds or log rates
    low, high = roots.min() - margin, roots.max() + margin
    for _ in range(100):
        first, second = low + (high - low) / 3, high - (high - low) / 3
        left, right = (
            (term.violation(z), term.value(z)) for z in (term.base + rate * first, term.base + rate * second)
        )
        low, high = (low, second) if left < right else (first, high)
    return abs(term.value(term.base + rate * low))
