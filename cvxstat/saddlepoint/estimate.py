"""The end of the route of approximate maximum likelihood, and what the inference layer needs of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cvxstat.conic.constraints import ConstraintCheck
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.arrays import Explicit
from cvxstat.saddlepoint.density.terms import row_variances
from cvxstat.saddlepoint.model import ErrorModel
from cvxstat.saddlepoint.refittable import CountedEvidence
from cvxstat.saddlepoint.routes.constrained import FeasibleSet
from cvxstat.saddlepoint.routes.likelihood import LikelihoodDerivatives
from cvxstat.saddlepoint.routes.newton import AMLIterate
from cvxstat.saddlepoint.routes.objective import AMLObjective, DensityMethod, method_for
from cvxstat.saddlepoint.systematic import systematic_errors

UNCORRECTED = "The saddle-point density is not corrected, and the intervals leave out its bias, which many rows show."


@dataclass(frozen=True)
class AMLEstimate:
    """The `best` point of an objective within the `feasible` set."""

    errors: ErrorModel
    objective: AMLObjective
    feasible: FeasibleSet
    best: AMLIterate

    @cached_property
    def theta(self) -> Floats:
        return self.feasible.parameters(self.best.at)

    @property
    def params(self) -> Floats:
        return self.theta[: self.objective.effects.first]

    @cached_property
    def evaluation(self) -> ConstraintCheck:
        return self.feasible.evaluate(self.theta)

    @property
    def error(self) -> float:
        return max(self.best.error, self.evaluation.violation)

    def _systematic_errors(self) -> Iterator[Explicit]:
        """The errors of the calibrated means, as columns of moves of y."""
        basis = self.objective.basis
        theta = self.theta
        effects = self.objective.effects
        residuals = basis.residuals_at(self.best.at.x)
        for _, _, variable in self.errors.calibrated():
            residuals = residuals + variable.slopes(theta) * effects.correction(variable, theta)
        for term in self.objective.likelihood.terms:
            if term.is_skewed:
                residuals = residuals - (theta[term.columns] * term.size) @ term.means()
        variances = np.broadcast_to(row_variances(self.objective.likelihood.terms, theta), len(residuals))
        return systematic_errors(self.errors, theta, residuals, variances)

    def evidence(self) -> CountedEvidence:
        """In coordinates from which the effects of calibration are profiled out."""
        if self.best.on_edge:
            raise NoEstimateError("the estimate lies on the edge of what the bounded errors allow.")
        errors = self.errors
        objective = self.objective
        basis = objective.basis
        expansion = self.best.expansion
        assert isinstance(expansion, LikelihoodDerivatives)
        directions = self._profiled_directions()
        A, b = objective.penalty_in_z()
        misses = A @ self.best.at.x - b
        A = A @ directions
        n_prior = len(A) - len(objective.effects)
        # Sampling weights say nothing by their size, unless a prior is weighed against them.
        total = basis.total_weight if n_prior else errors.n_counted
        weights = total * basis.shares
        scores = objective.likelihood.row_gradients(self.best.at.x, expansion) @ directions
        scores += misses[n_prior:] @ A[n_prior:]
        scores *= weights[:, None]
        hessian = total * directions.T @ expansion.hessian @ directions
        prior_hessian = total * A[:n_prior].T @ A[:n_prior]
        design = basis.Q.T @ directions[: len(basis.Q)]
        jacobian = basis.T[: len(self.params)] @ directions
        bias = None
        if errors.calibrations:
            sensitivity = design * (weights * expansion.curvatures)[:, None]
            moves = np.vstack([moves.T @ sensitivity for moves in self._systematic_errors()])
            shifts = linalg.pinv(hessian) @ moves.T
            bias = shifts @ shifts.T
        # The columns by which each coefficient moves the rows' means, once the effects have followed.
        columns = np.linalg.solve((basis.T[self._kept_parameters()] @ directions).T, design.T)[: len(self.params)]
        variances = row_variances(objective.likelihood.terms, self.theta)
        is_stated = not objective.estimates_scale and objective.method is not DensityMethod.CALIBRATION
        is_uncorrected = (
            objective.method is DensityMethod.SADDLE_POINT and method_for(errors, "corrected") != objective.method
        )
        return CountedEvidence(
            hessian=hessian - prior_hessian,
            row_scores=scores,
            design=(columns * np.sqrt(weights / variances)).T,
            jacobian=jacobian,
            bias=bias,
            prior=(total * misses[:n_prior] @ A[:n_prior], prior_hessian) if n_prior else None,
            errors="model" if is_stated and errors.data.weights is errors.counts else None,
            notes=(UNCORRECTED,) if is_uncorrected else (),
        )

    def _kept_parameters(self) -> Indices:
        """The places in θ of those that vary, but for the effects."""
        return np.delete(np.arange(self.objective.basis.T.shape[1]), self.objective.effects.places)

    def _profiled_directions(self) -> Floats:
        """Moves of z that change the other parameters, while the effects follow so as to stay at their optimum."""
        basis = self.objective.basis
        effects = self.objective.effects
        size = basis.T.shape[1]
        if not len(effects):
            return np.eye(size)
        frame = np.linalg.qr(np.linalg.solve(basis.T[:size], np.eye(size)[:, effects.places]), "complete").Q
        own, others = np.split(frame, [len(effects)], axis=1)
        hessian = self.best.expansion.hessian
        return others - own @ np.linalg.solve(own.T @ hessian @ own, own.T @ hessian @ others)
