"""How results show themselves: as text and as HTML."""

from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import pandas as pd

from cvxstat.core.types import Array

_TABLE_STYLE: dict[str, Any] = {"max_rows": 60, "max_cols": 12, "float_format": "{:.6g}".format}


class Summarized:
    """Shows itself as a title, facts, tables and notes."""

    def _summary(self) -> tuple[str, dict[str, object], list[pd.DataFrame]]:
        """The title, the facts (None is left out) and the tables."""
        raise NotImplementedError

    def _notes(self) -> tuple[str, ...]:
        """Sentences that end the summary."""
        return ()

    def __repr__(self) -> str:
        title, facts, tables = self._summary()
        width = max(map(len, shown := _as_text(facts)))
        head = "\n".join([title, *(f"  {key:<{width}}  {value}" for key, value in shown.items())])
        return "\n\n".join([head, *(table.to_string(**_TABLE_STYLE) for table in tables), *self._notes()])

    def _repr_html_(self) -> str:
        title, facts, tables = self._summary()
        rows = "".join(f"<tr><th>{escape(k)}</th><td>{escape(value)}</td></tr>" for k, value in _as_text(facts).items())
        body = "".join(table.to_html(border=0, **_TABLE_STYLE) for table in tables)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        # The classes keep Jupyter from reading a $ in a name as mathematics.
        opening = '<div class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}<strong>{escape(title)}</strong><table>{rows}</table>{body}{notes}</div>"


def _as_text(facts: dict[str, object]) -> dict[str, str]:
    return {key: f"{v:.6g}" if isinstance(v, float) else str(v) for key, v in facts.items() if v is not None}


def first_few(items: Sequence[Any] | Array, most: int, text: Callable[[Any], str] = str) -> str:
    """The `text` of so many items, and then dots if there are more."""
    shown = ", ".join(map(text, items[:most]))
    return f"{shown}, ..." if len(items) > most else shown
