"""What a linear model supplies to a `Path`: its fits, its folds and their held-out losses."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import generator
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Seed
from cvxstat.inference.estimates import flat_labels
from cvxstat.inference.fit import Fit
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.joint.base import JointLikelihood
from cvxstat.linear.checking import Estimate
from cvxstat.linear.model import Model
from cvxstat.linear.objectives import objective_of
from cvxstat.linear.prepared import Prepared, Restrictions
from cvxstat.linear.refits.continuation import along, in_batches
from cvxstat.linear.refits.resampling import require_exchangeable
from cvxstat.linear.reporting.presentation import Presentation
from cvxstat.linear.result import fit_of
from cvxstat.linear.terms.smooth import Smooth
from cvxstat.problems.folds import Split, read_splits
from cvxstat.problems.path import PathModel
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Observations


def splits_of(cv: Any, rng: Seed, data: Observations, shown: Presentation) -> list[Split]:
    """The folds that the user's `cv` asks for."""
    # Of two ways of clustering, only one can be kept whole. It is the one with fewer, larger clusters.
    coarsest = min(shown.clusters or data.likelihood.units, key=np.max, default=None)
    has_classes = shown.classes is not None or data.likelihood.has_trials
    seed = int(generator(rng).integers(2**63))
    return read_splits(cv, len(data), seed, y=data.y, clusters=coarsest, stratify=has_classes)


@record
class PenalisedRegression(PathModel[Fit]):
    """A linear model at any strength of its priors. `ready` is a prepared copy that the first call of `fits` uses."""

    model: Model
    restrictions: Restrictions
    shown: Presentation
    splits: list[Split]
    tol: float
    time_limit: float | None
    ready: list[Prepared]

    def _new_run(self) -> Run:
        return Run(tol=self.tol, time_limit=self.time_limit, progress=False)

    @property
    def _data(self) -> Observations:
        return self.model.observations.in_memory("Rows cannot be held out")

    def fits(self, strengths: Floats, start: Fit | None) -> Iterator[Fit]:
        prepared = self.ready.pop() if self.ready else Prepared(self.model, self.restrictions)
        layout = self.model.layout
        theta = None
        if start is not None and not layout.is_perspective:
            theta = layout.parameters(layout.from_params(start._inference.params), prepared.objective.start)
        shown = replace(self.shown, believes_priors=False)
        batches = in_batches(prepared, strengths, theta, self._new_run, is_priced=True)
        for found, run in along(prepared, strengths, theta, self._new_run, batches):
            fit = fit_of(found, shown, run)
            run.warn_if_inaccurate(fit)
            yield fit

    @property
    def fold_sizes(self) -> Floats:
        weights = np.broadcast_to(self._data.weights, len(self._data))
        return np.array([weights[split.held_out].sum() for split in self.splits])

    def held_out_losses(self, strengths: Floats, fold: int) -> Iterator[float]:
        data = self._data
        require_exchangeable(data, np.ones(data.layout.size))
        training = data.rows(self.splits[fold].training(len(data)))
        held_out = data.rows(self.splits[fold].held_out)
        prepared = Prepared(replace(self.model, observations=training), self.restrictions)
        share = training.total_weight / data.total_weight  # keeps the penalty for each row the same
        strengths, split = share * strengths, self.splits[fold]
        batch = None
        for batch in in_batches(prepared, strengths, None, self._new_run, is_priced=False):
            losses = _mean_losses(held_out, batch.proofs.theta)
            if len(left := np.flatnonzero(~batch.proofs.is_proved)):
                estimates = along(prepared, batch.strengths[left], None, self._new_run, [batch.only(left)])
                losses[left] = list(self._losses(estimates, prepared, held_out, split))
            yield from losses
        if batch is None:
            yield from self._losses(along(prepared, strengths, None, self._new_run), prepared, held_out, split)

    def _losses(
        self, estimates: Iterator[tuple[Estimate, Run]], training: Prepared, held_out: Observations, split: Split
    ) -> Iterator[float]:
        held_out_loss = self._held_out_loss(training, split)
        for found, _ in estimates:
            with np.errstate(all="ignore"):
                loss = held_out_loss(found.theta) if found.scale is None else _surprise(found, held_out)
            yield loss / held_out.total_weight if found.certificate.meets(self.tol) else np.nan

    def _held_out_loss(self, training: Prepared, split: Split) -> Callable[[Floats], float]:
        """Rows that are not independent count for what they add to the others (Verweij and van Houwelingen, 1993)."""
        data = self._data
        if not isinstance(data.likelihood, JointLikelihood):
            held_out = replace(self.model, observations=data.rows(split.held_out), priors=())
            return Prepared(held_out, self.restrictions).value
        both = data.rows(np.union1d(split.training(len(data)), split.held_out))
        with_them, without = Smooth(objective_of(both), []), Smooth(training.objective, [])
        return lambda theta: with_them.value(theta) - without.value(theta)

    def facts(self, fit: Fit) -> dict[str, object]:
        return {"nonzero": np.count_nonzero(fit.coef), "objective": fit.primal_value}

    def estimates(self, fit: Fit) -> pd.Series:
        first = len(fit.params) - fit.coef.size
        nonzero = first + np.flatnonzero(fit.coef)
        return pd.Series(fit.params[nonzero], flat_labels(fit._index[nonzero]))


def _mean_losses(data: Observations, thetas: Floats) -> Floats:
    """The weighted mean loss of these rows at each θ of a batch."""
    assert isinstance(data.likelihood, SmoothLikelihood)
    with np.errstate(all="ignore"):  # one that is not proved can be anything
        losses = data.likelihood.loss(data.y, data.predictor.indices[0].matrix.times_each(thetas))
        return losses @ np.broadcast_to(data.weights, len(data)) / data.total_weight


def _surprise(found: Estimate, held_out: Observations) -> float:
    """Where each fit has its own scale, only their whole likelihoods can be compared."""
    likelihood = found.prepared.model.likelihood
    fitted = objective_of(held_out.with_likelihood(likelihood)).fitted(found.theta)
    value = found.prepared.model.reporting.log_likelihood(fitted, True)
    return np.nan if value is None else -value
