"""The outer loop: a fit, the strengths that suit it, and any scale that suits it, until they agree.

Each round replaces the loss by its quadratic model at the fit, whose restricted likelihood is exact (Gu, 1992; Breslow
and Clayton, 1993). For pooled terms it adds the change of the Hessian with the fit, as Laplace's approximation has it.
"""

from dataclasses import replace
from typing import Self

import numpy as np
from scipy import linalg

from cvxstat.conic.form import ConicForm
from cvxstat.core.clock import OutOfTime
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.inference.intervals.region import as_constraints, equalities
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.parts.scale import ScaleSearch
from cvxstat.linalg.arrays import dense, without_zeros
from cvxstat.linalg.elimination import eliminate_within_memory
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.linear.candidate import Infeasible, Unbounded
from cvxstat.linear.prepared import Prepared, Restrictions
from cvxstat.linear.routes.table import main_route
from cvxstat.linear.smoothing.reml import Posterior, QuadraticLoss, Search
from cvxstat.linear.smoothing.working import WorkingLoss, free_entries, shrinkage, typical_curvature, with_equalities
from cvxstat.linear.terms.smooth import Smooth
from cvxstat.priors.terms import VANISHED_EDF, TermPrior
from cvxstat.problems.run import Run

MOST_ROUNDS = 60
MOST_STEPS = 30  # of one fit, which may have no minimum without the inequalities
SETTLED, ROUGHLY_SETTLED = 1e-4, 1e-2  # a round's squared move, in standard errors; the second is for a robust loss
AMPLE_EDF = 100.0  # beyond which no more digits of a strength are sought
STRONGEST = 1e8  # times a term's largest curvature, at which it has all but vanished
WEAKEST = 1e-12  # of the same
LEAST_START = 1e-6  # of the largest curvature
# of Pearson's statistic: with less left, a quadratic model has lost the digits of its minimum
LEAST_PEARSON_SHARE = 1e-6
PROBE = 1e-3  # the change of a variance, as a share, over which the Hessian is differenced
FEW_LEVELS = 5000  # in all, which fit in memory however they cross
INDEPENDENT = 1e-9  # a pivot of unit equalities below which one repeats the others


@record
class Chosen:
    """The problem at its chosen strengths; and the `last` one that was fitted, without inequalities, with its θ."""

    prepared: Prepared
    last: Prepared
    theta: Floats


def choose_strengths(prepared: Prepared, pilot: Likelihood | None, start: Floats | None, run: Run) -> Chosen:
    """Choose the open strengths. If the likelihood has a scale to find, the first fit is its `pilot`'s."""
    likelihood = prepared.model.likelihood
    trial = _without_inequalities(prepared if pilot is None else prepared.with_likelihood(pilot))
    _require_memory(trial)
    ladder = _Ladder.of(trial)
    trial = _at(trial, ladder.start)
    theta = _fit(trial, start, run)
    tolerance = ROUGHLY_SETTLED if prepared.model.reporting.is_robust else SETTLED
    damping = _Damping(len(ladder.start))
    dispersion, is_settled = 1.0, False
    for count in range(MOST_ROUNDS):
        if run.expired:
            break
        move = 0.0
        if isinstance(likelihood, ScaleSearch) and pilot is not None:
            trial, ratio = _rescaled(trial, likelihood, theta)
            ladder = ladder.times(ratio)
            theta = _fit(trial, theta, run)
            move = np.log(ratio) ** 2 if count else np.inf

        try:
            found = _Round(trial, theta, ladder, run)
        except (NoEstimateError, np.linalg.LinAlgError, OutOfTime):  # the fit itself will say what is wrong
            break
        if run.expired:
            break
        step = damping.applied(np.log(found.best.strengths / found.first.strengths))
        move += np.minimum(found.edf, AMPLE_EDF) @ step**2 / 2 + found.distance
        dispersion = found.best.dispersion
        is_settled = found.has_converged and bool(move <= tolerance or found.is_exact)
        is_at_boundary = found.has_vanished & (damping.shares == 1)
        trial = _at(trial, np.where(is_at_boundary, ladder.strongest, _strengths(trial) * np.exp(step)))

        # The model's own minimiser is a Newton step, which spares a fit wherever it gains.
        has_gained = trial.has_only(Smooth) and trial.value(found.theta) <= trial.value(theta)
        if has_gained:
            theta = found.theta
        if is_settled or run.expired:
            break
        if not has_gained or pilot is not None:
            theta = _fit(trial, theta, run)
    facts = {"is_open": False, "dispersion": dispersion, "is_settled": is_settled and not run.expired}
    priors = tuple(replace(one, **facts) if _is_open(one) else one for one in trial.model.priors)
    return Chosen(prepared.with_priors(priors), trial, theta)


class _Round:
    """The quadratic model at a fit: its posterior at the `first` strengths and at the `best`, and the best `theta`."""

    def __init__(self, trial: Prepared, theta: Floats, ladder: "_Ladder", run: Run) -> None:
        self._trial = trial
        self._origin = theta
        self._free = free_entries(trial, theta)
        strengths = _strengths(trial)
        self.first = self._posterior(theta, strengths)
        search = Search(ladder.weakest, ladder.strongest, strengths, self._drift())
        self.best, self.has_converged = search.minimum(self.first, run)
        run.step()
        self.theta = self._embedded(self.best.theta)

    @property
    def is_exact(self) -> bool:
        """Whether another round would only repeat this one."""
        trial, squares = self._trial, self.best.loss.squares
        is_quadratic = trial.has_only(Smooth) and trial.smooth.is_quadratic and not trial.model.stated_priors
        has_fixed = len(trial.model.term_priors) > len(self.best.strengths)
        return (
            is_quadratic
            and not has_fixed
            and (not squares or squares + self.best.change >= LEAST_PEARSON_SHARE * squares)
        )

    @property
    def edf(self) -> Floats:
        """Of each term, at whichever end of the move it is larger."""
        return self.first.edf if self.is_exact else np.maximum(self.first.edf, self.best.edf)

    @property
    def has_vanished(self) -> Mask:
        return self.best.edf < VANISHED_EDF

    @property
    def distance(self) -> float:
        """The squared standard errors by which θ fell short of the fit at the first strengths."""
        first = self.first
        step = first.theta - first.loss.theta
        return float(step @ (first.loss.hessian @ step + first.ridge * step)) / first.dispersion

    def _embedded(self, free_part: Floats) -> Floats:
        theta = self._origin.copy()
        theta[self._free] = free_part
        return theta

    def _posterior(self, theta: Floats, strengths: Floats) -> Posterior:
        trial, free = self._trial, self._free
        working = WorkingLoss.of(trial, theta)
        opened = _open_priors(trial)
        others = [prior.hessian(theta) for prior in trial.smooth.priors if not _is_open(prior)]
        penalty = sum(others, Quadratic(diagonal=np.zeros(len(theta))))
        # Beside kinks or equalities the fit is exact, and all else balances the open penalties.
        gradient = trial.smooth.at(theta).gradient if trial.has_only(Smooth) else np.zeros(len(theta))
        gradient = gradient - sum(prior.gradient(theta) for prior in opened)
        form = trial.restrictions.form
        held = np.zeros((0, len(theta))) if form is None else dense(equalities(form).A)
        hessian = (working.information + penalty).restricted(free)
        terms = [np.searchsorted(free, prior.positions.ravel()) for prior in opened]
        n_fixed = len(free) - len(held) - sum(map(len, terms))
        loss = QuadraticLoss(
            theta[free],
            gradient[free],
            with_equalities(hessian, held[:, free]),
            held[:, free],
            terms,
            working.squares,
            max(working.n_rows - n_fixed, 1.0),
            working.dispersions,
        )
        first = Posterior(loss, strengths)
        if not others:
            return first
        n_fixed -= shrinkage(penalty.restricted(free), first.variances, first.solve).sum()
        return Posterior(replace(loss, residual_df=max(working.n_rows - n_fixed, 1.0)), strengths)

    def _drift(self) -> Floats:
        """For each pooled term, the slope of ``log det(H + S) / 2`` that comes of the fit's own change."""
        trial, first = self._trial, self.first
        drift = np.zeros(len(first.strengths))
        if trial.objective.is_quadratic or trial.model.reporting.is_robust:
            return drift
        for j, prior in enumerate(_open_priors(trial)):
            if prior.term.kind == "pooled":
                moved = self._embedded(first.loss.theta + PROBE * first.sensitivities[:, j])
                change = self._posterior(moved, first.strengths).log_determinant - first.log_determinant
                drift[j] = np.nan_to_num(change / (2 * PROBE))
        return drift


@record
class _Ladder:
    """The range of each open strength, and a `start` at which its term has about half of its freedom."""

    weakest: Floats
    start: Floats
    strongest: Floats

    @classmethod
    def of(cls, trial: Prepared) -> Self:
        reference, unit = trial.objective.reference_hessian, typical_curvature(trial)
        largest, start = [], []
        for prior in _open_priors(trial):
            positions = np.sort(prior.positions.ravel())
            curvatures = reference.norms[positions] ** 2
            if prior.term.kind == "smooth":
                curvatures = np.linalg.eigvalsh(dense(reference.restricted(positions).gram))
            largest.append(unit * (curvatures.max() or 1.0))
            middle = max(unit * np.median(curvatures), LEAST_START * largest[-1])
            start.append(middle if np.isnan(prior.strength) else prior.strength)
        weakest, strongest = WEAKEST * np.array(largest), STRONGEST * np.array(largest)
        return cls(weakest, np.clip(start, weakest, strongest), strongest)

    def times(self, factor: float) -> Self:
        return type(self)(factor * self.weakest, factor * self.start, factor * self.strongest)


class _Damping:
    """Where rounds swing to and fro, it takes a smaller share of each move, and so closes in as a bisection would."""

    def __init__(self, count: int) -> None:
        self.shares = np.ones(count)
        self._last = np.zeros(count)

    def applied(self, step: Floats) -> Floats:
        swings = (step * self._last < 0) & (np.abs(step) > np.abs(self._last) / 2)
        self.shares = np.where(swings, self.shares / 2, self.shares)
        self._last = step
        return self.shares * step


def _require_memory(trial: Prepared) -> None:
    """Refuse crossed factors that the search could not hold, before the first fit spends minutes on them."""
    ranks = [prior.term.rank for prior in trial.model.pooled_priors]
    if len(ranks) > 1 and sum(ranks) > FEW_LEVELS:
        reference = trial.objective.reference_hessian
        eliminate_within_memory((reference + Quadratic(diagonal=without_zeros(reference.norms) ** 2)).gram)


def _is_open(prior: object) -> bool:
    return isinstance(prior, TermPrior) and prior.is_open


def _open_priors(trial: Prepared) -> list[TermPrior]:
    return [prior for prior in trial.model.term_priors if prior.is_open]


def _strengths(trial: Prepared) -> Floats:
    return np.array([prior.strength for prior in _open_priors(trial)])


def _at(trial: Prepared, strengths: Floats) -> Prepared:
    values = iter(strengths.tolist())
    return trial.with_priors(
        tuple(replace(one, strength=next(values)) if _is_open(one) else one for one in trial.model.priors)
    )


def _rescaled(trial: Prepared, likelihood: ScaleSearch, theta: Floats) -> tuple[Prepared, float]:
    """The problem at the scale that suits a fit, and the factor by which that has moved the strengths' unit."""
    rescaled = trial.with_likelihood(likelihood.at_scale(likelihood.fitted_scale(trial.objective.fitted(theta))))
    ratio = _curvature_unit(rescaled) / _curvature_unit(trial)
    return _at(rescaled, ratio * _strengths(trial)), ratio


def _curvature_unit(trial: Prepared) -> float:
    """What the strengths are in proportion to, as the likelihood's scale changes."""
    return typical_curvature(trial) * trial.objective.hessians.length_of_constant**2


def _fit(trial: Prepared, start: Floats | None, run: Run) -> Floats:
    """An uncertified fit. Least squares needs none, since its quadratic model is exact anywhere."""
    if trial.has_only(Smooth) and trial.smooth.is_quadratic and not trial.model.reporting.is_robust and start is None:
        return trial.objective.start
    try:
        return main_route(trial).propose(trial, start, run, MOST_STEPS).theta
    except (Infeasible, Unbounded):  # the problem itself then has no answer either, and its own fit proves that
        return trial.objective.start if start is None else start


def _without_inequalities(prepared: Prepared) -> Prepared:
    """Under the equalities that decide unpenalised coefficients. Any others would change the terms' priors."""
    if not prepared.constraints:
        return prepared
    model = prepared.model
    known = equalities(prepared.constraints.form.without_idle_rows())
    if known.rows:
        penalized = np.concatenate([prior.positions.ravel() for prior in _open_priors(prepared)])
        rows = dense(model.layout.restated(known).A) / without_zeros(prepared.objective.reference_hessian.norms)
        rows /= without_zeros(np.linalg.norm(rows, axis=1))[:, None]
        kept = _independent(np.delete(rows, penalized, axis=1))
        known = ConicForm.equalities(known.A[kept], known.b[kept])
    return Prepared(model, Restrictions(as_constraints(known), model), prepared.objective)


def _independent(rows: Floats) -> Indices:
    triangle, order = linalg.qr(rows.T, mode="r", pivoting=True)
    return np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > INDEPENDENT)])
