"""Reading the data, and the vectors and matrices whose entries belong to its columns."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count, require_memory
from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.data.tables import Table, as_frame, complete_rows, read_array, read_matrix, read_table, require_enough_left
from cvxstat.logdet.incomplete import IncompleteRows
from cvxstat.logdet.matrices import SINGULAR, cholesky, diagonal_unit, scaled

CORRELATION_ROUNDING = 1e-6  # in a correlation: what single precision leaves
LARGEST_CORRELATION = 1.25  # a covariance over some rows, divided by deviations over others, can pass 1 by a little
WORKING_MATRICES = 30
SAFE_VARIANCES = 1e-140, 1e140  # whose products and reciprocals are floats


@dataclass(frozen=True)
class Names:
    """The variables' names. An array's are x0, x1, ... and it is not `labelled`."""

    names: tuple[str, ...]
    labelled: bool

    def __len__(self) -> int:
        return len(self.names)

    def listed(self, columns: Iterable[int]) -> str:
        return listed(self.names[j] for j in columns)

    def position(self, key: Any, argument: str) -> int:
        """The column that a name or an index stands for."""
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        if isinstance(key, Integral) and not isinstance(key, bool) and -len(self) <= int(key) < len(self):
            if str(key) in self.names and self.names[int(key)] != str(key):
                raise InputError(
                    f"{argument} refers to {key}, which is one column's position and another's label. "
                    f"Pass names as text, such as '{key}'."
                )
            return int(key) % len(self)
        raise InputError(f"{argument} refers to {key!r}, but the {len(self)} columns are {listed(self.names)}.")

    def vector(self, data: Any, argument: str) -> Floats:
        """One number for each column, or one for all. A series matches by name."""
        if self.labelled and isinstance(data, pd.Series | dict):
            series = pd.Series(data)
            data = series.iloc[self._order(series.index, argument)]
        values = read_array(data, argument)
        if values.shape not in ((), (len(self),), (1, len(self))):
            raise InputError(f"{argument} must be a number or {len(self)} numbers, but it has shape {values.shape}.")
        return values.ravel() * np.ones(len(self))

    def matrix(self, data: Any, argument: str, finite: bool = True) -> Floats:
        """An n × n matrix. A frame matches by name."""
        values = read_array(data, argument, finite=finite)
        if values.shape != (len(self), len(self)):
            raise InputError(f"{argument} must be a {len(self)} × {len(self)} matrix, but it has shape {values.shape}.")
        frame = as_frame(data, argument)
        if frame is None or not self.labelled:
            return values
        columns = self._order(frame.columns, argument)
        rows = columns if isinstance(frame.index, pd.RangeIndex) else self._order(frame.index, argument)
        return values[np.ix_(rows, columns)]

    def require_symmetric(self, matrix: Floats, argument: str, allowance: Floats) -> None:
        differs = ~np.isclose(matrix, matrix.T, rtol=0, atol=allowance)
        if differs.any():
            i, j = np.argwhere(differs)[0]
            raise InputError(
                f"{argument} must be symmetric, but for {self.listed([i, j])} it holds both "
                f"{matrix[i, j]:.8g} and {matrix[j, i]:.8g}."
            )

    def symmetric(self, data: Any, argument: str) -> Floats:
        """A matrix that is symmetric but for rounding noise, which is taken off, and in which no variance is absurd."""
        matrix = self.matrix(data, argument)
        if (negative := np.flatnonzero(matrix.diagonal() < 0)).size:
            raise InputError(f"{argument} is not positive semidefinite: it is negative for {self.listed(negative)}.")
        deviation = np.sqrt(matrix.diagonal())
        self.require_symmetric(matrix, argument, CORRELATION_ROUNDING * np.outer(deviation, deviation))
        matrix = (matrix + matrix.T) / 2
        if (impossible := np.flatnonzero((deviation == 0) & matrix.any(axis=0))).size:
            raise InputError(
                f"{argument} is not positive semidefinite: {self.listed(impossible)} has a covariance, but no variance."
            )
        for pair in np.argwhere(np.abs(matrix) > LARGEST_CORRELATION * np.outer(deviation, deviation))[:1]:
            correlation = matrix[tuple(pair)] / deviation[pair].prod()
            raise InputError(
                f"{argument} is not positive semidefinite: {self.listed(pair)} have the correlation {correlation:.3g}."
            )
        return matrix

    def semidefinite(self, data: Any, argument: str) -> Floats:
        """A matrix that is symmetric and positive semidefinite, but for rounding noise, which is taken off."""
        matrix = self.symmetric(data, argument)
        if (repaired := without_noise(matrix)) is None:
            raise InputError(f"{argument} is not positive semidefinite: {negative_eigenvalue(matrix, self)}.")
        return repaired

    def _order(self, labels: pd.Index, argument: str) -> list[int]:
        found = {str(label): k for k, label in enumerate(labels)}
        if absent := [name for name in self.names if name not in found]:
            raise InputError(f"{argument} has no label {listed(absent)}. Pass an array to match by position.")
        return [found[name] for name in self.names]


def is_semidefinite(matrix: Floats) -> bool:
    """Whether no eigenvalue of the correlations is negative by more than the rounding error of double precision."""
    return cholesky(scaled(matrix, 1 / diagonal_unit(matrix)) + SINGULAR * np.eye(len(matrix))) is not None


def without_noise(matrix: Floats) -> Floats | None:
    """The matrix without negative eigenvalues, or None if they are more than rounding noise."""
    if is_semidefinite(matrix):
        return matrix
    correlation = scaled(matrix, 1 / diagonal_unit(matrix))
    values, vectors = np.linalg.eigh(correlation)
    if values[0] < -CORRELATION_ROUNDING * np.sqrt(len(matrix)):
        return None
    # Along a negative eigenvalue, however small, the likelihood is unbounded.
    lift = scaled(vectors * np.maximum(-values, 0) @ vectors.T, np.sqrt(matrix.diagonal()))
    return matrix + (lift + lift.T) / 2


def negative_eigenvalue(matrix: Floats, columns: Names) -> str:
    """A clause for a message, on a matrix's least eigenvalue and the columns that weigh most in it."""
    values, vectors = np.linalg.eigh(scaled(matrix, 1 / diagonal_unit(matrix)))
    weight = np.abs(vectors[:, 0])
    heavy = columns.listed(np.flatnonzero(weight > weight.max() / 3))
    return f"scaled to a unit diagonal, it has the eigenvalue {values[0]:.3g}, mostly in {heavy}"


@record
class SampleMoments:
    """The sample covariance Y of `n_obs` rows about `mean`. With a given Y, the other two may be unknown.

    `deviations` are the rows less their mean, where the user gave whole rows. For `incomplete` ones, Y and the mean
    are only where EM starts.
    """

    Y: Floats
    columns: Names
    n_obs: int | None
    mean: Floats | None
    deviations: Floats | None = None
    is_mean_estimated: bool = False
    is_indefinite: bool = False
    incomplete: IncompleteRows | None = None
    n_dropped: int = 0

    @classmethod
    def of_incomplete(cls, values: Floats, columns: Names, mean: Floats | None) -> "SampleMoments":
        """From rows with NaN in their gaps."""
        rows = IncompleteRows(values)
        Y, centre = rows.as_if_independent(mean)
        return cls(Y, columns, len(values), centre, is_mean_estimated=mean is None, incomplete=rows)


def read_sample(X: Any, sample_cov: Any, n_obs: Any, mean: Any, missing: str) -> SampleMoments:
    """The sample, from its rows or from its covariance."""
    if (X is None) == (sample_cov is None):
        raise InputError("Pass either the rows X or their covariance sample_cov, and not both.")
    if isinstance(X, str):
        raise InputError("covariance takes no formula. Pass a frame of the columns that you mean.")
    argument = "sample_cov" if X is None else "X"
    if X is None and missing == "model":
        raise InputError('missing="model" needs the rows X, and not their sample_cov.')
    table, n_dropped = (read_matrix(sample_cov, argument), 0) if X is None else _read_rows(X, missing)
    columns = Names(table.names, table.labelled)
    if not len(columns):
        raise InputError(f"{argument} has no columns.")
    require_memory(8 * WORKING_MATRICES * len(columns) ** 2, f"{len(columns):,} variables", "Are they the columns?")
    centre = None if mean is None else columns.vector(mean, "mean")
    if X is None:
        rows = None if n_obs is None else count(n_obs, "n_obs")
        given = columns.symmetric(sample_cov, argument)
        sample = SampleMoments(given, columns, rows, centre, is_indefinite=not is_semidefinite(given))
    elif n_obs is not None:
        raise InputError("n_obs goes with sample_cov. With X, it is the number of rows.")
    elif missing == "model" and np.isnan(table.values).any():
        sample = SampleMoments.of_incomplete(table.values, columns, centre)
    else:
        Y, found = moments(table.values, centre)
        sample = SampleMoments(Y, columns, len(table.values), found, table.values, is_mean_estimated=centre is None)
    variance = sample.Y.diagonal()
    usable = (variance == 0) | ((variance > SAFE_VARIANCES[0]) & (variance < SAFE_VARIANCES[1]))
    if not usable.all():
        extreme = columns.listed(np.flatnonzero(~usable))
        raise InputError(f"In {argument}, the variance of {extreme} is too extreme for floating point. Rescale it.")
    return replace(sample, Y=(sample.Y + sample.Y.T) / 2, n_dropped=n_dropped)


def _read_rows(X: Any, missing: str) -> tuple[Table, int]:
    """The rows that are used, and the number of the others. To model the gaps is to drop only the empty rows."""
    table = read_table(X, "X")
    if missing == "model":
        if (empty := np.flatnonzero(np.isnan(table.values).all(axis=0))).size:
            raise InputError(f"X has no value at all for {listed(table.names[j] for j in empty)}.")
        keep = rows_with_values(table)
    elif missing == "drop":
        if (keep := complete_rows({"X": table}, "drop")) is None:
            return table, 0
        require_enough_left(int(keep.sum()), len(keep), table.n_missing)
    else:
        try:
            complete_rows({"X": table}, "raise")
        except InputError as error:
            if not np.isnan(table.values).any():
                raise
            raise InputError(f'{error} With missing="model", their other values are used.') from None
        return table, 0
    return table.rows(keep), int(np.count_nonzero(~keep))


def rows_with_values(table: Table) -> Mask:
    """Those that are not all gaps. Infinity is refused."""
    is_missing = np.isnan(table.values)
    complete_rows({"X": replace(table, values=np.where(is_missing, 0.0, table.values))}, "raise")
    return np.count_nonzero(~is_missing, axis=1) > 0


def moments(rows: Floats, mean: Floats | None) -> tuple[Floats, Floats]:
    """The covariance and the mean. It centres `rows` in place: taking off the first row makes a constant column 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        centre = rows[0].copy() if mean is None else mean
        rows -= centre
        if mean is None:
            shift = rows.mean(axis=0)
            rows -= shift
            centre += shift
        return rows.T @ rows / len(rows), centre
