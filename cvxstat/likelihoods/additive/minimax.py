"""The minimax (Chebyshev) fit: uniform noise with no prior."""

from dataclasses import replace

import cvxpy as cp
import numpy as np

from cvxstat.core.errors import InfeasibleError
from cvxstat.core.types import Floats
from cvxstat.likelihoods.additive.noise import KinkedNoise, Noise
from cvxstat.likelihoods.parts.existence import Existence
from cvxstat.linalg.matrix import Dense
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations, Rows
from cvxstat.rows.predictor import Index, Predictor

SURE_EXCESS = 1e-9  # of the half width: the rounding error of a bound on the largest residual


class BoundedNoise(KinkedNoise):
    """Uniform noise under a prior. It only restricts θ, and leaves the choice to the prior."""

    def loosened(self, data: Rows) -> Observations:
        return with_peak(data)


def with_peak(rows: Rows) -> Observations:
    """The minimax fit to the rows of uniform noise."""
    data = rows.in_memory("A minimax fit cannot be found")
    assert isinstance(data.likelihood, Noise)
    old = data.layout
    layout = Layout.single(old.centre[: len(old.coefficients)], old.n_intercepts > 0, old.level, n_extra=1)
    layout = replace(layout, n_auxiliary=1)
    peak = Index(Dense(np.ones((len(data), 1))), np.array([old.size]))
    predictor = Predictor((*data.predictor.indices, peak), layout.size)
    return replace(data, likelihood=Minimax(data.likelihood.law), predictor=predictor, layout=layout)


class Minimax(Noise, Existence):
    """Minimise t subject to ``abs(y - η) <= t``, where t is the last entry of θ and a second index.

    A row with a narrower half width than the widest counts for more, in proportion.
    """

    def require_within(self, primal_value: float, dual_value: float, is_constrained: bool) -> None:
        widths = self.law.scale
        if widths is not None and dual_value > widths.max() * (1 + SURE_EXCESS):
            held = " under the constraints" if is_constrained else ""
            which = "largest " if widths.size > 1 else ""
            raise InfeasibleError(
                f"No fit{held} keeps every residual within the noise's {which}half_width of {widths.max():.10g}. "
                f"The least that fits is {primal_value:.10g}."
            )

    def residuals(self, data: Observations, eta: Floats) -> Floats:
        return data.y - eta[0]

    def _scaled_residuals(self, data: Observations, fitted: Floats) -> Floats:
        return self.z(data.y, fitted) * self.law.unit.max()

    def hinges(self, data: Observations) -> Hinges:
        shift = self._scaled_residuals(data, np.zeros(len(data)))
        gain = np.broadcast_to(self.gain * self.law.unit.max(), len(data))
        ones = np.ones(len(data))
        bounds = [Hinges.of(data.predictor, None, np.array([sign * gain, ones]), sign * shift) for sign in (1, -1)]
        cost = Hinges.of(data.predictor, np.zeros(1, int), np.array([[0.0], [1.0]]), up=1.0)
        return Hinges.joined([*bounds, cost])

    def profiled(self, data: Observations, theta: Floats) -> Floats:
        peak = np.abs(self._scaled_residuals(data, data.predictor.eta(theta)[0])).max()
        return np.append(theta[:-1], peak)

    def to_cvxpy(self, data: Observations, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        fitted, peak = etas[0], etas[1][0]
        z = self.law.standardized_expression(data.y - fitted) * self.law.unit.max()
        within = [] if self.law.scale is None else [peak <= self.law.scale.max()]
        return peak, [z <= peak, -z <= peak, *within]
