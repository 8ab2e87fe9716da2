"""The bias that absorbed effects give to the coefficients of a binomial model: the incidental parameter problem.

Each effect rests on a few rows, and its noise pushes the coefficients away from 0, by a share that falls with the rows
of a level but not with the number of levels. This is the first-order bias of Fernández-Val and Weidner (2016),
"Individual and time effects in nonlinear panel models with large N, T". Under the identity or the log link it is 0.
"""

from dataclasses import replace

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.inference.covariances.bread import Bread
from cvxstat.inference.evidence.base import Evidence
from cvxstat.likelihoods.binomial import Binomial
from cvxstat.likelihoods.links import LINKS
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.observations import Observations

NEGLIGIBLE_BIAS = 0.2  # standard errors, in every direction
HALF_STEP = 1e-4  # in η, of a central difference

CORRECTED = (
    "Absorbed effects bias these estimates away from 0. So intervals and tests are centred on estimates without that "
    "bias, and are stretched to hold these."
)


def without_incidental_bias(
    evidence: Evidence, data: Observations, theta: Floats, order: Indices, equalities: Floats
) -> Evidence:
    """The evidence at θ, centred on the estimate less its bias. `equalities` are rows in θ."""
    family, effects = data.likelihood, data.effects
    if effects is None or not isinstance(family, Binomial) or not len(theta):
        return evidence
    eta = data.eta(theta)
    weights = data.weights * family.information(eta)
    leverages = sum(weights * factor.times(_inverses(factor.square_sums(weights))) for factor in effects.factors.codes)
    log_density = LINKS[family.link].log_density
    bends = (log_density(eta + HALF_STEP) - log_density(eta - HALF_STEP)) / (2 * HALF_STEP)  # μ″ / μ′
    within, _ = effects.projected(data.predictor, weights)
    information = Quadratic(matrix=within.gram(weights))
    if evidence.prior is not None:
        prior = evidence.prior[1]
        information += Quadratic(matrix=prior) if isinstance(prior, np.ndarray) else prior
    dispersion = _dispersion(evidence, data)
    step = Bread.of(information, equalities).step(within.gradient(-dispersion * leverages * bends / 2))
    if not information.form(step) > NEGLIGIBLE_BIAS**2 * dispersion:
        return evidence
    centre = data.layout.variables(theta + step)[order]
    return replace(evidence, params=centre, holds_estimate=not evidence.is_shrunk, notes=(CORRECTED,))


def _dispersion(evidence: Evidence, data: Observations) -> float:
    """The variance of the rows' scores over their information, which zeros and ones cannot show in short levels."""
    if evidence.errors == "model":
        return 1.0
    if not (data.y * (1 - data.y)).any():
        return data.total_weight / evidence.sample_size
    return evidence.pearson() / max(evidence.sample_size - evidence.absorbed, 1)


def _inverses(totals: Floats) -> Floats:
    return np.divide(1, totals, out=np.zeros(len(totals)), where=totals > 0)
