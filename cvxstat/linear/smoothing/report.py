"""What a fit says of its smooth and pooled terms."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from cvxstat.conic.constraints import Constraints
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.inference.sample import Smoothing
from cvxstat.linalg.elimination import Elimination
from cvxstat.linear.model import Model
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.smoothing.working import WorkingLoss, free_entries, shrinkage, with_equalities
from cvxstat.priors.terms import VANISHED_EDF, TermPrior


def smoothing_of(model: Model, theta: Floats, binding: Floats, n_nuisance: int) -> Smoothing:
    """At the fit θ, where the constraints with the normals `binding` count as equalities."""
    try:
        edf = _edf(Prepared.of(model, Constraints(model.layout.n_variables)), theta, binding)
    except (NoEstimateError, np.linalg.LinAlgError):  # as for the quantile of an exact fit, which has no information
        edf = np.full(len(theta), np.nan)
    unit = 1 / theta[-1] if model.layout.is_perspective else 1.0
    coefficients = model.layout.coefficients
    rows = {}
    for prior in model.term_priors:
        positions = np.intersect1d(coefficients[prior.term.columns], model.coefficient_positions)
        own = max(edf[positions].sum(), 0.0)
        rows[prior.term.name] = prior.strength, own, unit * _deviation(prior, own)
    table = pd.DataFrame.from_dict(rows, orient="index", columns=pd.Index(["strength", "edf", "scale"]))
    effects = model.observations.effects
    total = float(edf.sum()) + (0 if effects is None else effects.n_parameters())
    is_settled = all(prior.is_settled for prior in model.term_priors)
    return Smoothing(table, total, None if model.stated_priors else total + n_nuisance, is_settled, unit)


def _deviation(prior: TermPrior, edf: float) -> float:
    if prior.term.kind != "pooled":
        return np.nan
    return 0.0 if edf < VANISHED_EDF else (prior.dispersion / prior.strength) ** 0.5


def _edf(prepared: Prepared, theta: Floats, binding: Floats) -> Floats:
    """Each parameter's share: the diagonal of the matrix that takes an unpenalised estimate to the fit."""
    free = free_entries(prepared, theta)
    parts = [prior.hessian(theta) for prior in prepared.smooth.priors]
    penalty = sum(parts[1:], parts[0]).restricted(free)
    information = WorkingLoss.of(prepared, theta).information.restricted(free)
    rows = binding[:, free]
    hessian = with_equalities(information + penalty, rows)
    inverse = Elimination.of(hessian).inverse_root()
    forbidden, _ = inverse.forbidden(rows)
    edf = np.zeros(len(theta))
    edf[free] = 1 - shrinkage(penalty, inverse.diagonal, inverse.times)
    if len(rows):
        edf[free] -= np.sum(forbidden * (hessian @ forbidden - penalty.gram @ forbidden), axis=1)
    return edf


def pooled_effects(
    model: Model, coef: Floats, outputs: Sequence[Hashable] | None
) -> dict[str, pd.Series | pd.DataFrame]:
    """Each pooled term's coefficients by level: intercepts under their factor's name, and slopes under the term's."""
    effects: dict[str, pd.Series | pd.DataFrame] = {}
    for prior in model.pooled_priors:
        term = prior.term
        name = str(term.group) if term.name == f"(1 | {term.group})" else term.name
        if outputs is None:
            effects[name] = pd.Series(coef[term.columns], term.levels, name=name)
        else:
            effects[name] = pd.DataFrame(coef[term.columns], term.levels, pd.Index(outputs))
    return effects
