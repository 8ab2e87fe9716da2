"""Stating a model whose formula has factors after a ``|``."""

from dataclasses import replace

import numpy as np

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.data.model_data import ModelData
from cvxstat.data.row_values import renumbered
from cvxstat.inference.evidence.base import Errors
from cvxstat.likelihoods.base import Likelihood, SmoothLikelihood
from cvxstat.linalg.matrix import Codes
from cvxstat.linear.absorption import Absorption
from cvxstat.rows.effects import Effects
from cvxstat.rows.observations import Observations

COPIES = 4  # of the columns' residuals on the factors, which are dense
ALTERNATIVE = "Write the factors as C(...) terms."


def informative_rows(
    data: ModelData, likelihood: Likelihood, errors: Errors | None, counts_rows: bool
) -> tuple[ModelData, Likelihood, Absorption]:
    """The data without the rows that say nothing of the coefficients, and the likelihood of those that are left."""
    if not isinstance(likelihood, SmoothLikelihood) or not likelihood.can_absorb:
        raise InputError(f"Effects can be absorbed only into one smooth linear predictor, not here. {ALTERNATIVE}")
    if errors in ("HC2", "HC3"):
        raise InputError(f"errors={errors!r} needs leverages, which absorbed effects do not give. {ALTERNATIVE}")
    require_memory(8 * COPIES * len(data.y) * data.X.shape[1], "Absorbing the factors", "Absorb the other factors too.")
    sides = likelihood.open_sides(data.y)
    is_single = np.ones(len(sides), bool) if data.weights is None or not counts_rows else data.weights <= 1
    kept = np.ones(len(sides), bool)
    n_singletons = n_one_sided = n_groups = 0
    n_kept = None
    while n_kept != (n_kept := np.count_nonzero(kept)):  # leaving out rows can leave another level with one
        for factor in data.absorbed:
            codes = factor.codes
            sizes = np.bincount(codes, kept, len(factor.levels))
            if (sizes == 1).any():
                singletons = kept & is_single & (sizes == 1)[codes]
                n_singletons += int(singletons.sum())
                kept &= ~singletons
                sizes = np.bincount(codes, kept, len(sizes))
            if sides.any():
                one_sided = (sizes > 0) & (np.abs(np.bincount(codes, sides * kept, len(sizes))) == sizes)
                n_groups += int(one_sided.sum())
                n_one_sided += int(sizes[one_sided].sum())
                kept &= ~one_sided[codes]
    if not n_kept:
        raise NoEstimateError("The absorbed effects fit every row exactly, so nothing is left for the coefficients.")
    if n_kept < len(kept):
        data = replace(data.take(kept), n_dropped=data.n_dropped + len(kept) - n_kept)
        likelihood = likelihood.rows(kept)
        if not all(codes.any() for codes in data.clusters):
            raise InputError("Without the rows that the absorbed effects fit exactly, only one cluster is left.")
    levels = {factor.name: factor.levels for factor in data.absorbed}
    fitted = tuple(np.bincount(factor.codes, minlength=len(factor.levels)) > 0 for factor in data.absorbed)
    return data, likelihood, Absorption(levels, fitted, n_singletons, n_one_sided, n_groups)


def with_effects(observations: Observations, data: ModelData) -> Observations:
    """The observations with the data's factors absorbed, starting from the fit with a constant alone."""
    likelihood = observations.likelihood
    if likelihood.hinges(observations) is not None:
        raise InputError(f"Effects cannot be absorbed where the likelihood restricts the predictor. {ALTERNATIVE}")
    spans_constant = not len(observations.layout.intercepts)
    codes = [renumbered(factor.codes).astype(np.intp, copy=False) for factor in data.absorbed]
    factors = tuple(Codes(own, int(own.max()) + spans_constant) for own in codes)
    values = np.zeros(sum(factor.n_columns for factor in factors))
    values[: factors[0].n_columns] = likelihood.null_intercept(observations)
    return replace(observations, effects=Effects(factors, values, spans_constant))
