"""Many responses that share their columns, their noise law and their prior."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from cvxstat.conic.constraints import Constraints
from cvxstat.conic.form import ConicForm
from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats
from cvxstat.likelihoods.parts.scale import ScaleSearch
from cvxstat.linalg.arrays import compact
from cvxstat.linalg.kronecker import Kronecker
from cvxstat.linear.batches.problem import Batch, SharedSquares
from cvxstat.linear.model import Model
from cvxstat.linear.prepared import Prepared
from cvxstat.priors.reading import StatedPrior
from cvxstat.priors.smooth import LawPrior
from cvxstat.rows.layout import Layout
from cvxstat.rows.observations import Observations
from cvxstat.rows.predictor import Predictor

BYTES_PER_ENTRY = 100  # of a joint problem's responses, and of its Hessian's blocks


@record
class Responses:
    """The model of the `first` response, and the rows of `Y` as the others.

    The offset and each response's central level have been taken out of `Y`. `priors` cover all the responses, and
    the first model has them too unless a `Penalty` is among them.
    """

    first: Model
    Y: Floats
    levels: Floats
    labels: Sequence[Hashable]
    priors: Sequence[StatedPrior]

    def __len__(self) -> int:
        return len(self.Y)

    @property
    def are_joined(self) -> bool:
        """Whether some prior treats the responses together."""
        return sum(isinstance(prior, LawPrior) for prior in self.first.priors) < len(self.priors)

    def shared(self, form: ConicForm) -> SharedSquares | None:
        """What a batch of them shares, if each has constraints with the rows of this `form`, and batches apply."""
        if len(self.first.priors) < len(self.priors):
            return None
        return SharedSquares.of(Prepared.of(self.first, Constraints(form.n)), form)

    def batch(self, shared: SharedSquares, chosen: slice, constants: Floats) -> Batch:
        """The `chosen` responses, whose constraints have these `constants` in the user's variables."""
        Y = np.ascontiguousarray(self.Y[chosen])
        return Batch(shared, Y, constants - self._origins(chosen) @ shared.form.matrix.T, np.ones((len(Y), 1)))

    def variables(self, chosen: slice, theta: Floats) -> Floats:
        """The user's, as variables × responses, from a row of `theta` for each of the `chosen` responses."""
        return self.first.layout.moves(theta.T) + self._origins(chosen).T

    def _origins(self, chosen: slice) -> Floats:
        layout = self.first.layout
        return np.outer(self.levels[chosen], np.arange(layout.n_variables) >= layout.coefficients.size)

    @cached_property
    def data(self) -> Observations:
        return self.first.observations.in_memory("Several responses cannot be fitted")

    def alone(self, k: int) -> Model:
        """The model of one response."""
        layout = replace(self.first.layout, level=float(self.levels[k]))
        return replace(self.first, observations=replace(self.data, y=self.Y[k], layout=layout))

    def joint(self) -> Model:
        """One long regression, in which each response has its own block of rows and of θ."""
        data, count = self.data, len(self)
        if isinstance(data.likelihood, ScaleSearch) and data.likelihood.pilot() is not None:
            raise InputError("Responses that are fitted jointly need the noise's scale, as in Huber(scale=1).")
        advice = "Use the default route, with constraints and priors that treat each response alone."
        needed = BYTES_PER_ENTRY * count * (len(data) + data.layout.size**2)
        require_memory(needed, f"A joint fit of {count:,} responses", advice)
        each = sparse.eye_array(count, format="csr")
        single = data.layout
        blocks = np.arange(count * single.size).reshape(count, -1)
        level = float(self.levels[np.abs(self.levels).argmin()])  # a larger one would cost a small response digits
        intercepts = compact(sparse.kron(each, single.intercepts, format="csr"))
        centre = np.tile(single.centre, count)
        layout = Layout(blocks[:, single.coefficients].T, intercepts, level, centre, n_responses=count)
        observations = Observations(
            data.likelihood,
            Predictor.single(Kronecker(compact(each), data.predictor.indices[0].matrix)),
            layout,
            (self.Y + (self.levels - level)[:, None]).ravel(),
            np.tile(data.weights, count) if isinstance(data.weights, np.ndarray) else data.weights,
        )
        priors = tuple(prior.placed(layout.coefficients, layout.size) for prior in self.priors)
        return replace(self.first, observations=observations, priors=priors)
