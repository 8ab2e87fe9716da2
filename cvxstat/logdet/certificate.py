"""The primal value, a dual bound and the violation of any proposal, from the data alone.

If ``<K, S> + d`` lies below the penalty wherever the constraints hold, then the optimum is at least the minimum of
``<Y + K, S> - log det S + d``, which is ``log det(Y + K) + n + d``.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from cvxstat.conic.constraints import Evaluation
from cvxstat.core.types import Floats, Mask
from cvxstat.logdet.matrices import cholesky, diagonal_unit, inverse, log_det, scaled, trace_of_product
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.problems.run import Certificate


@dataclass(frozen=True)
class Verdict:
    """A proposal as it was certified. `slope` is the penalty's share of K, and `misfit` is ``tr(S Y) - log det S``."""

    proposal: PrecisionProposal
    covariance: Floats
    certificate: Certificate
    evaluation: Evaluation
    slope: Floats
    misfit: float

    @property
    def error(self) -> float:
        return self.certificate.error


def certify(model: CovarianceModel, proposal: PrecisionProposal) -> Verdict:
    """Judge a proposal. If its precision is not positive definite, a diagonal one takes its place."""
    S = model.slopes.allowed((proposal.precision + proposal.precision.T) / 2)
    if (factor := cholesky(S)) is None:
        return certify(model, replace(proposal, precision=model.diagonal_guess()))
    R = inverse(factor)
    proposal, shifted, offset = _with_multipliers(model, replace(proposal, precision=S))

    dual = -np.inf
    slope = np.zeros_like(S)
    trace = float(np.vdot(S, model.Y))
    for guess in _slope_guesses(model, proposal, R, shifted):
        W = shifted + guess
        dual_factor = cholesky(W)
        if dual_factor is not None and (bound := log_det(dual_factor) + model.n + offset) > dual:
            dual = bound
            slope = guess
            trace = trace_of_product(S, factor, W, dual_factor) - float(np.vdot(shifted - model.Y + guess, S))
    if dual == -np.inf:
        dual = model.plain_bound
    misfit = trace - log_det(factor)

    evaluation = model.evaluate(S, proposal.stated_auxiliary())
    violations = [model.spectrum.violations(S, R), evaluation.violations]
    certificate = Certificate.of(misfit + model.slopes.value(S), dual, model.n, *violations)
    return Verdict(proposal, R, certificate, evaluation, slope, misfit)


def judge_given(model: CovarianceModel, zeros: Mask, point: Floats, bound: float) -> Verdict:
    """Judge a matrix from elsewhere against a proved `bound`, without repairing it.

    The model's slopes must be finite, so that a broken zero or sign counts as a violation and not in the objective.
    """
    S = (point + point.T) / 2
    standardised = scaled(point, 1 / diagonal_unit(point))
    violations = {
        "symmetric": float(np.abs(standardised - standardised.T).max()),
        "zeros": float(np.abs(standardised[zeros]).max(initial=0)),
    }
    if (factor := cholesky(S)) is None:
        R = np.full_like(S, np.nan)
        misfit = np.inf
        violations["positive definite"] = np.inf
    else:
        R = inverse(factor)
        misfit = float(np.vdot(S, model.Y)) - log_det(factor)
        violations |= model.spectrum.violations(S, R)
    evaluation = model.evaluate(S, None)
    certificate = Certificate.of(misfit + model.slopes.value(S), bound, model.n, violations, evaluation.violations)
    return Verdict(PrecisionProposal(point), R, certificate, evaluation, np.zeros_like(S), misfit)


def _with_multipliers(model: CovarianceModel, proposal: PrecisionProposal) -> tuple[PrecisionProposal, Floats, float]:
    """The proposal with repaired multipliers, and the ``Y + K`` and d that they prove."""
    shifted = model.Y
    offset = 0.0
    if proposal.bound_multipliers:
        K, offset = model.spectrum.minorant(proposal.bound_multipliers)
        shifted = shifted + K
    if model.form is None or proposal.rows is None:
        return proposal, shifted, offset
    stated = proposal.rows.stated
    minorant = stated.minorant(proposal.multipliers)
    assert minorant is not None  # a set always has one
    K = (minorant.multipliers @ stated.row_map @ model.form.A)[: model.form.n].reshape(model.Y.shape)
    return replace(proposal, multipliers=minorant.multipliers), shifted + (K + K.T) / 2, offset + minorant.offset


def _slope_guesses(model: CovarianceModel, proposal: PrecisionProposal, R: Floats, shifted: Floats) -> Iterator[Floats]:
    """Near the optimum, a subgradient leaves a gap of second order. Far from it, the nearest slope does better."""
    for W in [R] if proposal.dual_covariance is None else [R, proposal.dual_covariance]:
        near = W - shifted
        yield model.slopes.subgradient(proposal.precision, near)
        yield model.slopes.clip(near)
