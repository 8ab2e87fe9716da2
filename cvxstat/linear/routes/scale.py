"""A scale that moves the estimate, such as Huber's or the negative binomial's: the fixed point of fitting each."""

from functools import lru_cache

import numpy as np
from scipy import optimize

from cvxstat.core.types import Floats
from cvxstat.likelihoods.parts.scale import ScaleSearch
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.table import main_route
from cvxstat.problems.run import Run

SETTLED_SCALE = 1e-11  # in the logarithm of the scale
VANISHED_SCALE = 1e-10  # of the scale at the start: a smaller one cannot be told from the residuals' rounding error
FIRST_STRIDE, LONGEST_STRIDE = np.log(1.5), np.log(10)


def consistent_scale(prepared: Prepared, pilot: Prepared, theta: Floats, run: Run) -> tuple[Prepared, float, Floats]:
    """From the `pilot`'s fit θ, the first scale to which refitting leads that its own fit reproduces.

    It comes after the problem at that scale, and before that problem's fit.
    """
    likelihood = prepared.model.likelihood
    assert isinstance(likelihood, ScaleSearch)
    known: dict[float, float] = {}

    @lru_cache(maxsize=1)  # the last trial is usually the answer, and holds its Hessian
    def at(scale: float) -> Prepared:
        return prepared.with_likelihood(likelihood.at_scale(scale))

    def surplus(log_scale: float) -> float:
        """How much larger than a scale is the one that suits its fit, as a share."""
        nonlocal theta
        if log_scale not in known:
            trial = at(float(np.exp(log_scale)))
            theta = main_route(trial).propose(trial, theta, run).theta  # only the last fit is certified
            known[log_scale] = likelihood.fitted_scale(trial.objective.fitted(theta)) / np.exp(log_scale) - 1
        return 0.0 if abs(known[log_scale]) <= SETTLED_SCALE or run.expired else known[log_scale]

    first = likelihood.fitted_scale(pilot.objective.fitted(theta))
    reference = likelihood.fitted_scale(pilot.objective.fitted(pilot.objective.start)) or first
    if first <= VANISHED_SCALE * reference:
        return at(0.0), 0.0, theta
    floor = np.log(VANISHED_SCALE * reference)
    here = np.log(first)
    stride = FIRST_STRIDE
    while surplus(here):
        rising = surplus(here) > 0
        if here == floor and not rising:
            return at(0.0), 0.0, theta
        # A plain refit is enough to pass a fixed point that attracts quickly. The stride serves where it creeps.
        plain = np.log1p(max(surplus(here), -0.999))
        there = max(here + plain + (min(stride, abs(plain)) if len(known) == 1 else stride) * np.sign(plain), floor)
        if surplus(there) * surplus(here) < 0:
            here = optimize.brentq(surplus, here, there, xtol=SETTLED_SCALE)
            break
        here = there
        stride = min(1.5 * stride, LONGEST_STRIDE)
    scale = float(np.exp(here))
    return at(scale), scale, theta
