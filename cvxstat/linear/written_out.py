"""A problem with its absorbed effects written out as columns, for a named solver."""

from dataclasses import replace
from typing import Self

import numpy as np

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.linalg.matrix import side_by_side
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.objectives.in_memory import InMemory
from cvxstat.linear.prepared import Prepared, Restrictions
from cvxstat.rows.predictor import Index, Predictor


@record
class WrittenOut:
    """In the `prepared` problem, the `original` one's θ lies at the positions `own`, and its effects at the others."""

    original: Prepared
    prepared: Prepared
    own: Indices

    @classmethod
    def of(cls, original: Prepared) -> Self:
        model = original.model
        data = model.observations.in_memory("The whole problem cannot be stated")
        layout, effects = data.layout, data.effects
        if effects is None:
            return cls(original, original, np.arange(layout.size))
        first = layout.size - layout.is_perspective  # 1/σ must stay last
        added = first + np.arange(len(effects.values))
        size = layout.size + len(added)
        own = np.setdiff1d(np.arange(size), added)
        head, *others = (Index(index.matrix, own[index.positions]) for index in data.predictor.indices)
        head = Index(side_by_side([head.matrix, effects.matrix]), np.append(head.positions, added))
        intercepts = np.zeros((layout.n_intercepts, size))
        intercepts[:, own] = layout.intercepts
        centre = np.zeros(size)
        centre[own] = layout.centre
        observations = replace(
            data,
            predictor=Predictor((head, *others), size, data.predictor.offset),
            layout=replace(layout, intercepts=intercepts, centre=centre),
            effects=None,
        )
        priors = tuple(replace(prior, size=size) for prior in model.priors)
        whole = replace(model, observations=observations, priors=priors)
        objective = InMemory(observations, _with_effects(original, original.objective.start))
        return cls(original, Prepared(whole, Restrictions(original.constraints, whole), objective), own)

    def back(self, candidate: Candidate) -> Candidate:
        """A candidate for the original problem."""
        return replace(candidate, theta=candidate.theta[self.own])


def _with_effects(prepared: Prepared, theta: Floats) -> Floats:
    effects = prepared.objective.settled(theta).effects
    first = len(theta) - prepared.model.layout.is_perspective
    return theta if effects is None else np.insert(theta, first, effects.values)
