"""A fold's whole path under least squares, as a batch in which each strength has its own copy of the response."""

import numpy as np

from cvxstat.conic.constraints import Constraints
from cvxstat.core.types import Floats
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.linear.model import Model
from cvxstat.linear.responses.least_squares import SharedLeastSquares
from cvxstat.linear.responses.model import Responses
from cvxstat.rows.observations import Observations

MOST_PARAMETERS = 30  # with more, pivots from a cold start cost more than fits that start from each other
MOST_ROWS = 100_000  # with more, a fit's time is its pass over the rows, which a batch does not save
WIDEST_GRID = 1e10  # the ratio of strengths over which one factor of the Hessian keeps enough digits
BATCH_ENTRIES = 400_000  # rows times strengths


def path_in_batches(model: Model, constraints: Constraints, strengths: Floats, tol: float) -> Floats | None:
    """θ for each strength, if this route applies and proves them all."""
    data = model.observations.in_memory("Rows cannot be held out")
    is_small = data.layout.size <= MOST_PARAMETERS and len(data) <= MOST_ROWS
    is_plain = data.effects is None and not np.any(data.predictor.offset) and not model.term_priors
    if not is_small or not is_plain or not strengths.max() < WIDEST_GRID * strengths.min():
        return None
    form = constraints.form.without_idle_rows()
    if not form.is_polyhedral or form.n_auxiliary:
        return None
    count, least = len(strengths), float(strengths.min())
    Y, levels = np.broadcast_to(data.y, (count, *data.y.shape)), np.full(count, data.layout.level)
    shared = SharedLeastSquares.of(Responses(model.with_strength(least), Y, levels, range(count), (), False), form)
    if shared is None:
        return None
    thetas = []
    length = BATCH_ENTRIES // len(data)
    for first in range(0, count, length):
        chosen = slice(first, first + length)
        if (own := shared.along(strengths[chosen] / least)) is None:
            return None
        with np.errstate(all="ignore"):
            _, batch = own.solve(chosen, form.b, tol)
        if not batch.is_proved.all():
            return None
        thetas.append(batch.theta)
    return np.vstack(thetas)


def mean_losses(data: Observations, thetas: Floats) -> Floats:
    """The weighted mean loss of these rows at each θ of a batch."""
    assert isinstance(data.likelihood, SmoothLikelihood)
    losses = data.likelihood.loss(data.y, data.predictor.indices[0].matrix.times(thetas.T).T)
    return losses @ np.broadcast_to(data.weights, len(data)) / data.total_weight
