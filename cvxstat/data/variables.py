"""cvxpy variables whose entries can be selected by name."""

import sys
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed

Labels = Sequence[Sequence[Hashable] | None]


class NamedVariable(cp.Variable):
    """A variable that takes strings as indices. Integers are positions, and are refused where they could be labels.

    `labels` holds the names along each axis, or None. `others` are variables that a name reaches from this one, and
    the name `itself` reaches this one.
    """

    def __init__(
        self,
        shape: int | tuple[int, ...],
        name: str,
        labels: Labels = (),
        others: Mapping[str, cp.Expression] | None = None,
        itself: str | None = None,
        **attributes: Any,
    ) -> None:
        super().__init__(shape, name=name, **attributes)
        self._labels = labels
        self._others = dict(others or {}) | ({itself: self} if itself else {})
        self._lookups: dict[int, dict[str, int]] = {}

    def __getitem__(self, key: Any) -> cp.Expression:
        first, *rest = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, str) and first in self._others:
            return self._others[first][tuple(rest)] if rest else self._others[first]
        if _is_names(first) and any(name in self._others for name in first):
            parts = [self[(name, *rest)] for name in first]
            return cp.vstack(parts) if self.ndim > 1 and parts[0].ndim else cp.hstack(parts)
        # cvxpy and cvxstat always mean positions.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        by_user = not caller.startswith(("cvxpy.", "cvxstat."))
        positions = tuple(self._positions(part, axis, by_user) for axis, part in enumerate([first, *rest]))
        return super().__getitem__(positions if rest else positions[0])

    def __iter__(self) -> Iterator[cp.Expression]:
        if not self.shape:
            raise TypeError(f"{self.name()} is one number, so it has no entries.")
        return (self[position] for position in range(self.shape[0]))

    __hash__ = cp.Variable.__hash__

    def __eq__(self, other: Any) -> Any:
        return super().__eq__(self._in_order(other))

    def __le__(self, other: Any) -> Any:
        return super().__le__(self._in_order(other))

    def __ge__(self, other: Any) -> Any:
        return super().__ge__(self._in_order(other))

    def __sub__(self, other: Any) -> Any:
        return super().__sub__(self._in_order(other))

    def __matmul__(self, other: Any) -> Any:
        return super().__matmul__(self._in_order(other))

    def _in_order(self, other: Any) -> Any:
        """Entries match by position, so refuse a series that has this vector's names in another order."""
        if isinstance(other, pd.Series) and self.ndim == 1 and self._labels and self._labels[0] is not None:
            names = list(self._lookup(0))
            given = [str(label) for label in other.index]
            if given != names and set(given) == set(names):
                raise InputError(f"A series matches {self.name()} by position. Order it as {listed(names, 30)}.")
        return other

    def _lookup(self, axis: int) -> dict[str, int]:
        """The position of each label, as text."""
        if axis not in self._lookups:
            labels = self._labels[axis] if axis < len(self._labels) else None
            self._lookups[axis] = {str(label): place for place, label in enumerate(() if labels is None else labels)}
        return self._lookups[axis]

    def _positions(self, key: Any, axis: int, by_user: bool) -> Any:
        if isinstance(key, slice):
            return key
        position = self._lookup(axis)
        if isinstance(key, str):
            return position[key] if key in position else self._group(key, axis)
        if _is_names(key):
            return [place for name in key for place in np.atleast_1d(self._positions(name, axis, by_user)).tolist()]
        if by_user and position and np.asarray(key).dtype.kind in "iu":
            for number in np.ravel(key).tolist():
                if position.get(str(number), number) != number:
                    raise InputError(
                        f"The index {number} is ambiguous: it is a position, and also the label of the entry of "
                        f"{self.name()} at position {position[str(number)]}. Write '{number}' in quotes for the label, "
                        f"or the slice {number}:{number + 1 or ''} for the position."
                    )
        return key

    def _group(self, name: str, axis: int) -> list[int]:
        """The positions that belong to a name which is no single entry's."""
        known = [*self._others, *self._lookup(axis)] if axis == 0 else list(self._lookup(axis))
        choices = f"The names are {listed(known, 30)}." if known else "Select by position."
        raise InputError(f"{self.name()} has no entry named {name!r}. {choices}")


def _is_names(key: Any) -> bool:
    is_vector = isinstance(key, list | np.ndarray | pd.Index) and np.ndim(key) == 1
    return is_vector and len(key) > 0 and isinstance(key[0], str)
