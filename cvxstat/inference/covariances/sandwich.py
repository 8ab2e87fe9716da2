"""From the evidence to the normal law of an estimate that no inequality holds and no prior shrinks."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import SurveyDesign, TimeSeries
from cvxstat.inference.covariances.approximation import Approximation
from cvxstat.inference.covariances.bread import MOST_PARAMETERS, Bread
from cvxstat.inference.covariances.components import variance_components
from cvxstat.inference.covariances.dependence import newey_west, within_strata
from cvxstat.inference.covariances.influence import FEW_UNITS, LIGHT, Influence
from cvxstat.inference.covariances.meat import ALL_BUT_SATURATED, SATURATED, Adjustment, total
from cvxstat.inference.evidence.base import Evidence
from cvxstat.linalg.arrays import Explicit, column_squares, dense
from cvxstat.linalg.quadratic import Quadratic

MOST_CLUSTER_ENTRIES = 100_000_000  # in the clusters' factorisations, beyond which CR1 takes CR2's place
LEAST_DF = 0.5  # residual degrees of freedom, which a Gaussian prior makes fractional
POWERS = {None: 0.5, "HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}

POSTERIOR = "Intervals are the posterior's: they hold if the Gaussian prior describes the coefficients."
ON_AVERAGE = (
    "Intervals are the posterior's at these strengths: they hold on average along a curve and over pooled levels, and "
    "under any Gaussian prior if it describes the coefficients."
)
JOINT_MODE = (
    "The estimates are the joint mode with the pooled effects. Intervals and tests are centred where Laplace's "
    "approximation integrates those out, and are stretched to hold the estimates."
)
DEBIASED = "Intervals and tests undo the prior's shrinkage, so they are not centred on the estimates."
ONE_CLUSTER = (
    "Where one cluster alone determines a coefficient, its rows are taken to be as correlated as those of the clusters "
    "that it is compared with, or as independent if there are none."
)


@record
class Sandwich:
    """The variance of the whitened gradient. `saturated` is the information that no residual can check."""

    meat: Floats
    saturated: Floats
    label: str
    df: float
    influences: tuple[Influence, ...] = ()
    floors: tuple[Floats, ...] = ()
    fallbacks: tuple[Floats, ...] = ()


def approximate(evidence: Evidence, params: Floats, equalities: Explicit) -> Approximation:
    """The law of the estimate under ``equalities @ params = constant``, for a fit at `params`."""
    jacobian = evidence.jacobian
    pooled = np.zeros(jacobian.shape[1], bool)
    for term in evidence.terms:
        pooled[term.positions] = term.term.kind == "pooled"
    if np.count_nonzero(~pooled) > MOST_PARAMETERS:
        raise NoEstimateError(f"a covariance of {jacobian.shape[1]:,} parameters is too large.")
    information = evidence.information()
    prior_gradient, prior = evidence.prior or (0.0, None)
    prior = Quadratic(matrix=prior) if isinstance(prior, np.ndarray) else prior
    bread = Bread.eliminating(
        information if prior is None else information + prior, dense(equalities @ jacobian), pooled
    )

    centre = params if evidence.params is None else evidence.params
    if not evidence.is_stationary:
        step = bread.step(evidence.gradient() + prior_gradient)
        centre = centre + jacobian @ step
        evidence = evidence.stepped(step)
    skew = np.zeros(len(centre))
    if evidence.skew is not None:
        skew = jacobian @ bread.step(evidence.skew)
        evidence = replace(evidence, holds_estimate=not evidence.is_shrunk, notes=(*evidence.notes, JOINT_MODE))

    prior_share = np.zeros((bread.rank, bread.rank)) if prior is None else bread.whitened(prior.gram)
    residual_df = evidence.sample_size - evidence.absorbed - bread.rank + float(np.trace(prior_share))
    if bread.local is not None and prior is not None:
        residual_df -= bread.local.shape[1] - (bread.local * (prior.gram @ bread.local)).sum()
    errors = evidence.errors
    if residual_df < LEAST_DF:
        if evidence.has_dispersion or (errors != "model" and evidence.has_nominal_scale):
            raise NoEstimateError(_why_no_residuals(bread, evidence))
        errors = "model"
    pearson = evidence.pearson() / residual_df if residual_df >= LEAST_DF else 1.0
    dispersion = pearson if errors != "model" or evidence.has_dispersion else 1.0
    prior_factor = (
        dispersion if evidence.has_nominal_scale else max((term.dispersion for term in evidence.terms), default=1.0)
    )

    sandwich = _sandwich(replace(evidence, errors=errors), bread, dispersion, prior_share, residual_df)
    added = prior_factor * prior_share + dispersion * sandwich.saturated
    if evidence.bias is not None:
        sensitivity = dense((information if prior is None else information + prior).gram) @ bread.whitening
        added = added + sensitivity.T @ evidence.bias @ sensitivity
    floors = list(sandwich.floors)
    # Only single rows are corrected for the leverage of eliminated levels.
    if evidence.may_be_separated or (bread.local is not None and (evidence.clusters or evidence.height > 1)):
        floors.append(dispersion * (np.eye(bread.rank) - prior_share - sandwich.saturated))
    modelled = prior_share + sandwich.saturated
    has_lone_cluster = bool(evidence.clusters and sandwich.saturated.any())
    notes = {
        ON_AVERAGE if evidence.terms else POSTERIOR: prior is not None,
        DEBIASED: evidence.is_shrunk,
        ONE_CLUSTER: has_lone_cluster,
    }
    return Approximation(
        centre=centre + skew,
        skew=skew,
        loadings=jacobian @ bread.whitening,
        blind=jacobian @ bread.blind,
        sizes=np.sqrt(column_squares((jacobian / bread.scale).T)),
        meat=sandwich.meat + added,
        local=None if bread.local is None else sparse.csr_array(jacobian @ bread.local) * prior_factor**0.5,
        components=variance_components(evidence.terms, bread),
        floors=tuple(floor + added for floor in floors),
        fallbacks=tuple(meat + added for meat in sandwich.fallbacks),
        influences=sandwich.influences,
        modelled=modelled if modelled.any() else None,
        lone=sandwich.saturated if has_lone_cluster and errors is None else None,
        added=added if added.any() else None,
        df=max(min(sandwich.df, evidence.df), 1.0),
        dispersion=dispersion,
        residual_df=residual_df,
        dispersion_df=residual_df if errors != "model" or evidence.has_dispersion else np.inf,
        is_shrunk=evidence.is_shrunk,
        has_independent_rows=not evidence.clusters and evidence.sampling is None,
        holds_estimate=evidence.holds_estimate,
        outer=None if evidence.outer is None else approximate(evidence.outer, params, equalities),
        label=sandwich.label if prior is None else f"posterior; {sandwich.label}",
        notes=(*(note for note, applies in notes.items() if applies), *evidence.notes),
    )


def _why_no_residuals(bread: Bread, evidence: Evidence) -> str:
    if not bread.blind.size:
        return "the fit leaves no residual degrees of freedom."
    cause = "the prior identifies" if evidence.is_shrunk else "the inequalities identify"
    return f"only {cause} the model, and without that no residual is left to measure the noise."


def _sandwich(evidence: Evidence, bread: Bread, dispersion: float, prior_share: Floats, residual_df: float) -> Sandwich:
    errors = evidence.errors
    nothing = np.zeros((bread.rank, bread.rank))
    if not bread.rank:
        return Sandwich(nothing, nothing, "none, since the equalities fix every parameter", np.inf)
    sampling = evidence.sampling
    if errors != "model" and isinstance(sampling, SurveyDesign):
        return _of_survey(evidence, bread, sampling)
    if errors != "model" and isinstance(sampling, TimeSeries) and sampling.lags is not None:
        return _of_series(evidence, bread, sampling.periods, sampling.lags, residual_df)
    if evidence.clusters and errors != "model":
        return _clustered(evidence, bread, residual_df)
    df = residual_df if evidence.has_dispersion else np.inf
    if (known := evidence.known_meat()) is not None:
        return Sandwich(bread.whitened(known), nothing, "Powell's kernel sandwich", residual_df)
    if errors == "model":
        return Sandwich(dispersion * (np.eye(bread.rank) - prior_share), nothing, "the model's", df)
    sandwich = _of_units(evidence, bread, None, POWERS[errors])
    if errors is None:
        return replace(sandwich, label="HC2, with Bell and McCaffrey's degrees of freedom", df=residual_df)
    factor = evidence.sample_size / residual_df if errors == "HC1" else 1.0
    return replace(sandwich, meat=factor * sandwich.meat, label=str(errors), df=df)


def _of_survey(evidence: Evidence, bread: Bread, design: SurveyDesign) -> Sandwich:
    """The units' leverages only limit the degrees of freedom, and show what no residual can check."""
    units = _of_units(evidence, bread, evidence.clusters[0] if evidence.clusters else None, POWERS[evidence.errors])
    fitted = np.unique(design.units[design.rows])
    n_strata = len(np.unique(design.strata[fitted]))
    label = f"the design's, on {len(fitted):,} units" + (f" in {n_strata:,} strata" if n_strata > 1 else "")
    if design.calibration is not None:
        label += ", calibrated"
    return replace(units, meat=within_strata(evidence, bread, design), label=label, df=len(fitted) - n_strata)


def _of_series(evidence: Evidence, bread: Bread, periods: Indices, lags: int, residual_df: float) -> Sandwich:
    meat = newey_west(evidence, bread, periods, lags)
    if evidence.errors != "HC0":
        meat *= evidence.sample_size / residual_df
    label = f"Newey and West's, with lags={lags}"
    if evidence.errors is not None:
        rows = _of_units(evidence, bread, None, POWERS[evidence.errors])
        return replace(rows, meat=meat, label=label, df=residual_df if evidence.has_dispersion else np.inf)
    # Bartlett's weights average over all blocks of lags + 1 periods. One partition into such blocks shows what an
    # effect of a short stretch of time costs, in leverage and in degrees of freedom.
    distinct, ranks = np.unique(periods, return_inverse=True)
    count = max(len(distinct) // (lags + 1), 2)
    blocks = _clustered(replace(evidence, clusters=(ranks * count // len(distinct),)), bread, residual_df)
    label += f", and no less than CR2 on {count:,} blocks of time"
    return replace(blocks, meat=meat, floors=(blocks.meat,), label=label, df=min(blocks.df, residual_df))


def _clustered(evidence: Evidence, bread: Bread, residual_df: float) -> Sandwich:
    """One way, or two as Cameron, Gelbach and Miller (2011) combine them."""
    ways = list(evidence.clusters)
    sizes = [np.bincount(codes) for codes in ways]
    errors = evidence.errors
    df = min(np.count_nonzero(size) for size in sizes) - 1.0
    entries = max(np.minimum(size * evidence.height, bread.rank).sum() for size in sizes) * bread.rank
    if errors is None and entries > MOST_CLUSTER_ENTRIES:
        errors = "HC1"
        df = min(size.sum() ** 2 / (size @ size) for size in sizes) - 1
    if len(ways) == 2:
        ways.append(pd.factorize(ways[0].astype(np.int64) * len(sizes[1]) + ways[1])[0])
    power = POWERS[errors]
    parts = [_of_units(evidence, bread, codes, power) for codes in ways]
    # Effects that are nested in the clusters cost no freedom. The leverages do not see the other absorbed ones.
    free = residual_df + evidence.nested
    unseen = max(evidence.absorbed - evidence.nested - 1, 0)
    small_sample = {"HC1": evidence.sample_size - 1, None: free + unseen}.get(errors, free) / free
    meats = []
    for codes, part in zip(ways, parts, strict=True):
        count = np.count_nonzero(np.bincount(codes))
        factor = 1.0 if power else count / (count - 1)
        meats.append(part.meat * factor * small_sample)
    counts = " and ".join(f"{np.count_nonzero(size):,}" for size in sizes)
    kinds = "clusters" if evidence.sampling is None else "clusters and " * (len(sizes) - 1) + "blocks of time"
    label = f"{errors} on {counts} {kinds}"
    if errors is None:
        label = f"CR2 on {counts} {kinds}, with Bell and McCaffrey's degrees of freedom"
    if len(ways) == 1:
        return replace(parts[0], meat=meats[0], label=label, df=df)
    # The difference can be too small, or even negative. So the default takes no less than either way alone would
    # (MacKinnon, Nielsen and Webb, 2024).
    floors, fallbacks = (tuple(meats[:2]), ()) if evidence.errors is None else ((), tuple(meats[:2]))
    saturated = parts[0].saturated + parts[1].saturated - parts[2].saturated
    influences = parts[0].influences + parts[1].influences
    return Sandwich(meats[0] + meats[1] - meats[2], saturated, label, df, influences, floors, fallbacks)


def _of_units(evidence: Evidence, bread: Bread, clusters: Indices | None, power: float) -> Sandwich:
    """One pass over the rows."""
    wants_df = evidence.errors is None and power > 0
    n_units = evidence.n_rows if clusters is None else int(clusters.max()) + 1
    light = (0.0 if n_units <= FEW_UNITS else LIGHT) if wants_df else np.inf
    has_unseen_leverage = wants_df and clusters is not None and evidence.absorbed > evidence.nested + 1
    saturation = ALL_BUT_SATURATED if has_unseen_leverage else SATURATED
    adjustment = Adjustment(bread, power, light, is_for_clusters=clusters is not None, saturation=saturation)
    sums = total(evidence.map(adjustment, clusters, with_roots=power > 0))
    influences = (sums.influence(bread),) if wants_df else ()
    return Sandwich(sums.meat.total(bread), sums.saturated.total(bread), "", np.inf, influences)
