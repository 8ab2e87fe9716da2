"""A model, as cvxstat is told it and as the judge sees it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import cvxstat as cs
from benchmarks.arrays import Floats, Mask
from benchmarks.sweep import existence
from benchmarks.sweep.datasets import Column
from benchmarks.sweep.existence import Estimate
from benchmarks.sweep.likelihoods import Rows
from benchmarks.sweep.losses import LINKS
from benchmarks.sweep.responses import Response
from benchmarks.sweep.smooth import Distance, Penalties
from benchmarks.sweep.terms import SHAPES, Term, dummies

PRIORS = {"lasso": cs.Laplace, "ridge": cs.Gaussian}


@dataclass(frozen=True)
class Model:
    """A response, terms and options. `shapes` and `absorbed` are by variable, and a `prior` has scale 1."""

    source: str
    response: Response
    terms: list[Term]
    shapes: dict[str, str] = field(default_factory=dict)
    absorbed: dict[str, Column] = field(default_factory=dict)
    weights: Floats | None = None
    offset: Floats | None = None
    prior: str | None = None

    def __str__(self) -> str:
        shapes = [f"{shape} in {name}" for name, shape in self.shapes.items()]
        options = [f"{self.prior} path" if name == "prior" else name for name in self.options]
        parts = [f"{self.response.name}: {self.formula}", f"{len(self.response.y)} rows", *shapes, *options]
        return f"{', '.join(parts)}; {self.source}"

    @property
    def formula(self) -> str:
        left = "y" if self.response.y.ndim == 1 else "low + high"
        bar = f" | {' + '.join(self.absorbed)}" if self.absorbed else ""
        return f"{left} ~ {' + '.join(term.text for term in self.terms)}{bar}"

    @property
    def frame(self) -> pd.DataFrame:
        y = self.response.y
        columns = {"y": y} if y.ndim == 1 else {"low": y[:, 0], "high": y[:, 1]}
        columns |= {name: values for term in self.terms for name, values in term.variables.items()}
        columns |= {name: column.codes for name, column in self.absorbed.items()}
        columns |= {"weights": self.weights, "offset": self.offset}
        return pd.DataFrame({name: values for name, values in columns.items() if values is not None})

    @property
    def options(self) -> dict[str, Any]:
        named = {name: name for name in ("weights", "offset") if getattr(self, name) is not None}
        return named | ({"prior": PRIORS[self.prior](scale=1)} if self.prior else {})

    def problem(self, data: Any = None, **options: Any) -> cs.Problem:
        """The problem, on the model's own frame or on other `data` with its columns."""
        if self.absorbed and self.response.name in LINKS:
            options["errors"] = "model"  # which accepts the bias of few rows a level, where the default refuses
        stated = self.response.factory(self.formula, self.frame if data is None else data, **self.options | options)
        return stated.subject_to({name: getattr(cs, shape)(name) for name, shape in self.shapes.items()})

    @property
    def X(self) -> Floats:
        return np.column_stack([term.columns for term in self.terms])

    @property
    def base(self) -> Floats:
        """A column of ones, or the indicators of the absorbed levels."""
        return np.column_stack([dummies(column) for column in self.absorbed.values()] or [np.ones(len(self.X))])


class Reference:
    """What NumPy and HiGHS make of a model, on the rows that bear on its coefficients."""

    def __init__(self, model: Model) -> None:
        self.model, self.likelihood = model, model.response.likelihood
        base, y = model.base, model.response.y
        self.is_separated = np.zeros(len(y), bool)
        self.is_kept = ~self.is_separated
        if model.absorbed:
            self.is_separated = existence.separated_rows(base, self.likelihood.signs(y))
            self.is_kept = _without_singletons(base, ~self.is_separated)
        self.is_level_kept = base[self.is_kept].any(axis=0)
        weights = np.ones(len(y)) if model.weights is None else model.weights
        offset = np.zeros(len(y)) if model.offset is None else model.offset
        parts = base[:, self.is_level_kept], model.X, y, weights, offset
        self.rows = Rows(*(part[self.is_kept] for part in parts), is_penalised=model.prior is not None)

    def rank(self) -> Estimate:
        """Whether the columns are independent."""
        return existence.rank_of(self.rows.X, self.rows.base)

    def estimate(self) -> Estimate:
        """Whether an estimate exists. One does under a prior, which covers every coefficient."""
        if self.model.prior:
            return Estimate.EXISTS
        if (rank := self.rank()) is not Estimate.EXISTS:
            return rank
        recession = self.likelihood.recession(self.rows)
        return existence.separation_of(recession, self._cone()) if recession else Estimate.EXISTS

    def distance(self, fit: Any, strength: float = 0.0) -> Distance:
        """How far a fit is from the optimum, at a strength of the prior."""
        theta = self.likelihood.point(self.rows, fit, self._base_of(fit))
        if not np.isfinite(theta).all():
            return Distance(np.inf)
        rates = np.zeros(len(theta))
        rates[self.likelihood.positions(self.rows)] = strength
        lasso, ridge = (rates * (self.model.prior == name) for name in ("lasso", "ridge"))
        return self.likelihood.objective(self.rows, fit).distance(theta, Penalties(lasso, ridge, self._cone()))

    def _base_of(self, fit: Any) -> Floats:
        if not self.model.absorbed:
            return np.atleast_1d(fit.intercept)
        effects = [fit.effects[name].reindex(range(column.levels)) for name, column in self.model.absorbed.items()]
        return np.concatenate(effects)[self.is_level_kept]

    def _cone(self) -> Floats:
        """The inequalities on θ: the likelihood's own, and each shape's for each linear predictor."""
        cone = [self.likelihood.domain(self.rows)]
        identity = np.eye(cone[0].shape[1])
        edges = np.cumsum([term.columns.shape[1] for term in self.model.terms])[:-1]
        for positions in self.likelihood.positions(self.rows):
            for term, own in zip(self.model.terms, np.split(positions, edges), strict=True):
                for name in term.variables.keys() & self.model.shapes.keys():
                    order, sign = SHAPES[self.model.shapes[name]]
                    cone.append(sign * term.derivatives[order] @ identity[own])
        rows = np.concatenate(cone)
        return rows[rows.any(axis=1)]


def _without_singletons(indicators: Floats, is_kept: Mask) -> Mask:
    while (is_alone := is_kept & indicators[:, indicators[is_kept].sum(axis=0) == 1].any(axis=1)).any():
        is_kept = is_kept & ~is_alone
    return is_kept
