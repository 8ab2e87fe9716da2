"""From a route's multipliers to the prices that a result reports."""

from dataclasses import replace

import numpy as np
import pandas as pd

from cvxstat.conic.constraints import ConstraintCheck, Constraints, Prices
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import dense
from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import Distance

IDLE_PRICE = 1e-7  # of the objective's slopes: an interior-point solver leaves less on rows that do not bind
AT_BOUND = 1e-9  # the relative distance within which a mass lies on its bound


def prices_of(
    problem: ConstrainedModel, constraints: Constraints, proposal: MassProposal, at: ConstraintCheck
) -> Prices:
    """The prices of the user's constraints, and of a calibration's totals."""
    model = problem.model
    multipliers = _with_bounds_priced(problem, proposal)
    own, stated = np.split(multipliers, [len(model.totals)])
    prices = Prices({name: [] for name in constraints}, auxiliary=at.auxiliary)
    if constraints:
        largest = dense(problem.form.magnitudes.max(axis=1)).ravel()[len(own) :]
        matters = np.abs(stated) * largest > IDLE_PRICE * model.objective.size / model.mass
        prices = constraints.exact_prices(stated, at, matters.astype(float))
    if model.total_labels is None:
        return prices
    shifted = problem.offsets != 0
    own = own - model.grand_total_rows * (multipliers[shifted] @ problem.offsets[shifted])
    return prices.with_imposed(totals=_against_first_levels(own, model.total_labels))


def with_idle(prices: Prices, idle: Constraints, every: Constraints) -> Prices:
    """With a price of 0 for each constraint that the answer meets without being held to it."""
    if not idle:
        return prices
    duals = prices.duals | idle.exact_prices(np.zeros(idle.form.rows), None).duals
    return replace(prices, duals={name: duals[name] for name in every})


def _with_bounds_priced(problem: ConstrainedModel, proposal: MassProposal) -> Floats:
    """A distance's route keeps simple bounds in its box. Each one's price is the slope that the other rows leave."""
    distance, bounds = problem.model.objective, problem.bounds
    if not isinstance(distance, Distance) or not len(bounds.row):
        return proposal.multipliers
    multipliers = proposal.multipliers * problem.is_coupling
    slope = distance.gradient(proposal.x) + (multipliers @ problem.form.matrix)[: len(proposal.x)]
    wanted = -slope[bounds.column] / bounds.coefficient
    is_held = np.isclose(proposal.x[bounds.column], bounds.bound, rtol=AT_BOUND, atol=0)
    entries = np.flatnonzero(is_held & (bounds.is_equality | (wanted > 0)))
    entries = entries[np.unique(bounds.column[entries], return_index=True)[1]]  # one row holds each mass
    entries = entries[np.argsort(-slope[bounds.column[entries]])]  # a row that holds several pays for the keenest
    multipliers[bounds.row[entries]] = wanted[entries]
    return multipliers


def _against_first_levels(prices: Floats, labels: pd.MultiIndex) -> pd.Series:
    """Every factor repeats the grand total, so the first one takes its price, and the others' first levels have 0."""
    columns = labels.get_level_values(0)
    factors = columns[np.asarray(labels.get_level_values(1) != "")].unique()
    for factor in factors[1:]:
        levels = prices[columns == factor]
        shift = next(iter(levels[np.isfinite(levels)]), 0.0)
        prices[columns == factor] -= shift
        prices[columns == factors[0]] += shift
    return pd.Series(prices, labels, name="price")
