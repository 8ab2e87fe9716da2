"""The design problem in conic form: on a working set for Clarabel, or whole for a named solver."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.cones import Nonnegative
from cvxstat.conic.embedding import Embedded
from cvxstat.conic.form import ConicForm
from cvxstat.conic.subproblem import ConicPoint, minimize_quadratic
from cvxstat.core.arguments import require_memory
from cvxstat.core.types import Floats, Indices
from cvxstat.design.allowed import ConstraintPoint, simplex
from cvxstat.design.certificate import check_constraints
from cvxstat.design.criteria import Trace
from cvxstat.design.criteria.pooling import WorstCase
from cvxstat.design.information.spectrum import Information
from cvxstat.design.information.whitening import transformed
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.routes.start import BARELY_SPANNED
from cvxstat.problems.run import Run

LARGEST_MULTIPLIER = 1e100  # a solver that diverges must not make the certificate overflow
NEGLIGIBLE_SCENARIO = 1e-14  # a scenario with less of the objective has multipliers that are only noise
UNIFORM_TRACES = (0, 1e-11, 1e-9, 1e-7)  # shares of the uniform design, from none to the solver's error in a weight
NEGLIGIBLE_LOSS = 1e-7  # a loss that is not worth a larger trace, or a violation that a trace may cause


def conic_step(
    model: DesignModel, chosen: Indices, losses: Floats, attainable: Information, run: Run
) -> ProposedDesign:
    """The best allowed weights on a working set.

    `losses` is a guess at theirs, and `attainable` is the information of allowed weights that estimate all they can.
    """
    # The forms are balanced. On a semidefinite cone, polishing would take ten times as long as Clarabel does.
    polish = isinstance(model.criterion, Trace) and not _is_starved(model, attainable)
    solve = partial(minimize_quadratic, None, None, polish=polish, time_limit=run.remaining)
    return _propose(model, chosen, losses, attainable, solve)


def whole_problem(model: DesignModel, attainable: Information, run: Run) -> ProposedDesign:
    """What the named solver makes of all the candidates."""
    space = model.space
    require_memory(400 * space.stored.size * space.n, "The whole conic problem", "Name no solver.")
    losses = model.criterion.losses_of(attainable)
    loss = float(model.pooling.loss(_references(model, losses)))

    def claimed(value: float) -> float:
        if model.criterion.is_determinant:
            return model.value(loss + value)
        return model.value(loss) * value

    def solve(form: ConicForm) -> ConicPoint:
        weights = cp.Variable(form.n)
        part = Embedded(form, weights)
        run.call_solver(cp.Problem(cp.Minimize(part.objective), part.constraints), link=claimed)
        x = np.zeros(form.n) if weights.value is None else np.asarray(weights.value)
        return ConicPoint("stalled", x, part.auxiliary(), part.multipliers())

    return _propose(model, np.setdiff1d(np.arange(space.m), model.allowed.barred), losses, attainable, solve)


def _references(model: DesignModel, losses: Floats) -> Floats:
    """The losses at which the scenarios' forms have the size 1. In the worst case all are equally efficient there."""
    losses = np.where(np.isfinite(losses), losses, model.criterion.offsets)
    if isinstance(model.pooling, WorstCase):
        return model.pooling.ceilings + (losses - model.pooling.ceilings).max()
    return losses


def _propose(
    model: DesignModel,
    chosen: Indices,
    losses: Floats,
    attainable: Information,
    solve: Callable[[ConicForm], ConicPoint],
) -> ProposedDesign:
    allowed = model.allowed.on(chosen)
    shares = simplex(len(chosen))
    rows, prior, criterion = model.space.rows(chosen), model.space.prior, model.criterion
    Z = np.eye(model.space.n)
    units = np.ones(len(chosen))
    if _is_starved(model, attainable) and not criterion.is_determinant:
        # Each weight is measured against its leverage, in coordinates in which the attainable information is I.
        Z = attainable.inverse_root
        rows = transformed(rows, Z)
        units = 1 / np.maximum(np.square(rows).sum(axis=(2, 3)).max(axis=0), 1)
        rows = rows * np.sqrt(units)[:, None, None]
        prior = prior @ Z
        criterion = replace(criterion, targets=Z.mT @ criterion.targets)
    objective, factor_of = _objective(replace(model, criterion=criterion), rows, prior, _references(model, losses))
    scaling = sparse.diags_array(units)
    found = solve(ConicForm.stack(allowed.substitute(scaling), objective, shares.substitute(scaling)))
    multipliers = found.multipliers.clip(-LARGEST_MULTIPLIER, LARGEST_MULTIPLIER)
    weights = (units * found.x).clip(0, 1) if found.x.max() > 0 else np.ones(len(chosen))
    weights = _with_trace(model, chosen, weights / weights.sum())
    held = ConstraintPoint(allowed, np.r_[weights, found.auxiliary[: allowed.n_auxiliary]], multipliers[: allowed.rows])
    return ProposedDesign(chosen, weights, Z @ factor_of(multipliers[allowed.rows :][: objective.rows]), held)


def _is_starved(model: DesignModel, attainable: Information) -> bool:
    """Whether the constraints leave only minute weights for some candidates that the model needs."""
    return bool(model.allowed) and not attainable.is_singular and attainable.values.min() < BARELY_SPANNED


def _with_trace(model: DesignModel, chosen: Indices, weights: Floats) -> Floats:
    """Weights that should be minute drown in the solver's error, and a trace of every candidate stands in for them."""
    rows = model.space.rows(chosen)
    mixes = [(1 - share) * weights + share / len(chosen) for share in UNIFORM_TRACES]
    losses = np.array([model.loss_of(model.space.spectrum(rows, mix)) for mix in mixes])
    enough = int(np.argmax(losses <= losses.min() + NEGLIGIBLE_LOSS))
    for mix in mixes[enough:0:-1]:
        if check_constraints(model, chosen, mix).violation <= NEGLIGIBLE_LOSS:
            return mix
    return weights


def _objective(
    model: DesignModel, rows: Floats, prior: Floats, references: Floats
) -> tuple[ConicForm, Callable[[Floats], Floats]]:
    """The pooled criterion as a form in the weights, and the map from its multipliers to the scenarios' factors."""
    parts = [model.criterion.only(s).conic(rows[s], prior[s], loss) for s, loss in enumerate(references)]
    forms = [form for form, _ in parts]
    ends = np.cumsum([form.rows for form in forms])
    shares = model.pooling.shares(references)
    if model.is_maximin:
        objective = _maximum(forms)
    else:
        objective = ConicForm.stack(*(form.times(share) for form, share in zip(forms, shares, strict=True)))

    def factor_of(multipliers: Floats) -> Floats:
        *own, of_maximum = np.split(multipliers, ends)
        factors = []
        for (_, to_factor), z, share in zip(parts, own, of_maximum if model.is_maximin else shares, strict=True):
            factors.append(np.sqrt(share) * to_factor(z / share) if share > NEGLIGIBLE_SCENARIO else 0 * to_factor(z))
        return np.array(factors)

    return objective, factor_of


def _maximum(forms: list[ConicForm]) -> ConicForm:
    """The largest of the forms. Its last rows hold each one's value below a new variable."""
    k = forms[0].n
    together = ConicForm.stack(*(replace(form, c=0 * form.c, constant=0.0) for form in forms))
    values = sparse.hstack(
        [np.array([form.c[:k] for form in forms]), sparse.block_diag([form.c[None, k:] for form in forms])]
    )
    A = sparse.block_array([[together.A, None], [values, sparse.csr_array(-np.ones((len(forms), 1)))]])
    b = np.r_[together.b, [-form.constant for form in forms]]
    return ConicForm.of(k, A, b, [*together.cones, Nonnegative(len(forms))], np.r_[together.c, 1.0])
