"""Dealing rows into folds for cross-validation."""

from collections.abc import Iterable
from numbers import Real
from typing import Any, Protocol, runtime_checkable

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count, generator
from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Array, Indices, Seed


@runtime_checkable
class Splitter(Protocol):
    """What scikit-learn's splitters have in common."""

    def split(self, X: Any, y: Any, groups: Any, /) -> Iterable[tuple[Any, Any]]: ...


@record
class Split:
    """The rows that one fold holds out, and those on which it is fitted. None stands for all the others."""

    held_out: Indices
    chosen: Indices | None = None

    def training(self, n_rows: int) -> Indices:
        return np.delete(np.arange(n_rows), self.held_out) if self.chosen is None else self.chosen


def read_splits(
    cv: Any, n_rows: int, rng: Seed, *, y: Array | None = None, clusters: Array | None = None, stratify: bool = False
) -> list[Split]:
    """The folds of the user's `cv`: a number as in `assign_folds`, or a splitter, whose groups are the `clusters`."""
    if isinstance(cv, str) or not isinstance(cv, Splitter):
        if not isinstance(cv, Real):
            raise InputError(f"cv must be a number of folds or a scikit-learn splitter, not {type(cv).__name__}.")
        folds = assign_folds(n_rows, cv, rng, clusters=clusters, strata=y if stratify else None)
        order = np.argsort(folds, kind="stable")
        return [Split(rows) for rows in np.split(order, np.cumsum(np.bincount(folds))[:-1])]
    try:
        pairs = list(cv.split(np.arange(n_rows)[:, None], y, clusters))
    except (ValueError, TypeError) as error:
        advice = "" if clusters is not None else " A splitter's groups are the problem's cluster=, if it has one."
        raise InputError(f"cv could not split the {n_rows} rows: {str(error).rstrip('.')}.{advice}") from error
    if not pairs:
        raise InputError("cv gave no folds.")
    return [_checked(np.asarray(training), np.asarray(held_out), n_rows) for training, held_out in pairs]


def _checked(training: Indices, held_out: Indices, n_rows: int) -> Split:
    for rows in (training, held_out):
        if rows.dtype.kind not in "iu" or rows.ndim != 1 or not rows.size or rows.min() < 0 or rows.max() >= n_rows:
            raise InputError(
                f"Each fold of cv must fit on some rows and hold out some, by their positions among the {n_rows} rows "
                "that the problem uses. Rows that it left out have no position."
            )
    if np.isin(held_out, training).any():
        raise InputError("A fold of cv holds out rows that it also fits on.")
    return Split(held_out, training)


def assign_folds(
    n_rows: int, cv: Any, rng: Seed, *, clusters: Array | None = None, strata: Array | None = None
) -> Indices:
    """The fold of each row, counted from 0. There are `cv` folds, or one for each row or cluster if those are fewer.

    Rows with the same label in `clusters` stay together. Without clusters, each label in `strata`, such as a rare
    class, is spread evenly over the folds.
    """
    n_folds = count(cv, "cv", 2)
    if clusters is not None:
        codes = pd.factorize(clusters)[0]
        return _balanced(np.bincount(codes), n_folds, generator(rng))[codes]

    order = generator(rng).permutation(n_rows)
    if strata is not None:
        order = order[np.argsort(pd.factorize(strata)[0][order], kind="stable")]
    folds = np.empty(n_rows, int)
    folds[order] = np.arange(n_rows) % n_folds
    return folds


def _balanced(sizes: Indices, n_folds: int, rng: np.random.Generator) -> Indices:
    """The fold of each cluster. In a random order, each joins the fold that has the fewest rows so far."""
    folds = np.empty(len(sizes), int)
    totals = np.zeros(n_folds)
    for cluster in rng.permutation(len(sizes)):
        folds[cluster] = totals.argmin()
        totals[folds[cluster]] += sizes[cluster]
    return folds
