"""The route for hidden variables: proximal gradient steps on S, with the best L for each S in closed form.

Given ``S = C Cᵀ``, the best L is that of factor analysis. For each eigenvalue a > 1 of ``Cᵀ (Y - t I) C``, with the
vector v, it holds ``(1 - 1 / a) C v vᵀ Cᵀ``, and lowers the objective by ``a - 1 - log a``. What remains is smooth and
convex in S, and has lost the stiff directions of the factors. The steps are those of Wright, Nowak and Figueiredo
(2009): of Barzilai and Borwein's length, and not monotone.
"""

from collections import deque
from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy import linalg

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.linalg.descent import RESOLVED, backtrack, falls_enough
from cvxstat.linalg.wrappers import lapack
from cvxstat.logdet.matrices import cholesky, diagonal_unit, inverse, log_det, scaled
from cvxstat.logdet.model import CovarianceModel, PrecisionProposal
from cvxstat.problems.run import Run

REMEMBERED = 8  # values, of which a step must better the worst
STEPS_PER_STAGE = 30  # steps
STAGE_FALL = 4  # of the estimated gap: with less in a stage, S is too ill-conditioned for gradient steps
PROFILE_MARGIN = 1e-2  # the share of tol that the gap aims for, since entries are only as good as its square root
FIRST_GAP = 10  # times the target: the estimated gap at which proposals begin
GAP_FALL = 10  # of the estimated gap, from one proposal to the next
ALIGNED = 0.5  # the least ratio of the short stride to the long one at which the long one is taken
SHORT_STRIDES = 3  # of which the least is taken otherwise (Frassoldati, Zanni and Zanghirati, 2008)
SLOPE_CORRECTIONS = 3


@record
class _Profiled:
    """A sparse part S with its Cholesky `factor`, the eigenpairs above 1, and the objective's `value` at the best L."""

    S: Floats
    factor: Floats
    eigenvalues: Floats
    eigenvectors: Floats
    value: float

    @cached_property
    def sparse_inverse(self) -> Floats:
        return inverse(self.factor)

    @cached_property
    def covariance(self) -> Floats:
        """The inverse of S - L."""
        axes = linalg.solve_triangular(self.factor, self.eigenvectors, lower=True, trans="T", check_finite=False)
        loadings = axes * np.sqrt(self.eigenvalues - 1)
        return self.sparse_inverse + loadings @ loadings.T

    @property
    def root(self) -> Floats:
        return self.factor @ self.eigenvectors * np.sqrt(1 - 1 / self.eigenvalues)


class _Profile:
    """The problem in standardised variables."""

    def __init__(self, model: CovarianceModel) -> None:
        assert model.latent is not None
        self.unit = diagonal_unit(model.diagonal_guess())
        self.Y = scaled(model.Y, self.unit)
        self.slopes = model.slopes.scaled(self.unit)
        self._trace_weights = model.latent * self.unit**2
        self._reduced = self.Y - np.diag(self._trace_weights)

    def at(self, S: Floats) -> _Profiled | None:
        """None if S is not positive definite."""
        if (factor := cholesky(S)) is None:
            return None
        congruent = lapack.dsygst(self._reduced.T, factor, itype=2, lower=True)[0]
        a, vectors = linalg.eigh(congruent, subset_by_value=(1, np.inf), overwrite_a=True, check_finite=False)
        value = np.vdot(S, self.Y) - log_det(factor) - np.sum(a - 1 - np.log(a)) + self.slopes.value(S)
        return _Profiled(S, factor, a, vectors, float(value))

    def step(self, point: _Profiled, metric: Floats, stride: float, ceiling: float) -> _Profiled | None:
        """The longest of the proximal steps 1, 1/2, 1/4, ... times `stride` that ends far enough below `ceiling`."""
        gradient = self.Y - point.covariance

        def attempt(length: float) -> _Profiled | None:
            curvature = metric / (length * stride)
            slope = point.S * curvature - gradient
            trial = self.at((slope - self.slopes.clip(slope)) / curvature)
            if trial is None:
                return None
            move = trial.S - point.S
            fall = ceiling - trial.value + RESOLVED * len(move)
            return trial if falls_enough(fall, 1.0, float(np.vdot(move, move * curvature))) else None

        return backtrack(attempt)

    def estimated_gap(self, point: _Profiled, metric: Floats) -> float:
        """The gap's leading term, from the least subgradient."""
        near = point.covariance - self.Y
        residual = near - self.slopes.subgradient(point.S, near)
        return float(np.vdot(residual, residual / metric)) / 2

    def proposal(self, point: _Profiled) -> PrecisionProposal:
        root = point.root * self.unit[:, None]
        W = scaled(self.Y + self._slope(point), 1 / self.unit)
        return PrecisionProposal(scaled(point.S, self.unit) - root @ root.T, W, low_rank_root=root)

    def _slope(self, point: _Profiled) -> Floats:
        """A subgradient K for which ``K + t I`` vanishes on the range of L, so that the gap is of second order."""
        K = self.slopes.subgradient(point.S, point.covariance - self.Y)
        axes = np.linalg.qr(point.root).Q
        is_free = (self.slopes.low < K) & (self.slopes.high > K)
        for _ in range(SLOPE_CORRECTIONS):
            excess = axes.T @ (K @ axes + self._trace_weights[:, None] * axes)
            change = axes @ excess @ axes.T * is_free
            if not (size := np.vdot(change, change)):
                break
            K = K - np.vdot(excess, excess) / size * change
        return (K + K.T) / 2


def profiled_descent(model: CovarianceModel, warm: Floats | None, run: Run) -> Iterator[PrecisionProposal]:
    """Ever better proposals, until the steps become slow. `warm` is a sparse part to start from."""
    profile = _Profile(model)
    point = None if warm is None else profile.at(scaled(model.slopes.allowed(warm), 1 / profile.unit))
    point = point or profile.at(np.eye(model.n))
    assert point is not None
    values = deque([point.value], REMEMBERED)
    due = FIRST_GAP * min(model.gap_target(run.tol), PROFILE_MARGIN * run.tol) * model.n
    stride = 1.0
    short_strides: deque[float] = deque(maxlen=SHORT_STRIDES)
    least = before = np.inf
    for step in count():
        variances = point.sparse_inverse.diagonal()
        metric = np.outer(variances, variances)
        gap = profile.estimated_gap(point, metric)
        least = min(least, gap)
        if gap <= due or run.expired:
            yield profile.proposal(point)
            due = gap / GAP_FALL
        is_slow = step % STEPS_PER_STAGE == 0 and least > before / STAGE_FALL
        before = least if step % STEPS_PER_STAGE == 0 else before
        if is_slow or (following := profile.step(point, metric, stride, max(values))) is None:
            yield profile.proposal(point)
            return
        move = following.S - point.S
        change = point.covariance - following.covariance
        if (bend := float(np.vdot(move, change))) > 0:
            long = float(np.vdot(move, move * metric)) / bend
            short_strides.append(bend / float(np.vdot(change, change / metric)))
            stride = min(short_strides) if short_strides[-1] < ALIGNED * long else long
        point = following
        values.append(point.value)
        run.step(gap / model.n)
