"""Whether a Cox regression's hazard ratios stay the same over time (Grambsch and Therneau, 1994)."""

import numpy as np
from scipy import stats

from cvxstat.core.types import Floats, Indices
from cvxstat.inference.assumptions.check import REDUNDANT, Check, score_test
from cvxstat.inference.covariances.bread import Bread
from cvxstat.inference.intervals.hypotheses import HypothesisTest
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.observations import Observations

MOST_COLUMNS = 200
EVENTS_PER_COLUMN = 5  # with fewer, the statistic is far from its χ² law

ADVICE = (
    "Each hazard ratio is then an average over the follow-up, and survival curves may be wrong. Put a factor after the "
    "'|' as strata, or split the rows in time with entry= and let an effect differ by period."
)


def proportional_hazards_checks(
    data: Observations, theta: Floats, clusters: tuple[Indices, ...], counts_rows: bool
) -> tuple[Check, ...]:
    """The score test that no coefficient drifts with the rank of the time, unless the events are too few for it."""
    risk = data.likelihood.loss_of(data)
    n_events = risk.totals.sum() if counts_rows else len(risk.events)
    if not 0 < len(theta) <= min(MOST_COLUMNS, n_events / EVENTS_PER_COLUMN):
        return ()
    counts = np.broadcast_to(data.weights if counts_rows else 1.0, len(data))
    times, places = np.unique(data.y[:, 0], return_inverse=True)
    tied = np.bincount(places, counts)
    ranks = ((np.cumsum(tied) - tied / 2) / tied.sum())[np.searchsorted(times, risk.times)]
    columns = risk.within_sets(data.predictor.indices[0].matrix)
    eta = columns @ theta + data.predictor.offset
    plain, drifting = risk.at(eta), risk.at(eta, ranks)
    whitening = Bread.of(Quadratic(matrix=plain.gram(columns)), np.zeros((0, len(theta)))).whitening
    columns = columns @ whitening
    cross = drifting.gram(columns)
    if clusters or (isinstance(data.weights, np.ndarray) and not counts_rows):
        added, own = (sums.shares(columns)[0] / counts[:, None] for sums in (drifting, plain))
        test = score_test(added, own, cross, np.eye(len(cross)), clusters or data.likelihood.units, counts)
    else:
        score = drifting.slopes @ columns - cross @ (plain.slopes @ columns)
        test = _chi_squared(score, risk.at(eta, ranks**2).gram(columns) - cross @ cross)
    return (Check("proportional hazards", test, ADVICE),)


def _chi_squared(score: Floats, variance: Floats) -> HypothesisTest:
    variances, directions = np.linalg.eigh(variance)
    is_seen = variances > REDUNDANT
    count = float(np.count_nonzero(is_seen))
    if not count:
        return HypothesisTest(0.0, 1.0, (0.0, np.inf))
    distance = float(np.sum((score @ directions[:, is_seen]) ** 2 / variances[is_seen]))
    return HypothesisTest(distance / count, float(stats.chi2.sf(distance, count)), (count, np.inf))
