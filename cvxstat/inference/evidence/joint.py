"""Evidence from rows that a likelihood compares with each other."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import Sampling
from cvxstat.inference.evidence.base import Evidence, SharedFields
from cvxstat.inference.evidence.rows import counted_rows
from cvxstat.likelihoods.joint.base import JointExpansion
from cvxstat.linalg.arrays import Selection
from cvxstat.linalg.factor import gram_root
from cvxstat.linalg.matrix import Codes, Dense
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.rows.effects import Effects, Factors
from cvxstat.rows.observations import Observations


@dataclass(frozen=True, kw_only=True, eq=False)
class JointEvidence(Evidence):
    """The `loss` along these `columns`, after a `step` in θ. The rows' shares in the information are rough."""

    loss: JointExpansion
    columns: Floats
    frequencies: Floats | None
    dispersion: float  # the mean weight, where the weights are no frequencies
    step: Floats | None = None

    @property
    def n_rows(self) -> int:
        return len(self.columns)

    @property
    def counts(self) -> Floats | None:
        return self.frequencies

    def information(self) -> Quadratic:
        plain = Quadratic(matrix=self.loss.gram(self.columns))
        if plain.is_well_conditioned:
            return plain
        basis, coordinates = Dense(self.columns).orthonormalized()
        return Quadratic(root=gram_root(self.loss.gram(basis.to_dense())) @ coordinates)

    def gradient(self) -> Floats:
        gradient = self.loss.slopes @ self.columns
        return gradient if self.step is None else gradient + self.information().times(self.step)

    def pearson(self) -> float:
        """Its expected value, since the likelihood has no dispersion."""
        return self.dispersion * (self.sample_size - self.absorbed)

    def stepped(self, step: Floats) -> Self:
        return replace(self, step=step if self.step is None else self.step + step)

    def scores(self, rows: Selection) -> Floats:
        return self._shares[0][rows]

    def roots(self, rows: Selection) -> Floats:
        return self._shares[1][rows]

    @cached_property
    def _shares(self) -> tuple[Floats, Floats]:
        scores, roots = self.loss.shares(self.columns)
        if self.step is not None:
            scores += roots * (roots @ self.step)[:, None]
        if self.frequencies is None:
            return scores, roots
        return scores / self.frequencies[:, None], roots / np.sqrt(self.frequencies)[:, None]


def joint_evidence(
    theta: Floats,
    counts_rows: bool,
    is_default: bool,
    clusters: tuple[Indices, ...],
    sampling: Sampling,
    shared: SharedFields,
    data: Observations,
) -> JointEvidence:
    """The evidence at θ. Many strata are the clusters of robust errors, since each ties its rows' scores together."""
    likelihood = data.likelihood
    counts_rows = counts_rows and isinstance(data.weights, np.ndarray)
    if shared["errors"] != "model" and not clusters and sampling is None:
        clusters = likelihood.units if is_default or likelihood.has_trials else ()
        data, _ = counted_rows(data, counts_rows and not clusters)
        if is_default and not clusters and likelihood.has_short_strata:  # whose leverage the roots leave out
            shared = {**shared, "errors": "HC1"}
    baselines = Effects(Factors((Codes(likelihood.strata, likelihood.n_strata),), True), np.zeros(likelihood.n_strata))
    # A baseline across the clusters takes more of their leverage than one intercept would.
    absorbed = baselines.n_parameters() + (is_default and bool(clusters))
    loss = data.likelihood.loss_of(data)
    columns = loss.within_sets(data.predictor.indices[0].matrix)
    return JointEvidence(
        loss=loss.at(columns @ theta + data.predictor.offset),
        columns=columns,
        frequencies=np.asarray(data.weights) if counts_rows else None,
        dispersion=1.0 if counts_rows else data.total_weight / len(data),
        clusters=clusters,
        sampling=sampling,
        absorbed=absorbed,
        nested=baselines.n_parameters() - baselines.n_parameters(clusters),
        **shared,
    )
