"""A design problem as the routes and the certificate see it."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.conic.constraints import Constraints
from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.allowed import AllowedWeights, ConstraintPoint
from cvxstat.design.criteria import DesignCriterion
from cvxstat.design.criteria.pooling import ArithmeticMean, GeometricMean, Pooling, WorstCase
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.information.spectrum import Information
from cvxstat.design.information.whitening import WhitenedCandidates


@record
class ProposedDesign:
    """A route's `weights` on the `chosen` candidates, its ellipsoids' `factor`, and its view of the constraints."""

    chosen: Indices
    weights: Floats
    factor: Floats
    held: ConstraintPoint | None = None


@record
class DesignModel:
    """Whitened candidates, a criterion and the allowed weights.

    `regressors` and `prior`, which is a root of M₀, are in the user's units. Their columns are the candidates' terms,
    and then any block effects. `local_floors` bounds the least loss in each of several scenarios on its own.
    """

    candidates: Candidates
    regressors: Floats
    prior: Floats
    space: WhitenedCandidates
    name: str
    criterion: DesignCriterion
    pooling: Pooling
    constraints: Constraints
    allowed: AllowedWeights
    local_floors: Floats | None = None

    @classmethod
    def of(
        cls,
        candidates: Candidates,
        regressors: Floats,
        prior: Floats,
        aim: Aim,
        constraints: Constraints,
        allowed: AllowedWeights,
    ) -> Self:
        """With the mean of the criterion over the scenarios."""
        space = WhitenedCandidates.of(regressors, prior, candidates.collinear)
        criterion = aim.criterion(space, candidates)
        mean = GeometricMean if criterion.is_determinant or space.n_scenarios == 1 else ArithmeticMean
        pooling = mean(candidates.probabilities)
        return cls(candidates, regressors, prior, space, aim.name, criterion, pooling, constraints, allowed)

    def on(self, regressors: Floats) -> Self:
        """With other regressors in place of the candidates'. Constraints carry over only if they are as many."""
        allowed = self.allowed if self.allowed else AllowedWeights(ConicForm.everywhere(regressors.shape[1]))
        return replace(self, regressors=regressors, space=self.space.on(regressors), allowed=allowed)

    def only(self, scenario: int) -> Self:
        """As the routes would see it if one scenario were known to hold."""
        space = self.space.only(scenario)
        return replace(self, space=space, criterion=self.criterion.only(scenario), pooling=GeometricMean(np.ones(1)))

    @property
    def is_maximin(self) -> bool:
        return isinstance(self.pooling, WorstCase)

    def spectrum(self, chosen: Indices, weights: Floats) -> Information:
        return self.space.spectrum(self.space.rows(chosen), weights)

    def losses(self, chosen: Indices, weights: Floats) -> Floats:
        """In each scenario."""
        return self.criterion.losses_of(self.spectrum(chosen, weights))

    def loss(self, chosen: Indices, weights: Floats) -> float:
        return self.loss_of(self.spectrum(chosen, weights))

    def loss_of(self, spectrum: Information) -> float:
        return float(self.pooling.loss(self.criterion.losses_of(spectrum)))

    def value(self, loss: float) -> float:
        """The criterion in the user's units."""
        return self.criterion.q * loss if self._is_logarithmic else float(np.exp(loss))

    def unit(self, loss: float) -> float:
        """The derivative of `value`."""
        return self.criterion.q if self._is_logarithmic else float(np.exp(loss))

    @property
    def _is_logarithmic(self) -> bool:
        return self.criterion.is_determinant and not self.is_maximin

    def lost(self, spectrum: Information) -> Mask:
        """Scenarios × terms: which a design cannot estimate."""
        transform = self.space.transform
        estimable = self.space.spans(np.eye(transform.shape[1])) & spectrum.estimable(transform)
        return ~estimable[:, : len(self.candidates.names)]

    def unestimable(self, spectrum: Information) -> str:
        """What a design lacks, for a message."""
        terms = np.array(self.candidates.names)[self.lost(spectrum).any(axis=0)].tolist()
        return "the target" if self.name == "c" else listed(terms)
