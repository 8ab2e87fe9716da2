"""Any convex penalty on the residuals."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.distributions import Penalty
from cvxstat.likelihoods.additive.noise import Additive
from cvxstat.likelihoods.base import ConicLikelihood
from cvxstat.rows.observations import Observations


@record
class PenaltyNoise(Additive, ConicLikelihood):
    """The loss ``penalty(y - η)``, which the routes know only as a conic form."""

    penalty: Penalty

    def conic_form(self, data: Observations) -> ConicForm:
        form = self.penalty.conic_form(len(data), data.weights)
        return form.substitute(-sparse.eye_array(len(data), format="csr"), data.y)

    def conic_value(self, data: Observations, eta: Floats) -> float:
        return self.penalty.total_penalty(data.y - eta, data.weights)

    def least_value(self, data: Observations) -> float:
        return 0.0 if self.penalty.is_nonnegative(len(data)) else -np.inf

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        weights = data.weights if isinstance(data.weights, np.ndarray) else None
        return self.penalty.cvxpy_penalty(data.y - etas[0], weights)
