"""What is known of partitioned rows after one pass: their number, and a few of them that show every level."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from cvxstat.core.errors import InputError
from cvxstat.core.types import Indices
from cvxstat.data.columns import Columns
from cvxstat.data.dask.transforms import needs_compute
from cvxstat.data.formulas.terms import frame_of
from cvxstat.data.frames import holds_numbers

MOST_LEVELS = 100_000  # beyond which a factor is more likely an identifier, whose levels would grow with the rows
_LEVEL = "\0level of "


@dataclass(frozen=True)
class Survey:
    """Of some partitions: the rows that each keeps, the rows given in all, and `examples` of the kept ones.

    The examples hold the least and the greatest value of each number, and one row at each level of each factor.
    `counts` are the rows at each level of the terms that hold text. Without a formula, `columns` are the model's.
    """

    sizes: tuple[int, ...]
    n_given: int
    examples: pd.DataFrame | None = None
    counts: Mapping[str, pd.Series] = field(default_factory=dict)
    columns: Columns | None = None

    def factor(self, name: str) -> pd.Series:
        """Every value that a factor takes."""
        assert self.examples is not None
        return self.examples[_LEVEL + name].rename("y")

    @classmethod
    def of(
        cls, n_given: int, frame: pd.DataFrame, factors: Mapping[str, pd.Series], counts: Mapping[str, pd.Series]
    ) -> Self:
        """`frame` holds the variables on one partition's kept rows, and `factors` the values of its factors there."""
        labels = {_LEVEL + name: values for name, values in factors.items()}
        return cls((len(frame),), n_given, _examples({name: frame[name] for name in frame.columns} | labels), counts)

    @classmethod
    def merged(cls, *surveys: Self) -> Self:
        frames = [survey.examples for survey in surveys if survey.examples is not None]
        counts: dict[str, pd.Series] = {}
        for survey in surveys:
            counts |= {
                name: n.add(counts[name], fill_value=0) if name in counts else n for name, n in survey.counts.items()
            }
        return cls(
            tuple(size for survey in surveys for size in survey.sizes),
            sum(survey.n_given for survey in surveys),
            _examples(_stacked(frames)) if frames else None,
            counts,
            next((survey.columns for survey in surveys if survey.columns), None),
        )


def _examples(columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    rows: list[Indices] = [np.array([0])]
    for name, column in columns.items():
        is_factor = name.startswith(_LEVEL)
        if holds_numbers(column) and not is_factor:
            rows.append(np.array([column.to_numpy().argmin(), column.to_numpy().argmax()]))
            continue
        firsts = np.flatnonzero(~column.duplicated())
        if is_factor and len(firsts) > MOST_LEVELS:
            term = name.removeprefix(_LEVEL)
            raise needs_compute(f"The factor {term!r} has over {MOST_LEVELS:,} levels, which is too many to learn")
        rows.append(firsts[:MOST_LEVELS])
    kept = np.unique(np.concatenate(rows))
    return frame_of({name: column.iloc[kept] for name, column in columns.items()}, len(kept))


def _stacked(frames: Sequence[pd.DataFrame]) -> dict[str, pd.Series]:
    names: Iterable[str] = dict.fromkeys(name for frame in frames for name in frame.columns)
    columns = {}
    for name in names:
        if any(name not in frame for frame in frames):
            raise InputError(f"{name.removeprefix(_LEVEL)!r} holds numbers in some partitions and text in others.")
        columns[name] = _joined(name.removeprefix(_LEVEL), [frame[name] for frame in frames])
    return columns


def _joined(name: str, columns: Sequence[pd.Series]) -> pd.Series:
    """One column from its partitions, each of which may know only its own categories."""
    dtypes = [column.dtype for column in columns if isinstance(column.dtype, pd.CategoricalDtype)]
    if len(dtypes) < len(columns):
        return pd.concat(columns, ignore_index=True)
    fullest = max(dtypes, key=lambda dtype: len(dtype.categories))
    if all(_is_within(dtype, fullest) for dtype in dtypes):
        return pd.concat([column.cat.set_categories(fullest.categories) for column in columns], ignore_index=True)
    if all(dtype.categories.is_monotonic_increasing and not dtype.ordered for dtype in dtypes):
        with suppress(TypeError):  # if their types differ
            return pd.Series(union_categoricals(columns, sort_categories=True))
    raise InputError(
        f"The categories of {name!r} differ between partitions, in their order or their type. "
        "Give them all one pd.CategoricalDtype."
    )


def _is_within(dtype: pd.CategoricalDtype, other: pd.CategoricalDtype) -> bool:
    """Whether the categories are among the other's, in the same order."""
    places = other.categories.get_indexer(dtype.categories)
    return dtype.ordered == other.ordered and bool((np.diff(places, prepend=-1) > 0).all())
