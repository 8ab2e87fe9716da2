"""A design problem as its user stated it, from which the models for a number of runs are made."""

import numpy as np

from cvxstat.conic.constraints import Constraints
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.design.allowed import AllowedWeights
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.model import DesignModel


@record
class DesignStatement:
    """`prior` is a root of the total prior information, and `robust` says how scenarios are pooled."""

    candidates: Candidates
    aim: Aim
    prior: Floats
    constraints: Constraints
    robust: str

    def model(
        self, n_runs: float, cap: float | None = None, regressors: Floats | None = None, prior: Floats | None = None
    ) -> DesignModel:
        """With a `cap` on each weight, and any other `regressors` and `prior`, such as those with block effects."""
        regressors = self.candidates.points.regressors if regressors is None else regressors
        share = (self.prior if prior is None else prior) / np.sqrt(n_runs)
        allowed = AllowedWeights(self.constraints.form, cap)
        return DesignModel.of(self.candidates, regressors, share, self.aim, self.constraints, allowed)
