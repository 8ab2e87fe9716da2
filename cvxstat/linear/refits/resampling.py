"""Refits on resampled rows."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.evidence.optimum import gaussian_priors
from cvxstat.inference.evidence.rows import counted_rows
from cvxstat.inference.intervals.bootstrap import Resample
from cvxstat.inference.intervals.region import equalities, has_inequalities
from cvxstat.inference.intervals.resampling import Resampler, attempted
from cvxstat.likelihoods.base import ConicLikelihood
from cvxstat.linear.checking import Estimate
from cvxstat.linear.estimate import estimate
from cvxstat.linear.model import Model
from cvxstat.linear.objectives import Objective, objective_of
from cvxstat.linear.prepared import Prepared, Restrictions
from cvxstat.linear.refits.relaxing import relaxed
from cvxstat.linear.reporting.presentation import Presentation
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Observations


@record
class Refitting:
    """A model with its compiled constraints, to be solved on other rows from the θ `start`."""

    model: Model
    restrictions: Restrictions
    tol: float
    start: Floats | None = None

    def solve(self, objective: Objective) -> Estimate | str:
        """The certified estimate, or why there is none."""
        prepared = Prepared(Model(objective.rows, self.model.priors, self.model.columns), self.restrictions, objective)
        solve = partial(estimate, prepared, Run(tol=self.tol, progress=False), self.start)
        return attempted(solve, lambda found: found.certificate.meets(self.tol))


@record
class Resampling:
    """Fits a resample as `stated`, and as `relaxed` if that differs.

    `centre` is the relaxed fit's ``params`` on the data as given, or None if it has none.
    """

    data: Observations
    resampler: Resampler
    stated: Refitting
    relaxed: Refitting | None
    centre: Floats | None

    @classmethod
    def of(cls, model: Model, found: Estimate, shown: Presentation, tol: float) -> Self:
        model = model.with_terms_of(found.prepared.model)  # repeated rows would ask for too little smoothing
        data = model.observations.in_memory("Rows cannot be resampled")
        if not data.likelihood.is_random:
            raise InputError("Perfect measurements have no noise to resample.")
        require_exchangeable(data, found.theta)
        stated = Refitting(model, found.prepared.restrictions, tol, found.theta)
        form = found.prepared.constraints.form.without_idle_rows()
        believed = gaussian_priors(model.priors)
        loose = None
        centre = found
        if has_inequalities(form) or len(believed) < len(model.priors):
            prepared = relaxed(model, equalities(form), believed)
            loose = Refitting(prepared.model, prepared.restrictions, tol)
            centre = loose.solve(objective_of(data))
            loose = None if isinstance(centre, str) else replace(loose, start=centre.theta)
        clusters = shown.clusters or data.likelihood.units
        data, _ = counted_rows(data, shown.counts_rows and not clusters)
        resampler = Resampler.of(len(data), clusters, shown.sampling, data.weights if shown.counts_rows else None)
        return cls(data, resampler, stated, loose, None if isinstance(centre, str) else _params(centre))

    def __call__(self, rows: Indices, frequencies: Floats | None) -> Resample:
        data = self.data.rows(rows)
        data = data if frequencies is None else replace(data, weights=frequencies)
        objective = objective_of(data)
        found = self.stated.solve(objective)
        params = found if isinstance(found, str) else _params(found)
        if self.relaxed is None:
            return Resample(params, params)
        loose = self.relaxed.solve(objective)
        return Resample(params, loose if isinstance(loose, str) else _params(loose))


def _params(found: Estimate) -> Floats:
    variables = reported_variables(found.prepared, found.theta)
    model = found.prepared.model
    return variables[model.layout.order[: model.n_shown]]


def require_exchangeable(data: Observations, theta: Floats) -> None:
    """Refuse a `Penalty` that tells rows apart by position: what it knows of them would not follow a resample."""
    if not isinstance(data.likelihood, ConicLikelihood):
        return
    shuffled = data.rows(np.random.default_rng(0).permutation(len(data)))
    values = [data.likelihood.conic_value(rows, rows.predictor.eta(theta)) for rows in (data, shuffled)]
    if not np.isclose(*values, rtol=1e-9, atol=0, equal_nan=True):
        raise InputError(
            "The noise's Penalty depends on the order of the rows, so they cannot be resampled. "
            "Pass what differs by row as weights or an offset."
        )
