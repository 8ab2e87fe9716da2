"""What every covariance is built from: the rows' scores, and their information (Zeileis, 2006)."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self, TypedDict, TypeVar, get_args

import numpy as np
from scipy import sparse

from cvxstat.core.arguments import choice
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import Sampling
from cvxstat.linalg.arrays import Explicit, Selection
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.terms import TermPrior

Errors = Literal["model", "HC0", "HC1", "HC2", "HC3"]
Outcome = TypeVar("Outcome")

ERRORS = (None, *get_args(Errors))
BLOCK = 2**17  # entries in a block of rows


def read_errors(errors: Any) -> Errors | None:
    """The argument `errors`, checked."""
    return choice(errors, "errors", ERRORS)


@record
class UnitBlock:
    """Some of the *units* that are independent of each other: rows, or whole clusters.

    Attributes
    ----------
    scores : matrix of shape (units, parameters)
        The gradient of each unit's weighted loss.
    roots : matrix, or None if it was not asked for
        The units' rows Z in turn, `heights` of them for each, such that ``Z.T @ Z`` is that unit's information.
    counts : ndarray of shape (units,)
        How many independent copies of itself each unit stands for.
    """

    scores: Explicit
    roots: Explicit | None
    heights: Indices
    counts: Floats


class SharedFields(TypedDict):
    """The fields of an `Evidence` that do not depend on the rows."""

    jacobian: Explicit
    errors: Errors | None
    prior: tuple[Floats, Quadratic | Floats] | None
    terms: tuple[TermPrior, ...]
    skew: Floats | None
    is_shrunk: bool
    is_stationary: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Evidence(ABC):
    """A loss to second order around one point, in parameters θ of the model's own choosing.

    Only `map` reads single rows. All else is a sum over rows.

    Attributes
    ----------
    jacobian : matrix
        The derivative in θ of the fit's ``params``.
    params : ndarray, optional
        The point as the user's parameters, if it is not the fit's own.
    errors : str or None
        None is HC2 with Bell and McCaffrey's degrees of freedom.
    clusters : tuple of ndarray
        For each way of clustering, the rows' codes from 0.
    sampling : TimeSeries or SurveyDesign, optional
    prior : (ndarray, Quadratic or ndarray), optional
        The gradient and the Hessian of a Gaussian prior's penalty.
    terms : tuple of TermPrior
        Those parts of it that belong to smooth and pooled terms.
    skew : ndarray, optional
        The `laplace_gradient`, against which the law's centre moves.
    bias : ndarray, optional
        A covariance of θ that is added to the estimator's.
    is_shrunk : bool
        Whether the estimate had a prior that is not Gaussian.
    is_stationary : bool
        Whether the point minimises the loss and the Gaussian prior under the equalities alone.
    holds_estimate : bool
        Whether intervals must be stretched from this point to hold the fit's estimate.
    outer : Evidence, optional
        That at an estimate further out, which the data may not bound. On its side, intervals reach as far as its own.
    may_be_separated : bool
        Whether some rows, such as a level with no events, may have residuals that say nothing of their variance. No
        variance is then less than the model's.
    absorbed, nested : int
        Degrees of freedom used by parameters that are not in θ; and those of them that lie within the clusters.
    df : float
        The most degrees of freedom that any interval has.
    """

    jacobian: Explicit
    params: Floats | None = None
    errors: Errors | None = None
    clusters: tuple[Indices, ...] = ()
    sampling: Sampling = None
    prior: tuple[Floats, Quadratic | Floats] | None = None
    terms: tuple[TermPrior, ...] = ()
    skew: Floats | None = None
    bias: Floats | None = None
    is_shrunk: bool = False
    is_stationary: bool = False
    holds_estimate: bool = False
    outer: "Evidence | None" = None
    may_be_separated: bool = False
    absorbed: int = 0
    nested: int = 0
    df: float = np.inf
    notes: tuple[str, ...] = ()

    @property
    @abstractmethod
    def n_rows(self) -> int: ...

    @abstractmethod
    def information(self) -> Quadratic:
        """The sum of the rows' information, whose inverse is the bread of the sandwich."""

    @abstractmethod
    def gradient(self) -> Floats:
        """The sum of the rows' scores."""

    @abstractmethod
    def pearson(self) -> float:
        """The sum of the rows' squared scores, each divided by its information."""

    def pearson_divisor(self) -> float:
        """The mean over the rows by which `pearson` was divided, if any. Partitions must share theirs."""
        return 1.0

    @abstractmethod
    def stepped(self, step: Floats) -> Self:
        """The same, with the scores that the information predicts after this step in θ."""

    @abstractmethod
    def scores(self, rows: Selection) -> Explicit:
        """The score of one copy of each of these rows."""

    @abstractmethod
    def roots(self, rows: Selection) -> Explicit:
        """`height` rows Z for each of these rows in turn, such that ``Z.T @ Z`` is the information of one copy."""

    @property
    def height(self) -> int:
        return 1

    @property
    def counts(self) -> Floats | None:
        """The rows' frequencies, if they have any."""
        return None

    @property
    def sample_size(self) -> float:
        return self.n_rows if self.counts is None else float(self.counts.sum())

    @property
    def has_dispersion(self) -> bool:
        """Whether the model's own variance has a factor to estimate."""
        return False

    @property
    def has_nominal_scale(self) -> bool:
        """Whether the loss has an arbitrary factor, so that only its ratio to a prior has a meaning."""
        return self.has_dispersion

    @property
    def row_width(self) -> int:
        """The entries that one row's score takes in memory."""
        return self.jacobian.shape[1]

    def gram(self) -> Explicit:
        """`information` as a matrix."""
        return self.information().gram

    def known_meat(self) -> Explicit | None:
        """The variance of the gradient for independent rows, if it is known without the residuals."""
        return None

    def map(
        self, function: Callable[[UnitBlock], Outcome], clusters: Indices | None, with_roots: bool
    ) -> Iterable[Outcome]:
        """`function` of each block. Its units are the `clusters` with these codes, or else single rows."""
        blocks = self._row_blocks(with_roots) if clusters is None else self._cluster_blocks(clusters, with_roots)
        return (function(block) for block in blocks)

    def _row_blocks(self, with_roots: bool) -> Iterator[UnitBlock]:
        length = self._block_length(are_dense=with_roots and self.height > 1)
        for start in range(0, self.n_rows, length):
            rows = slice(start, start + length)
            scores = self.scores(rows)
            n_units = scores.shape[0]
            counts = np.ones(n_units) if self.counts is None else self.counts[rows]
            yield UnitBlock(scores, self.roots(rows) if with_roots else None, np.full(n_units, self.height), counts)

    def _cluster_blocks(self, clusters: Indices, with_roots: bool) -> Iterator[UnitBlock]:
        # Clusters are taken in order of size, so that those in a block can be factorised together.
        sizes = np.bincount(clusters)
        order = np.argsort(sizes[clusters] * len(sizes) + clusters)
        sizes = np.sort(sizes[sizes > 0])
        ends = np.cumsum(sizes)
        cuts = 1 + np.flatnonzero(np.diff(ends // self._block_length(are_dense=with_roots)))
        for some_sizes, some_ends in zip(np.split(sizes, cuts), np.split(ends, cuts), strict=True):
            start = some_ends[0] - some_sizes[0]
            rows = order[start : some_ends[-1]]
            counts = np.ones(len(rows)) if self.counts is None else self.counts[rows]
            adding = sparse.csr_array((counts, np.arange(len(rows)), np.append(0, some_ends - start)))
            roots = self.roots(rows) if with_roots else None
            if roots is not None and self.counts is not None:
                roots = sparse.diags_array(np.repeat(np.sqrt(counts), self.height)) @ roots
            yield UnitBlock(adding @ self.scores(rows), roots, some_sizes * self.height, np.ones(len(some_sizes)))

    def _block_length(self, are_dense: bool) -> int:
        """Blocks are long enough to pay for adding up a square matrix from each."""
        size = self.jacobian.shape[1]
        return max(BLOCK // (size if are_dense else self.row_width), size)
