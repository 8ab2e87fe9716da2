"""What a fit shows and infers from, beyond the model that was solved."""

from collections.abc import Callable, Hashable, Sequence

import cvxpy as cp

from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import Sampling
from cvxstat.data.shapes.shape import Shape
from cvxstat.distributions import Distribution
from cvxstat.inference.evidence.base import Errors
from cvxstat.inference.evidence.optimum import Optimum
from cvxstat.inference.fit import Fit
from cvxstat.inference.reports.fitted_rows import Checker
from cvxstat.linear.reporting.absorption import Absorption


@record
class Presentation:
    """The rest of a problem's statement.

    Attributes
    ----------
    title, noise, prior
        The model in words, its noise, and its prior in words, for the `description`.
    variables : callable
        Makes the cvxpy variables on which constraints are stated, as the model's `Layout` orders them.
    classes : tuple or None
        The response's labels.
    points : tuple of ndarray, or None
        x and y of a model in one variable, for its plot.
    errors, clusters
        The kind of standard errors, and each row's cluster in up to two ways.
    sampling
        The rows' order in time, or the design of their survey.
    believes_priors : bool
        Whether the priors are as the user stated them. On a path they are not.
    shapes
        Those among the constraints, which bands then have too.
    counts_rows : bool
        Whether the weights are frequencies.
    mixing : ndarray or None
        Under correlated noise, the matrix that takes decorrelated residuals back to the rows'.
    outputs : sequence or None
        The labels of the columns of ``coef``, where that is a matrix.
    offset : ndarray or float
        As it was given; a likelihood may have moved it into the response.
    absorption : Absorption or None
        The factors after a formula's ``|``.
    checks : callable or None
        Tests the model's own assumptions.
    extended : callable or None
        Makes a plain `Fit` into the model's own kind.
    """

    title: str
    variables: Callable[[], tuple[cp.Variable, ...]]
    classes: tuple[Hashable, ...] | None = None
    points: tuple[Floats, Floats] | None = None
    errors: Errors | None = None
    clusters: tuple[Indices, ...] = ()
    sampling: Sampling = None
    believes_priors: bool = True
    shapes: tuple[Shape, ...] = ()
    counts_rows: bool = False
    n_dropped: int = 0
    mixing: Floats | None = None
    outputs: Sequence[Hashable] | None = None
    offset: Floats | float = 0.0
    absorption: Absorption | None = None
    checks: Checker | None = None
    extended: Callable[[Fit, Optimum], Fit] | None = None
    noise: Distribution | None = None
    prior: str | None = None

    @property
    def description(self) -> str:
        noise = "" if self.noise is None else f" with noise {self.noise}"
        return self.title + noise + ("" if self.prior is None else f", prior {self.prior}")
