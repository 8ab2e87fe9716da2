"""Whether a Cox regression's hazard ratios stay the same over time (Grambsch and Therneau, 1994)."""

import numpy as np

from cvxstat.inference.assumptions.check import Check, chi_squared, score_test
from cvxstat.inference.covariances.bread import Bread
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.terms import TermPrior
from cvxstat.rows.observations import Observations

MOST_TESTED_COLUMNS = 200
EVENTS_PER_COLUMN = 10  # with fewer, the statistic is far from its χ² law

ADVICE = (
    "Each hazard ratio is then an average over the follow-up, and survival curves may be wrong. Put a factor after the "
    "'|' as strata, or split the rows in time with entry= and let an effect differ by period."
)


def proportional_hazards_checks(data: Observations, optimum: Optimum) -> tuple[Check, ...]:
    """The score test that no coefficient drifts with the rank of the time, unless the events are too few for it.

    A curve is tested by its straight part, and pooled effects are not tested.
    """
    theta, clusters, counts_rows = optimum.theta, optimum.clusters, optimum.counts_rows
    is_tested = np.ones(len(theta), bool)
    for prior in optimum.priors:
        is_tested[prior.positions] &= not isinstance(prior, TermPrior)
    size = int(np.count_nonzero(is_tested))
    risk = data.likelihood.loss_of(data)
    n_events = risk.totals.sum() if counts_rows else len(risk.events)
    if not 0 < size <= min(MOST_TESTED_COLUMNS, n_events / EVENTS_PER_COLUMN):
        return ()
    counts = np.broadcast_to(data.weights if counts_rows else 1.0, len(data))
    times, places = np.unique(data.y[:, 0], return_inverse=True)
    tied = np.bincount(places, counts)
    ranks = ((np.cumsum(tied) - tied / 2) / tied.sum())[np.searchsorted(times, risk.times)]
    columns = risk.within_sets(data.predictor.indices[0].matrix.columns(is_tested))
    eta = data.eta(theta)
    plain, drifting = risk.at(eta), risk.at(eta, ranks)
    whitening = Bread.of(Quadratic(matrix=plain.gram(columns)), np.zeros((0, size))).whitening
    columns = columns @ whitening
    cross = drifting.gram(columns)
    if clusters or (isinstance(data.weights, np.ndarray) and not counts_rows):
        added, own = (sums.shares(columns)[0] / counts[:, None] for sums in (drifting, plain))
        test = score_test(added, own, cross, np.eye(len(cross)), clusters or data.likelihood.units, counts)
    else:
        score = drifting.slopes @ columns - cross @ (plain.slopes @ columns)
        test = chi_squared(score, risk.at(eta, ranks**2).gram(columns) - cross @ cross)
    return (Check("proportional hazards", test, ADVICE),)
