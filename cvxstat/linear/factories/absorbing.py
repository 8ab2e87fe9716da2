"""Stating a model whose formula has factors after a ``|``."""

from dataclasses import replace

import numpy as np

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.types import Floats, Mask
from cvxstat.data.model_data import ModelData
from cvxstat.data.row_values import renumbered
from cvxstat.inference.evidence.base import Errors
from cvxstat.likelihoods.base import Likelihood, SmoothLikelihood
from cvxstat.likelihoods.binomial import Binomial
from cvxstat.likelihoods.joint.conditional import ConditionalLogistic
from cvxstat.likelihoods.ordinal import Ordinal
from cvxstat.linalg.matrix import Codes
from cvxstat.linear.existence.separated_rows import separated_rows
from cvxstat.linear.reporting.absorption import Absorption, LeftOut
from cvxstat.rows.effects import Effects, Factors
from cvxstat.rows.observations import Observations

COPIES = 4  # of the columns' residuals on the factors, which are dense
SHORTEST_LEVEL = 4.5  # rows for each effect: with fewer, the correction of a binomial model's bias overshoots
MOST_BIAS = 1.5  # in the orders of `require_long_levels`; about half a standard error, for a strong coefficient
WHOLE = 1e-12  # the relative rounding error of a number of cases that was given as a share of its trials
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
    factors = [Codes(factor.codes, len(factor.levels)) for factor in data.absorbed]
    is_single = np.ones(len(data.y), bool) if data.weights is None or not counts_rows else data.weights <= 1
    kept, left_out = _informative(factors, likelihood.existence.open_sides(data.y), is_single)
    if not kept.any():
        raise NoEstimateError("The absorbed effects fit every row exactly, so nothing is left for the coefficients.")
    if not kept.all():
        data = replace(data.take(kept), n_dropped=data.n_dropped + int(np.count_nonzero(~kept)))
        likelihood = likelihood.rows(kept)
        if not all(codes.any() for codes in data.clusters):
            raise InputError("Without the rows that the absorbed effects fit exactly, only one cluster is left.")
    levels = {factor.name: factor.levels for factor in data.absorbed}
    fitted = tuple(np.bincount(factor.codes, minlength=len(factor.levels)) > 0 for factor in data.absorbed)
    return data, likelihood, Absorption(levels, fitted, left_out)


def _informative(factors: list[Codes], sides: Floats, is_single: Mask) -> tuple[Mask, LeftOut]:
    """Leaving out rows can leave another level with one row, or with no event, so it goes on until none is found."""
    kept = np.ones(len(sides), bool)
    left_out = LeftOut()
    while True:
        n_kept = np.count_nonzero(kept)
        for factor in factors:
            _leave_out_levels(factor, sides, is_single, kept, left_out)
        if np.count_nonzero(kept) < n_kept:
            continue
        if len(factors) == 1 or not sides[kept].any():
            return kept, left_out
        separated = separated_rows([factor.rows(kept) for factor in factors], sides[kept])
        if not separated.any():
            return kept, left_out
        left_out.separated += int(separated.sum())
        kept[np.flatnonzero(kept)[separated]] = False


def _leave_out_levels(factor: Codes, sides: Floats, is_single: Mask, kept: Mask, left_out: LeftOut) -> None:
    """Take from `kept` the levels of one row, and those whose rows are all open on the same side."""
    sizes = factor.transposed_times(1.0 * kept)
    if (sizes == 1).any():
        singletons = kept & is_single & (sizes == 1)[factor.codes]
        left_out.singletons += int(singletons.sum())
        kept &= ~singletons
        sizes = factor.transposed_times(1.0 * kept)
    if sides.any():
        one_sided = (sizes > 0) & (np.abs(factor.transposed_times(sides * kept)) == sizes)
        left_out.one_sided_groups += int(one_sided.sum())
        left_out.one_sided += int(sizes[one_sided].sum())
        kept &= ~one_sided[factor.codes]


def conditioned(data: ModelData, likelihood: Likelihood, counts_rows: bool) -> ConditionalLogistic | None:
    """The conditional likelihood of a logistic model with one absorbed factor, if its weights allow one.

    They must be whole numbers of trials, or else the same in all the rows of a level.
    """
    if likelihood != Binomial() or len(data.absorbed) > 1 or not data.columns.names:
        return None
    strata = renumbered(data.absorbed[0].codes).astype(np.intp, copy=False)
    weights = np.ones(len(strata)) if data.weights is None else data.weights
    are_trials = bool(counts_rows or (data.y * (1 - data.y)).any())
    if are_trials:
        counts = np.array([weights, weights * data.y])
        is_possible = np.allclose(counts, counts.round(), rtol=WHOLE, atol=0)
    else:
        is_possible = np.allclose(weights, (np.bincount(strata, weights) / np.bincount(strata))[strata], WHOLE, 0)
    return ConditionalLogistic(strata, are_trials) if is_possible else None


def with_effects(observations: Observations, data: ModelData) -> Observations:
    """The observations with the data's factors absorbed, starting from the fit with a constant alone."""
    likelihood = observations.likelihood
    if likelihood.hinges(observations) is not None:
        raise InputError(f"Effects cannot be absorbed where the likelihood restricts the predictor. {ALTERNATIVE}")
    spans_constant = not observations.layout.n_intercepts
    codes = [renumbered(factor.codes).astype(np.intp, copy=False) for factor in data.absorbed]
    factors = Factors(tuple(Codes(own, int(own.max()) + spans_constant) for own in codes), spans_constant)
    values = np.zeros(factors.matrix.shape[1])
    values[: factors.codes[0].n_columns] = likelihood.null_intercept(observations)
    return replace(_centred(observations) if spans_constant else observations, effects=Effects(factors, values))


def require_long_levels(data: Observations, errors: Errors | None, counts_rows: bool) -> None:
    """Refuse a discrete response whose levels have too few rows for any interval to hold, unless `errors` are named.

    With n rows and T in a level, the coefficients' bias is of the order of ``√n / T`` standard errors. A binomial
    model's intervals take that out, and leave ``√n / T²``.
    """
    assert data.effects is not None
    likelihood = data.likelihood
    n = data.total_weight if counts_rows else len(data)
    per_level = n / max(data.effects.n_parameters(), 1)
    if isinstance(likelihood, Binomial):
        is_discrete = counts_rows or not (data.y * (1 - data.y)).any()
        is_biased = is_discrete and (per_level < SHORTEST_LEVEL or np.sqrt(n) / per_level**2 > MOST_BIAS)
    else:
        is_biased = isinstance(likelihood, Ordinal) and np.sqrt(n) / per_level > MOST_BIAS
    if is_biased and errors is None and data.layout.coefficients.size:
        raise InputError(
            f"With {per_level:.1f} rows for each absorbed effect, {likelihood.title} has a bias that no interval can "
            "repair (the incidental parameter problem). Use logistic() with one absorbed factor, which conditions it "
            "away if any weights count trials or are constant within its levels; or regression() for a linear "
            "probability model. For the biased fit, pass errors='model'."
        )


def _centred(observations: Observations) -> Observations:
    """The effects take the place of an intercept, so the columns may be centred, which keeps their digits."""
    predictor, layout = observations.predictor, observations.layout
    first, *others = predictor.indices
    matrix, own_centre = first.matrix.centred()
    centre = layout.centre.copy()
    centre[first.positions] += own_centre
    predictor = replace(predictor, indices=(replace(first, matrix=matrix), *others))
    return replace(observations, predictor=predictor, layout=replace(layout, centre=centre))
