"""The primal value, a dual bound and the violation of any proposal, from the data alone.

If ``<K, S> + d`` lies below the penalty wherever the constraints hold, then the optimum is at least the minimum of
``<Y + K, S> - log det S + d``, which is ``log det(Y + K) + n + d``.

The objective is self-concordant, so a gap of g keeps ``‖S*^-½ (S - S*) S*^-½‖`` below ``√(2g) + g``, where S* is the
optimum. With m rows, ``√(m / 2)`` times that norm is the distance in standard errors, in the worst direction.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cvxstat.conic.constraints import ConstraintCheck
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.logdet.latent import within_trace_penalty
from cvxstat.logdet.matrices import cholesky, diagonal_unit, inverse, log_det, scaled, trace_of_product
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.problems.run import Certificate

COARSEST_UNIT = 1e-8  # of ``tr(S Y)``: the default `tol` then asks for fourteen digits of it


@record
class PrecisionDual:
    """K as the penalty's `slope` plus the constraints' `normal`, and d as `offset`."""

    slope: Floats
    normal: Floats | float = 0.0
    offset: float = 0.0


@record
class Verdict:
    """A proposal as it was certified. `misfit` is ``tr(S Y) - log det S``."""

    proposal: PrecisionProposal
    covariance: Floats
    certificate: Certificate
    evaluation: ConstraintCheck
    dual: PrecisionDual
    misfit: float


def certify(model: CovarianceModel, proposal: PrecisionProposal) -> Verdict:
    """Judge a proposal. If its precision is not positive definite, a diagonal one takes its place."""
    sparse = proposal.sparse
    proposal = proposal.with_sparse(model.slopes.allowed((sparse + sparse.T) / 2))
    S = proposal.precision
    if (factor := cholesky(S)) is None:
        return certify(model, replace(proposal, precision=model.diagonal_guess(), low_rank_root=None))
    R = inverse(factor)
    proposal, normal, offset = _with_multipliers(model, proposal)
    shifted = model.Y + normal

    bound = -np.inf
    slope = np.zeros_like(S)
    trace = float(np.vdot(S, model.Y))
    divergence = 0.0
    for guess in _slope_guesses(model, proposal, R, shifted):
        W = shifted + guess
        dual_factor = cholesky(W)
        if dual_factor is not None and (value := log_det(dual_factor) + model.n + offset) > bound:
            bound = value
            slope = guess
            product = trace_of_product(S, factor, W, dual_factor)
            divergence = product - log_det(factor) - log_det(dual_factor) - model.n
            trace = product - float(np.vdot(shifted - model.Y + guess, S))
    if bound == -np.inf:
        bound = model.plain_bound
    misfit = trace - log_det(factor)

    evaluation = model.evaluate(S, proposal.stated_auxiliary())
    violations = [model.spectrum.violations(S, R), evaluation.violations]
    certificate = Certificate.of(misfit + _penalty(model, proposal), bound, _gap_unit(model, trace), *violations)
    # The gap is the divergence of S from W⁻¹ plus the slacks' worth, which a violation makes negative.
    certificate = _with_distance(model, certificate, divergence)
    return Verdict(proposal, R, certificate, evaluation, PrecisionDual(slope, normal, offset), misfit)


def _with_distance(model: CovarianceModel, certificate: Certificate, least_gap: float = 0.0) -> Certificate:
    if model.n_obs is None:
        return certificate
    gap = max(abs(certificate.primal_value - certificate.dual_value), least_gap)
    return replace(certificate, distance=float(np.sqrt(model.n_obs / 2) * (np.sqrt(2 * gap) + gap)))


def _penalty(model: CovarianceModel, proposal: PrecisionProposal) -> float:
    value = model.slopes.value(proposal.sparse)
    if model.latent is None or proposal.low_rank_root is None:
        return value
    return value + model.latent * float(np.sum(proposal.low_rank_root**2))


def _gap_unit(model: CovarianceModel, trace: float) -> float:
    """The number of variables, unless a far bound makes ``tr(S Y)`` too large for floating point to resolve that."""
    return max(model.n, COARSEST_UNIT * trace)


def judge_given(model: CovarianceModel, zeros: Mask, given: PrecisionProposal, bound: float) -> Verdict:
    """Judge a matrix from elsewhere against a proved `bound`, without repairing it.

    The model's slopes must be finite, so that a broken zero or sign counts as a violation and not in the objective.
    """
    S = (given.precision + given.precision.T) / 2
    standardised = scaled(given.sparse, 1 / diagonal_unit(given.sparse))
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
    primal = misfit + _penalty(model, given)
    unit = _gap_unit(model, float(np.vdot(S, model.Y)))
    certificate = _with_distance(model, Certificate.of(primal, bound, unit, violations, evaluation.violations))
    return Verdict(given, R, certificate, evaluation, PrecisionDual(np.zeros_like(S)), misfit)


def _with_multipliers(model: CovarianceModel, proposal: PrecisionProposal) -> tuple[PrecisionProposal, Floats, float]:
    """The proposal with repaired multipliers, and the K and d that they prove for the constraints."""
    normal = np.zeros_like(model.Y)
    offset = 0.0
    if proposal.bound_multipliers:
        normal, offset = model.spectrum.minorant(proposal.bound_multipliers)
    if model.form is None or proposal.rows is None:
        return proposal, normal, offset
    stated = proposal.rows.stated
    minorant = stated.minorant(proposal.multipliers)
    assert minorant is not None  # a set always has one
    K = (minorant.multipliers @ stated.row_map @ model.form.A)[: model.form.n].reshape(model.Y.shape)
    return replace(proposal, multipliers=minorant.multipliers), normal + (K + K.T) / 2, offset + minorant.offset


def _slope_guesses(model: CovarianceModel, proposal: PrecisionProposal, R: Floats, shifted: Floats) -> Iterator[Floats]:
    """Near the optimum, a subgradient leaves a gap of second order. Far from it, the nearest slope does better."""
    covariances = [R] if proposal.dual_covariance is None else [R, proposal.dual_covariance]
    if model.latent is not None:  # a slope from R must be shrunk, which leaves a gap of first order
        yield within_trace_penalty(model.slopes.clip(covariances[-1] - shifted), model.latent)
        return
    for W in covariances:
        near = W - shifted
        yield model.slopes.subgradient(proposal.precision, near)
        yield model.slopes.clip(near)
