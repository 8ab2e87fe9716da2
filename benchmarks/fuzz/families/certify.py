"""Points near the optimum of an extreme model, which `certify` may accept only if they are near in standard errors."""

from typing import Any

import numpy as np

from benchmarks.fuzz import extremes
from benchmarks.fuzz.matrices import log_uniform
from benchmarks.sweep.judge import Fits, Fitting


def make(rng: np.random.Generator) -> Fitting:
    """A case. One parameter of the default fit is moved by a share of itself, or set to 0."""
    while (model := extremes.extreme(rng)).absorbed:
        pass
    position = int(rng.integers(model.X.shape[1] + 1))
    share = -1.0 if rng.random() < 0.2 else float(rng.choice([-1, 1]) * log_uniform(rng, 1e-7, 1))

    def certify(problem: Any) -> Fits:
        point = np.array(problem.solve(progress=False).params)
        point[position] *= 1 + share
        return [(0.0, problem.certify(point))]

    return Fitting(model, certify, f"parameter {position} moved by {share:.2g} of itself: ", must_succeed=False)
