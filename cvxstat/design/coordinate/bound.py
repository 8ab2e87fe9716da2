"""Lower bounds on the loss of any sheet in whole plots, or in a region.

For any vector c, the information of a plot of k runs is at most ``Σ (v - √η c)(v - √η c)ᵀ + c cᵀ``, since the plot's
effect is fitted by a minimum. Give each setting of the hard factors one such *centre*. A run is then a candidate with
the two responses ``v - √η c`` and ``c / √k``, and the usual certificate bounds every split plot.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from cvxstat.core.types import Floats, Indices
from cvxstat.design.certificate import DualBound, bound, bound_at, no_bound
from cvxstat.design.coordinate.hull import hull
from cvxstat.design.coordinate.lattice import ListedLattice
from cvxstat.design.criteria.pooling import WorstCase
from cvxstat.design.exact.plots import WholePlots
from cvxstat.design.factories.region import DesignRegion
from cvxstat.design.information.points import Points
from cvxstat.design.information.spectrum import Information
from cvxstat.design.information.whitening import sensitivity_of, weighted_rows
from cvxstat.design.model import DesignModel, ProposedDesign
from cvxstat.design.routes.working_set import relax, with_local_optima
from cvxstat.problems.run import Run

SINGULAR_RIDGE = 1e-12  # relative to the uniform design's: it keeps a singular optimum's inverse finite
MOST_STEPS = 60
LEAST_STEPS = 8
BOLDER = 1.6
STEP_WORK = 3e8  # multiplications in all the steps
CLOSE_ENOUGH = 1e-3  # of the bound to the relaxation's optimum


@dataclass(frozen=True)
class RelaxedSheet:
    """A `model` that no sheet can beat, its bound, and its best weights if they have prices."""

    model: DesignModel
    dual: DualBound
    proposal: ProposedDesign | None = None

    def pooled(self, model: DesignModel) -> DesignModel:
        """Another model, with its scenarios' efficiencies measured as they are here."""
        return replace(model, pooling=self.model.pooling, local_floors=self.model.local_floors)


def relaxation(model: DesignModel, plots: WholePlots | None, robust: str, run: Run) -> RelaxedSheet:
    """For a `model` without effects. Fixed blocks only take information away, so this bounds them too."""
    candidates, hard = model.candidates, plots.hard if plots else ()
    if candidates.region is None:
        listed = candidates.points, ListedLattice(candidates, hard).hard_setting
    else:
        listed = hull(candidates, hard)
    if listed is None:
        floors = np.full(candidates.n_scenarios, -np.inf) if candidates.n_scenarios > 1 else None
        return RelaxedSheet(replace(model, local_floors=floors), _additive_bound(model, plots))
    points, hard_settings = listed
    centres, factor = _multiplicative(model.on(points.regressors), points, hard_settings, plots, run)
    relaxed = model.on(_two_responses(points.regressors, points, centres[:, hard_settings], plots))
    relaxed = with_local_optima(relaxed, robust, run)
    if relaxed.allowed or isinstance(relaxed.pooling, WorstCase):
        proposal, dual = relax(relaxed, run)
        return RelaxedSheet(relaxed, dual, proposal)
    return RelaxedSheet(relaxed, bound(relaxed, ProposedDesign(np.zeros(0, int), np.zeros(0), factor)))


class _Weighting(NamedTuple):
    """Weights with their loss, their ellipsoid and the candidates' scores under it."""

    weights: Floats
    loss: float
    factor: Floats
    scores: Floats

    @property
    def gap(self) -> float:
        return float(np.log(self.scores.max()))


def _multiplicative(
    model: DesignModel, points: Points, hard_settings: Indices, plots: WholePlots | None, run: Run
) -> tuple[Floats, Floats]:
    """Good centres, in the user's units, and an ellipsoid for them (Silvey, Titterington and Torsney, 1978).

    Each weight is multiplied by a power of its score. That power grows for as long as the loss falls.
    """
    space, criterion, pooling = model.space, model.criterion, model.pooling
    rows = space.rows(np.arange(space.m))
    summing = sparse.csr_array((np.ones(space.m), (hard_settings, np.arange(space.m))))

    def weighting(weights: Floats) -> _Weighting:
        root = weighted_rows(rows, weights)
        information = root.mT @ root + space.prior.mT @ space.prior
        if plots is not None:
            centres, sizes = _centres(rows, points, summing, weights, plots)
            information -= centres.mT @ (sizes * centres)
        squares, vectors = np.linalg.eigh(information)
        inverse_roots = vectors / np.sqrt(np.maximum(squares, SINGULAR_RIDGE))[:, None]
        losses = criterion.losses(inverse_roots)
        factor = inverse_roots @ criterion.spread(inverse_roots) * np.sqrt(pooling.shares(losses))[:, None, None]
        scores = sensitivity_of(rows, factor) + np.sum((space.prior @ factor) ** 2)
        if plots is not None:
            scores += _plot_scores(rows, points, centres, hard_settings, factor, plots)
        return _Weighting(weights, float(pooling.loss(losses)), factor, scores)

    exponent = 1.0
    current = best = weighting(np.full(space.m, 1 / space.m))
    for _ in range(int(np.clip(STEP_WORK / (rows.size * space.n), LEAST_STEPS, MOST_STEPS))):
        if best.gap < CLOSE_ENOUGH or run.expired:
            break
        weights = current.weights * (current.scores / current.scores.max()) ** exponent
        trial = weighting(weights / weights.sum() + SINGULAR_RIDGE / space.m)
        best = max(best, trial, key=lambda one: one.loss - one.gap)
        current, exponent = (trial, exponent * BOLDER) if trial.loss < current.loss else (current, exponent / BOLDER**3)
    if plots is None:
        return np.zeros((len(rows), summing.shape[0], 0)), best.factor
    return _centres(points.regressors, points, summing, best.weights, plots)[0], best.factor


def _centres(
    rows: Floats, points: Points, summing: sparse.csr_array, weights: Floats, plots: WholePlots
) -> tuple[Floats, Floats]:
    """Scenarios × hard settings × terms: those at which these weights have the least information.

    With them come their sizes s. That information is the runs' own, less ``Σ s c cᵀ``.
    """
    effects = np.sqrt(plots.variance_ratio) * points.constant[:, :, 0]
    sums = np.array([summing @ scenario for scenario in rows[:, :, 0] * (effects * weights[:, None])])
    sizes = np.array([summing @ scenario for scenario in (effects**2 + 1 / plots.sizes.min()) * weights[:, None]])
    return sums / sizes, sizes


def _plot_scores(
    rows: Floats, points: Points, centres: Floats, hard_settings: Indices, factor: Floats, plots: WholePlots
) -> Floats:
    """What the `_two_responses` add to the rows' own scores, found without forming them."""
    effects = np.sqrt(plots.variance_ratio) * points.constant[:, :, 0, 0]
    images = centres @ factor @ factor.mT
    own, cross = np.vecdot(images, centres)[:, hard_settings], np.vecdot(images[:, hard_settings], rows[:, :, 0])
    return np.sum((effects**2 + 1 / plots.sizes.min()) * own - 2 * effects * cross, axis=0)


def _two_responses(rows: Floats, points: Points, centres: Floats, plots: WholePlots | None) -> Floats:
    """The smallest plot has the most information for each run, so its size serves for all."""
    if plots is None:
        return rows
    within = rows - np.sqrt(plots.variance_ratio) * points.constant * centres[:, :, None]
    return np.concatenate([within, centres[:, :, None] / np.sqrt(plots.sizes.min())], axis=2)


def _additive_bound(model: DesignModel, plots: WholePlots | None) -> DualBound:
    """For main effects, too many to list; for any other model there is no bound.

    A run's regressors are a sum of one part for each factor. So its variance is at most the sum, over the pairs of
    parts, of their largest product. That is exact where the parts are orthogonal. A plot's centre is a multiple of its
    hard factors' parts.
    """
    candidates, space = model.candidates, model.space
    region, response = candidates.region, candidates.model
    assert isinstance(region, DesignRegion)
    assert response is not None
    degrees = response.degrees(region.ranges)
    if degrees is None or max([*degrees.values(), *map(len, response.factors_by_column)]) > 1:
        return no_bound(model)
    base = region.ends[0]
    lines = []
    for j, (low, high) in enumerate(region.ends.T):
        values = np.array([low, high]) if region.is_range[j] else np.arange(high + 1)
        lines.append(np.where(np.arange(len(base)) == j, values[:, None], base))
    rows = space.apply(candidates.at(np.vstack(lines)).regressors)[0, :, 0]
    parts = np.split(rows, np.cumsum([len(line) for line in lines])[:-1])
    mean = rows[0] + sum(part.mean(axis=0) - rows[0] for part in parts)
    parts = [mean[None], *(part - part.mean(axis=0) for part in parts)]
    correlated = plots.variance_ratio * plots.sizes.min() if plots else 0.0
    is_held = [True, *(plots is not None and name in plots.hard for name in region.names)]
    of_held, of_others = np.array([[1], [np.sqrt(correlated)]]) / (1 + correlated), np.array([[1], [0]])
    parts = [part[:, None] * (of_held if held else of_others) for part, held in zip(parts, is_held, strict=True)]
    uniform = np.vstack([*(part.reshape(-1, space.n) / np.sqrt(len(part)) for part in parts), space.prior[0]])
    inverse_root = Information.of(uniform[None]).inverse_root
    factor = inverse_root @ model.criterion.spread(inverse_root)
    images = np.vstack([(part @ factor[0]).reshape(len(part), -1) for part in parts])
    firsts = np.cumsum([0, *map(len, parts[:-1])])
    # Within one part the largest product is a square, by Cauchy and Schwarz.
    largest = np.maximum.reduceat(np.maximum.reduceat(images @ images.T, firsts, axis=0), firsts, axis=1)
    level = largest.sum() + np.sum((space.prior @ factor) ** 2)
    return bound_at(model, factor / np.sqrt(level))
