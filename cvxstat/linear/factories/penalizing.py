"""The priors of a formula's smooth and pooled terms, beside those that the user states."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.data.columns import Columns
from cvxstat.data.formulas.penalized import Penalized
from cvxstat.distributions import Gaussian
from cvxstat.likelihoods.base import ConicLikelihood
from cvxstat.linear.model import Model
from cvxstat.priors.base import Prior
from cvxstat.priors.penalty import PenaltyPrior, ShapedPenalty
from cvxstat.priors.reading import StatedPrior, read_priors
from cvxstat.priors.terms import TermPrior
from cvxstat.rows.layout import Layout


def stated_priors(prior: Any, columns: Columns, outputs: Sequence[Hashable] | None) -> list[StatedPrior]:
    """The user's priors. They cover the ordinary columns, unless a law has an entry for every column."""
    is_whole = getattr(prior, "shape", ())[-1:] == (len(columns.names),)
    count = len(columns.names) if is_whole else columns.n_ordinary
    variables = (
        partial(columns.variables, None if outputs is None else len(outputs), outputs) if columns.names else None
    )
    stated = read_priors(prior, columns.names[:count], columns.term_of[:count], outputs, variables)
    if prior and columns.penalized and not count and not stated:
        raise InputError("The prior covers no column: smooth and pooled terms have penalties of their own.")
    for term in columns.penalized if is_whole else ():
        if any(((term.ridge.start <= one.covered) & (one.covered < term.ridge.stop)).any() for one in stated):
            raise InputError(f"{term.name!r} has a penalty of its own, so the prior's scale must be infinite there.")
    return stated


def placed(stated: StatedPrior, layout: Layout) -> Prior:
    """The prior on the θ of this layout."""
    if stated.on_variables is None:
        return stated.placed(layout.coefficients, layout.size)
    # An ordinal model's thresholds come last, and are not among the penalty's variables.
    count = stated.on_variables.n_entries
    penalty = stated.on_variables.after(layout.matrix[:count], layout.origin[:count])
    return PenaltyPrior(np.arange(layout.size), layout.size, 1.0, ShapedPenalty(penalty, (layout.size,)))


def with_terms(model: Model) -> Model:
    """The model with a prior for each of its smooth and pooled terms."""
    priors = [_prior_of(term, model.layout) for term in model.columns.penalized]
    data = model.observations.in_memory("Strengths cannot be chosen")
    ridged = np.concatenate([prior.positions.ravel() for prior in priors])
    data = replace(data, predictor=replace(data.predictor, ridged=ridged))
    model = replace(model, observations=data, priors=(*model.priors, *priors))
    _require_criterion(model)
    return model


def _prior_of(term: Penalized, layout: Layout) -> TermPrior:
    strength = np.nan if term.strength is None else term.strength
    positions = layout.coefficients[term.ridge]
    return TermPrior(positions, layout.size, strength, Gaussian(scale=1), term, is_open=term.strength is None)


def _require_criterion(model: Model) -> None:
    """Refuse the models for which the restricted likelihood can choose no strength."""
    likelihood, rows = model.reporting, model.observations
    for prior in model.term_priors:
        term = prior.term
        if isinstance(likelihood, ConicLikelihood) or not likelihood.is_regular:
            raise InputError(
                f"{term.name!r} cannot go with a Penalty as the noise, or with noise that has a hard edge, since "
                "nothing then chooses its strength. Use bs(x, df=...) or C(g), with a prior if need be."
            )
        is_intercept = term.kind == "pooled" and len(term.variables) == len(str(term.group).split(":"))
        if is_intercept and likelihood.has_dispersion and not model.counts_rows and term.rank >= len(rows):
            raise InputError(
                f"{term.name!r} has a level for each row, so its variance cannot be told from the noise's. Leave it "
                "out, or give the noise its scale."
            )
