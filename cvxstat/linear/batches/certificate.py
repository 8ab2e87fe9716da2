"""The certificate of a batch: the bound of `linear/certificate.py`, in the closed form that least squares allows.

The terms that are not smooth lie above planes: kinks and groups above those that touch them at θ, and the
constraints above that of their multipliers λ, which is ``λ (b - A θ)`` too low. The smooth term is a quadratic with a
Hessian of at least H. If all the slopes add up to r, tilting its tangent cancels that, and costs ``r H⁻¹ r / 2``.

Where H is singular, the tilt cancels r only in a basis of columns. The sparse priors absorb what is left in the others,
and may then be too steep by a share ε. So all the planes are shrunk by the factor ``1 + ε``. That lowers those of the
priors by at most 2ε times their penalty, and moves the tangent by ε times the residuals.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import Selection
from cvxstat.linear.batches.problem import Batch
from cvxstat.linear.distance import LEAST_RANK, QUIET_SHARE, TIED
from cvxstat.linear.objectives.sizes import EXACT_FIT
from cvxstat.problems.run import MOST_DISTANCE

PRECISE = 1e-10  # the relative gap and violation beyond which a member is left to the general routes
MOST_SAMPLED = 2000  # residuals, from which the noise's size is judged


class Proofs(NamedTuple):
    """Each member's θ and multipliers, its smooth term's gradient, and what is proved. Joined ones share a proof."""

    theta: Floats
    multipliers: Floats
    gradients: Floats
    values: Floats
    gaps: Floats
    distances: Floats
    is_proved: Mask


def proofs_of(batch: Batch, theta: Floats, multipliers: Floats, tol: float) -> Proofs:
    """Judge a row of `theta` for each member. Nothing about it or the `multipliers` is trusted."""
    shared = batch.shared
    residuals, squares, gradients = batch.smooth_part(theta)
    multipliers = np.where(shared.is_equality, multipliers, np.maximum(multipliers, 0))
    slack = batch.limits - theta @ shared.A.T
    others = gradients + multipliers @ shared.A
    penalties, slopes = _with_sparse_priors(batch, theta, others)

    within = slopes if shared.is_invertible else slopes[:, shared.basis]
    steps = shared.solved(within)
    gaps = np.abs(np.vecdot(within, steps)) / 2
    if not shared.is_invertible:
        steepness = _steepness(batch, theta, slopes - others, slopes, steps)
        gaps = (np.sqrt(gaps) + steepness * np.sqrt(squares)) ** 2 + 2 * steepness * penalties
    gaps += np.abs(np.vecdot(multipliers, slack))
    values = squares + penalties

    precise = min(PRECISE, tol)
    excess = np.where(shared.is_equality, np.abs(slack), -slack)
    is_feasible = (excess <= precise * (np.abs(batch.limits) + np.abs(theta) @ abs(shared.A.T))).all(axis=1)
    rounding = EXACT_FIT**2 * batch.squares(batch.Y)
    is_joined = shared.prepared.groups is not None
    if is_joined:
        values, gaps, rounding = values.sum(keepdims=True), gaps.sum(keepdims=True), rounding.min(keepdims=True)
    gaps = np.minimum(gaps, values)  # 0 is a lower bound too

    distances = np.zeros(len(gaps))
    if len(judged := np.flatnonzero(gaps > rounding)):
        dispersions = _dispersions(batch, residuals, slice(None) if is_joined else judged)
        dispersions = dispersions.min(keepdims=True) if is_joined else dispersions
        dispersions = np.where(dispersions < np.inf, dispersions, 2 * values[judged] / residuals[0].size)
        distances[judged] = np.sqrt(2 * gaps[judged] / dispersions)
    is_proved = is_feasible & (gaps <= precise * values + rounding) & (distances <= MOST_DISTANCE) & (values < np.inf)
    return Proofs(theta, multipliers, gradients, values, gaps, distances, is_proved)


def _with_sparse_priors(batch: Batch, theta: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """Each member's share of their penalty, and the `slopes` after theirs have cancelled what they can."""
    shared, groups = batch.shared, batch.shared.prepared.groups
    penalties = np.zeros(len(theta))
    if (kinks := shared.kinks) is not None:
        penalties += batch.strengths[:, 0] * kinks.values(theta).sum(axis=1)
        penalties[((theta < kinks.floor) | (theta > kinks.ceiling)).any(axis=1)] = np.inf
        least, greatest = kinks.subdifferential(theta)
        slopes = slopes + np.clip(-slopes, batch.strengths * least, batch.strengths * greatest)
    if groups is not None:
        own = np.where(groups.is_zero(theta), groups.nearest_slopes(-slopes), groups.gradient(theta))
        penalties += np.vecdot(own, theta)
        slopes = slopes + own
    return penalties, slopes


def _steepness(batch: Batch, theta: Floats, own: Floats, slopes: Floats, steps: Floats) -> Floats | float:
    """ε, for the `slopes` that are left after tilting by these `steps` in the basis, and the priors' `own`."""
    shared, groups = batch.shared, batch.shared.prepared.groups
    moves = np.zeros(slopes.shape)
    moves[:, shared.basis] = steps
    left = slopes - shared.hessian.times_each(moves)
    if groups is not None:
        rates = groups.strength * groups.rates
        excess = np.where(groups.norms(theta) > 0, groups.norms(left), groups.norms(own - left) - rates)
        return float((excess / rates).max(initial=0.0))
    has_lasso = shared.rates > 0
    return (np.abs(left[:, has_lasso]) / shared.rates[has_lasso]).max(axis=1) / batch.strengths[:, 0]


def _dispersions(batch: Batch, residuals: Floats, members: Selection) -> Floats:
    """As in `distance.py`, from the quietest rows that are not ties. It is infinite where nearly all are."""
    shared, data = batch.shared, batch.shared.prepared.objective.data
    rows = slice(None, None, len(data) // MOST_SAMPLED + 1)
    copies = data.total_weight / len(data) if shared.prepared.model.counts_rows else 1.0
    roots = np.broadcast_to(np.sqrt(shared.weights / copies), len(data))[rows]
    sizes = np.abs(residuals[members, rows]) * roots
    responses = np.abs(batch.Y[members if len(batch.Y) > 1 else slice(None), rows]) * roots
    count = len(roots)
    responses.sort()
    is_tie = sizes <= TIED * responses[:, [count // 2]]
    sizes[is_tie] = np.inf
    sizes.sort()
    rank = min(max(int(QUIET_SHARE * count), LEAST_RANK), (count - 1) // 2)
    share = (rank + 1) / (np.maximum(count - is_tie.sum(axis=1), rank + 1) + 1)
    return (sizes[:, rank] / special.ndtri((1 + share) / 2)) ** 2
