"""What may be said of each row beside its response: a weight, an offset, clusters, a stratum and a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import count
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices, Mask, Missing
from cvxstat.data.calibrated import CalibratedWeights
from cvxstat.data.frames import as_frame, column_names, named_columns, pandas_index
from cvxstat.data.levels import factorize, require_no_twins
from cvxstat.data.responses import read_labels, with_codes
from cvxstat.data.sampling import Sampling, SurveyDesign, TimeSeries
from cvxstat.data.tables import NoRowsError, Table, complete_rows, read_array, read_column

_CLUSTERS = ("cluster", "the second cluster")


def groupings(cluster: Any = None, strata: Any = None, time: Any = None, lags: Any = None) -> dict[str, Any]:
    """The arguments that label the rows, by name. Each is a vector or the name of a column."""
    ways = cluster_list(cluster)
    if lags is not None and (time is None or ways):
        raise InputError("lags needs time=, which puts the rows in order, and it cannot go with cluster.")
    if time is not None and strata is not None:
        raise InputError("time cannot go with strata: errors follow either a series or a survey's design.")
    if len(ways) == 2 and (time is not None or strata is not None):
        raise InputError("With time or strata, there can be only one way of clustering.")
    given = {**dict(zip(_CLUSTERS, ways, strict=False)), "strata": strata, "time": time}
    return {name: value for name, value in given.items() if value is not None}


@dataclass(frozen=True)
class RowValues:
    """One-column tables of weights, offsets, entries and the codes of `groupings`, by the name of their argument."""

    tables: Mapping[str, Table]
    lags: int | None = None
    calibration: CalibratedWeights | None = None
    strata_names: pd.Index | None = None

    @classmethod
    def read(
        cls,
        weights: Any,
        offset: Any,
        groups: Mapping[str, Any],
        source: Any,
        n_rows: int,
        lags: Any = None,
        entry: Any = None,
    ) -> Self:
        """Each is a vector or the name of a column of `source`. A weight or an offset may be one number."""
        calibration = weights if isinstance(weights, CalibratedWeights) else None
        if calibration is not None:
            weights = _calibrated_weights(calibration, groups)
        given = {"weights": weights, "offset": offset, "entry": entry}
        tables = {name: read_row_values(v, name, source, n_rows) for name, v in given.items() if v is not None}
        levels = {}
        for name, labels in groups.items():
            tables[name], levels[name] = _read_codes(labels, name, source)
        return cls(tables, None if lags is None else count(lags, "lags", 0), calibration, levels.get("strata"))

    def wanted(self, others: dict[str, Table], missing: Missing) -> Mask | None:
        """The mask of the rows that are complete, here and in the other tables, and of positive weight; or None."""
        keep = complete_rows({**others, **self.tables}, missing)
        if "weights" not in self.tables:
            return keep
        table = self.tables["weights"]
        weights = table.values[:, 0]
        if (weights < 0).any():
            row = int(np.argmax(weights < 0))
            raise InputError(f"weights must not be negative, but row {table.label(row)} has {weights[row]:g}.")
        keep = weights > 0 if keep is None else keep & (weights > 0)
        if not keep.any():
            raise NoRowsError("weights are zero on every complete row.")
        return None if keep.all() else keep

    def vector(self, name: str, rows: Indices | None) -> Floats | None:
        if name not in self.tables:
            return None
        values = self.tables[name].values[:, 0]
        return values if rows is None else values[rows]

    def clusters(self, rows: Indices | None) -> tuple[Indices, ...]:
        """The clusters of those rows, numbered from 0. Blocks of time are one more way of clustering."""
        found = []
        for name in _CLUSTERS:
            if (codes := self.vector(name, rows)) is not None:
                found.append(renumbered(codes.astype(np.intp)))
                if not found[-1].any():
                    raise InputError(f"{name} must put the rows into at least two clusters, but it has only one.")
        series = self._series(rows)
        return tuple(found) if series is None else (*found, series.blocks())

    def sampling(self, rows: Indices | None) -> Sampling:
        """What else those rows' errors must allow for."""
        if "strata" in self.tables or self.calibration is not None:
            return self._survey(rows)
        return self._series(rows)

    def _series(self, rows: Indices | None) -> TimeSeries | None:
        periods = self.vector("time", rows)
        if periods is None:
            return None
        if self.lags is not None and self.lags > np.ptp(periods):
            raise InputError(f"lags must be less than the {np.ptp(periods) + 1:.0f} distinct times, not {self.lags}.")
        return TimeSeries(periods.astype(np.intp), self.lags)

    def _survey(self, rows: Indices | None) -> SurveyDesign:
        n_rows = len(next(iter(self.tables.values())).values)
        clusters, strata = self.vector("cluster", None), self.vector("strata", None)
        clusters = np.arange(n_rows) if clusters is None else clusters
        strata = np.zeros(n_rows) if strata is None else strata
        is_known = ~np.isnan(clusters + strata)
        units = np.full(n_rows, -1)
        units[is_known] = renumbered(clusters[is_known].astype(np.intp))
        stratum_of = np.zeros(units.max() + 1, np.intp)
        stratum_of[units[is_known]] = strata[is_known]
        if not np.array_equal(stratum_of[units[is_known]], strata[is_known]):
            raise InputError(
                "Each cluster must lie within one stratum. If the clusters are numbered anew in each stratum, give "
                "each a label of its own, such as its stratum and its number joined."
            )
        lonely = np.flatnonzero(np.bincount(stratum_of) == 1)
        if len(lonely) and self.strata_names is not None:
            raise InputError(
                f"A stratum needs two rows or clusters to measure its variance, but these have only one: "
                f"{listed(self.strata_names[lonely].tolist(), 5)}. Merge each with a similar stratum."
            )
        return SurveyDesign(
            units, renumbered(stratum_of), np.arange(n_rows) if rows is None else rows, self.calibration
        )


def _calibrated_weights(calibration: CalibratedWeights, groups: Mapping[str, Any]) -> Floats | pd.Series:
    if getattr(calibration, "status", "optimal") != "optimal":
        raise InputError("weights is a calibration that is not certified, so its totals may not be met.")
    if "time" in groups or _CLUSTERS[1] in groups:
        raise InputError("Calibrated weights can go with strata and one way of clustering, but not with time.")
    return calibration.weights if calibration.index is None else pd.Series(calibration.weights, calibration.index)


def _read_codes(labels: Any, argument: str, source: Any) -> tuple[Table, pd.Index]:
    """Each row's position among the labels in their order, and those labels."""
    column, table = read_labels(_column(labels, argument, source) if isinstance(labels, str) else labels, argument)
    codes, levels = factorize(column)
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    is_text = levels.inferred_type in ("string", "bytes", "mixed", "mixed-integer")
    if argument == "time" and is_text and not (is_categorical and column.dtype.ordered):
        raise InputError(
            f"time must hold numbers, dates or an ordered categorical, since text such as {levels[0]!r} has no order."
        )
    if not is_categorical:
        require_no_twins(levels, argument, "give it a categorical dtype")
    table = with_codes(table, codes)
    return (_on_rows_of(table, source) if isinstance(labels, str) else table), levels


def renumbered(codes: Indices) -> Indices:
    """Codes without the gaps that dropped rows leave."""
    occurs = np.bincount(codes) > 0
    return codes if occurs.all() else (np.cumsum(occurs) - 1)[codes]


def cluster_list(cluster: Any) -> list[Any]:
    """The ways of clustering in the argument `cluster`: none, one or two vectors or names of columns."""
    if cluster is None or isinstance(cluster, str):
        return [] if cluster is None else [cluster]
    if isinstance(cluster, list | tuple):
        is_several = 0 < len(cluster) <= 3 and all(isinstance(way, str) or np.ndim(way) for way in cluster)
        ways = list(cluster) if is_several else [cluster]
    elif len(getattr(cluster, "shape", ())) == 2:
        frame = as_frame(cluster, "cluster")
        if frame is None:
            ways = list(np.asarray(cluster).T)
        else:
            ways = [column if cluster is frame else column.array for _, column in frame.items()]
    else:
        ways = [cluster]
    if not 1 <= len(ways) <= 2:
        raise InputError(f"cluster must be a vector or a column's name, or two of them, but it has {len(ways)}.")
    return [np.asarray(way) if isinstance(way, pd.arrays.NumpyExtensionArray) else way for way in ways]


def read_row_values(value: Any, argument: str, source: Any, n_rows: int) -> Table:
    """Weights or offsets: the name of a column of `source`, one number for all rows, or a vector."""
    if isinstance(value, str):
        return _on_rows_of(read_column(_column(value, argument, source), argument), source)
    if np.isscalar(value) or getattr(value, "shape", None) == ():
        value = np.full(n_rows, read_array(value, argument))
    return read_column(value, argument)


def _column(name: str, argument: str, source: Any) -> pd.DataFrame:
    if name not in (column_names(source, "X") or ()):
        raise InputError(f"{argument}={name!r} must name a column of the frame, and there is no such column.")
    return named_columns(source, "X", [name])


def _on_rows_of(table: Table, source: Any) -> Table:
    return Table(table.values, table.names, pandas_index(source), labelled=True)
