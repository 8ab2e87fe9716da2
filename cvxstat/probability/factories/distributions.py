"""The factories whose variable is a probability vector."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.frames import as_frame, pandas_index
from cvxstat.data.tables import read_array, read_sparse
from cvxstat.linalg.arrays import Explicit, dense
from cvxstat.linalg.blocks import row_blocks
from cvxstat.probability.factories.reading import by_label, checked_labels, read_outcomes, require_weights
from cvxstat.probability.model import MassModel
from cvxstat.probability.objectives import Divergence, Expectation, MixtureLikelihood
from cvxstat.probability.problem import DistributionProblem
from cvxstat.probability.result import DistributionFit, ExpectationBound, MixtureFit


def max_entropy(outcomes: Any, /, reference: Any = None) -> DistributionProblem[DistributionFit]:
    """The distribution that assumes least beyond the constraints.

    Minimises ``Σ p log p`` over probability vectors, or with a reference q, the divergence ``Σ p log(p / q)``. Under
    constraints on moments the answer is an exponential family, and their prices are minus its natural parameters.

    Parameters
    ----------
    outcomes : int, array_like or frame
        Their number, their labels, or a table with a row for each.
    reference : array_like, Series or dict, optional
        Non-negative weights, which are normalised. An outcome of weight 0 gets no probability.

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> faces = np.arange(1, 7)
    >>> cs.max_entropy(faces).subject_to(mean=lambda p: faces @ p == 4.5).solve().probabilities.round(3)
    array([0.054, 0.079, 0.114, 0.165, 0.24 , 0.347])
    """
    labels = read_outcomes(outcomes)
    n = len(labels)
    if reference is None:
        title, model = "maximum entropy", MassModel.on_simplex(Divergence(np.full(n, 1 / n), -np.log(n)), labels)
    else:
        weights = by_label(reference, "reference", labels)
        require_weights(weights, "reference", labels)
        weights = weights / weights.max()
        divergence = Divergence(weights / weights.sum())
        title, model = "least divergence", MassModel.on_simplex(divergence, labels, np.where(weights > 0, np.inf, 0))
    return DistributionProblem(f"{title}, {n} outcomes", model, partial(DistributionFit.of, labels))


def expectation_bound(values: Any, /, side: str = "upper") -> DistributionProblem[ExpectationBound]:
    """The largest or the least expectation that the constraints allow.

    Minimises ``values @ p`` over probability vectors for a lower bound, and ``-values @ p`` for an upper one.

    Parameters
    ----------
    values : array_like, Series or dict
        One for each outcome. With True and False, the expectation is the chance of an event.
    side : {"upper", "lower"}

    Examples
    --------
    >>> import numpy as np
    >>> import cvxstat as cs
    >>> claims = np.arange(11)
    >>> markov = cs.expectation_bound(claims >= 8).subject_to(mean=lambda p: claims @ p == 2)
    >>> round(markov.solve().bound, 9)
    0.25
    """
    side = choice(side, "side", ("upper", "lower"))
    values = pd.Series(values) if isinstance(values, Mapping) else values
    vector, index = read_array(values, "values"), pandas_index(values)
    if vector.ndim != 1:
        raise InputError(f"values must be a vector, with one number for each outcome, but it has shape {vector.shape}.")
    labels = checked_labels(pd.RangeIndex(len(vector)) if index is None else index, "values")
    expectation = Expectation(vector, 1.0 if side == "lower" else -1.0)
    result = partial(ExpectationBound.of, labels, _expectation=expectation)
    return DistributionProblem(
        f"{side} bound, {len(labels)} outcomes", MassModel.on_simplex(expectation, labels), result
    )


def mixture(L: Any, /, weights: Any = None) -> DistributionProblem[MixtureFit]:
    """The likeliest weights for a mixture of given components.

    Minimises ``-Σ weights log(L @ p)`` over probability vectors. With a fine grid of components this is the
    nonparametric maximum-likelihood estimate of empirical Bayes and deconvolution. With the identity as L and counts
    as weights, it is a distribution from counts.

    Parameters
    ----------
    L : array_like, frame or sparse matrix
        ``L[i, k]`` is the likelihood of row i under component k. A frame's columns label the components.
    weights : array_like, optional
        How many times each row was seen.

    Raises
    ------
    InputError
        If a likelihood is negative, or no component explains some row.

    Examples
    --------
    >>> import numpy as np
    >>> import cvxpy as cp
    >>> import cvxstat as cs
    >>> counts = cs.mixture(np.eye(4), weights=[4, 1, 3, 2])
    >>> counts.subject_to(falls=lambda p: cp.diff(p) <= 0).solve().probabilities.round(6)
    array([0.4, 0.2, 0.2, 0.2])
    """
    matrix, rows, components = _read_likelihoods(L)
    counts = np.ones(len(rows)) if weights is None else by_label(weights, "weights", rows)
    require_weights(counts, "weights", rows)
    scaled, peaks = _over_peaks(matrix, rows, components)
    seen = counts > 0
    if not peaks[seen].all():
        raise InputError(
            f"No component explains row {listed(rows[seen & (peaks == 0)], 6)} of L: every likelihood there is 0. "
            "Add a component, or if they underflowed, subtract each row's largest log-likelihood before exp."
        )
    used = scaled if seen.all() else scaled[seen]
    likelihood = MixtureLikelihood(used, peaks[seen], counts[seen], rows[seen])
    title = f"mixture, {len(rows)} rows, {len(components)} components"
    result = partial(MixtureFit.of, components, _likelihoods=scaled)
    return DistributionProblem(title, MassModel.on_simplex(likelihood, components), result)


def _read_likelihoods(L: Any) -> tuple[Explicit, pd.Index, pd.Index]:
    frame = None if sparse.issparse(L) else as_frame(L, "L")
    if sparse.issparse(L):
        matrix = read_sparse(L, "L")[0]
    else:
        matrix = read_array(L if frame is None else frame, "L", finite=False, copy=False)
    if matrix.ndim != 2 or not all(matrix.shape):
        raise InputError(
            f"L must have a row for each observation and a column for each component, but it has shape {matrix.shape}."
        )
    rows, components = map(pd.RangeIndex, matrix.shape) if frame is None else frame.axes
    return matrix, rows, checked_labels(components, "L")


def _over_peaks(matrix: Explicit, rows: pd.Index, components: pd.Index) -> tuple[Explicit, Floats]:
    """A copy of L whose rows are divided by their largest entries, and those. A dense one is stored by columns."""

    def checked(block: Explicit, peaks: Floats, start: int) -> Floats:
        """What to divide the block's rows by."""
        if not (block.min() >= 0 and np.isfinite(peaks).all()):
            entries = sparse.coo_array(block)
            place = np.argmin((entries.data >= 0) & np.isfinite(entries.data))
            value, row, column = entries.data[place], rows[start + entries.row[place]], components[entries.col[place]]
            advice = " If these are log-likelihoods, pass their exponentials." if value < 0 else ""
            raise InputError(
                f"L holds {value:g} in row {row}, column {listed([column])}. "
                f"A likelihood must be finite, and not negative.{advice}"
            )
        return np.where(peaks > 0, peaks, 1)

    if not isinstance(matrix, np.ndarray):
        peaks = dense(matrix.max(axis=1)).ravel()
        matrix.data /= np.repeat(checked(matrix, peaks, 0), np.diff(matrix.indptr))
        return matrix, peaks
    scaled, peaks = np.empty(matrix.shape, order="F"), np.empty(len(matrix))
    for part in row_blocks(*matrix.shape):
        block = np.asfortranarray(matrix[part])
        peaks[part] = block.max(axis=1)
        np.divide(block, checked(block, peaks[part], part.start)[:, None], out=scaled[part])
    return scaled, peaks
