"""A linear model as the user stated it: observations with their likelihood, and priors."""

from dataclasses import replace
from typing import Self

import cvxpy as cp
import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.columns import INTERCEPT, Columns
from cvxstat.likelihoods.base import Likelihood
from cvxstat.likelihoods.parts.reporting import Reporting
from cvxstat.priors.base import Prior
from cvxstat.priors.terms import TermPrior
from cvxstat.rows.layout import FIXED, Layout
from cvxstat.rows.observations import Rows

PRECISION = "1 / scale"  # its name among the columns
NEGLIGIBLE_MOVE = 1e-6  # of the largest effect along a direction


@record
class Model:
    """Minimise the weighted loss of the `observations` plus the `priors`, over the parameters θ.

    It `counts_rows` if the weights are frequencies. If it `believes_variance`, no overdispersion is sought when the
    strengths of its terms are chosen.
    """

    observations: Rows
    priors: tuple[Prior, ...]
    columns: Columns
    counts_rows: bool = False
    believes_variance: bool = False

    @cached_property
    def term_priors(self) -> list[TermPrior]:
        """Those of the smooth and pooled terms."""
        return [prior for prior in self.priors if isinstance(prior, TermPrior)]

    @property
    def pooled_priors(self) -> list[TermPrior]:
        return [prior for prior in self.term_priors if prior.term.kind == "pooled"]

    @property
    def stated_priors(self) -> list[Prior]:
        """The user's own."""
        return [prior for prior in self.priors if not isinstance(prior, TermPrior)]

    @property
    def has_open_strengths(self) -> bool:
        return any(prior.is_open for prior in self.term_priors)

    @property
    def likelihood(self) -> Likelihood:
        return self.observations.likelihood

    @property
    def reporting(self) -> Reporting:
        """The same likelihood, as fits and intervals see it."""
        return self.observations.likelihood

    @property
    def layout(self) -> Layout:
        return self.observations.layout

    @property
    def n_shown(self) -> int:
        """The number of a fit's ``params``, after which come the coefficients of the smooth and pooled terms."""
        return self.layout.n_variables - self.layout.coefficients[self.columns.n_ordinary :].size

    def with_likelihood(self, likelihood: Likelihood) -> Self:
        return replace(self, observations=self.observations.with_likelihood(likelihood))

    def with_strength(self, strength: float) -> Self:
        """The model whose stated priors' penalties are multiplied by `strength`."""
        stated = [prior.times(strength) for prior in self.stated_priors]
        return replace(self, priors=(*stated, *self.term_priors))

    def with_terms_of(self, other: "Model", reopened: bool = False) -> Self:
        """With the strengths that were chosen for another. If they are `reopened`, a search only starts from them."""
        terms = [replace(prior, is_open=reopened and prior.term.strength is None) for prior in other.term_priors]
        return replace(self, priors=(*self.stated_priors, *terms)) if terms else self

    def to_cvxpy(self, variables: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The definition of the problem, in the flattened variables on which constraints are stated."""
        centred, constraints = self.layout.to_cvxpy(variables)
        theta = cp.Variable(centred.size, name="theta")  # or its expression would be printed at each use
        data = self.observations.in_memory("The problem cannot be stated in cvxpy")
        etas = data.predictor.to_cvxpy(theta)
        if data.effects is not None:
            etas[0] += data.effects.matrix.explicit() @ cp.Variable(len(data.effects.values), name="effects")
        objective, restrictions = self.likelihood.to_cvxpy(data, etas)
        for prior in self.priors:
            penalty, support = prior.to_cvxpy(theta)
            objective += penalty
            restrictions += support
        return objective, [*restrictions, theta == centred, *constraints]

    def moving_columns(self, directions: Floats, norms: Floats) -> list[str]:
        """The names of the parameters that change along the columns of `directions`, given their columns' `norms`."""
        layout = self.layout
        moves = np.reshape(directions, (layout.size, -1))
        effects = np.abs(moves) * norms[:, None]
        largest = effects.max(axis=0)
        moves = np.where(effects > NEGLIGIBLE_MOVE * largest, moves, 0)
        is_moving = np.append(moves.any(axis=1), False)[layout.coefficients]
        names = [name for name, moving in zip(self.columns.names, is_moving, strict=True) if moving.any()]
        # The intercept at the centre may move while the user's stays, and the other way round.
        terms = abs(layout.intercepts) @ np.abs(moves)
        if (np.abs(layout.intercepts @ moves) > NEGLIGIBLE_MOVE * terms).any():
            names.append(INTERCEPT if self.columns.has_intercept else "the thresholds")
        if layout.is_perspective and moves[-1].any():
            names.append(PRECISION)
        return names

    @property
    def coefficient_positions(self) -> Indices:
        """Where the coefficients lie in θ, in no order."""
        return self.layout.coefficients[self.layout.coefficients != FIXED]
