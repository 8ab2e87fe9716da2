"""One figure with a panel for each variable's contrasts."""

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvxstat.core.arguments import require_extra
from cvxstat.core.canvas import legend, text
from cvxstat.core.errors import InputError
from cvxstat.data.columns import Columns

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 36
PANEL_INCHES = (3.6, 2.8)
PANEL_POINTS = 100  # points on a curve
MOST_LABELS = 30  # of a factor's levels
MOST_LETTERS = 36  # in all the labels of a panel, beyond which they are slanted
DODGE = 0.15  # of the distance between levels, by which each further set of intervals is moved aside


def draw_terms(
    columns: Columns, names: list[str], contrasts: Callable[..., pd.DataFrame], exp: bool, is_linear: bool
) -> "Figure":
    """`contrasts` takes a variable's name, `at` and `base`. `is_linear` if η is the mean response itself."""
    if len(names) > MOST_PANELS:
        raise InputError(f"A figure holds up to {MOST_PANELS} panels, not {len(names):,}. Choose some as variables=.")
    tables = [_table(columns, name, contrasts) for name in names]
    pyplot = require_extra("matplotlib.pyplot", "matplotlib", "Plotting")
    across = int(np.ceil(np.sqrt(len(names))))
    down = -(-len(names) // across)
    figure = pyplot.figure(figsize=np.multiply(PANEL_INCHES, (across, down)), layout="constrained")
    for place, (name, (table, base, is_curve)) in enumerate(zip(names, tables, strict=True), start=1):
        ax = figure.add_subplot(down, across, place)
        ax.axhline(1 if exp else 0, color="0.7", linewidth=0.8)
        _panel(ax, table, is_curve)
        against = f"{base:g}" if isinstance(base, float) else base
        ax.set(xlabel=text(name), ylabel=text(f"{'ratio to' if exp else 'difference from'} {against}"))
    figure.suptitle(text(f"Effects on {columns.response}" + ("" if exp or is_linear else ", on the link's scale")))
    return figure


def _table(columns: Columns, name: str, contrasts: Callable[..., pd.DataFrame]) -> tuple[pd.DataFrame, Hashable, bool]:
    """The contrasts against the median or the commonest level; that value; and whether they make a curve."""
    covariate = columns.covariate(name)
    values = columns.values(name)
    is_curve = covariate.kind == "number" and values.nunique() > 2
    base = float(values.median()) if is_curve else values.mode().tolist()[0]
    at = np.linspace(covariate.low, covariate.high, PANEL_POINTS) if is_curve else None
    return contrasts(name, at=at, base=base), base, is_curve


def _panel(ax: "Axes", table: pd.DataFrame, is_curve: bool) -> None:
    has_outputs = table.index.nlevels > 1
    parts = table.groupby(level=1, sort=False) if has_outputs else [(None, table)]
    values = table.index.get_level_values(0).unique()
    for count, (output, part) in enumerate(parts):
        label = None if output is None else text(output)
        if is_curve:
            (curve,) = ax.plot(values, part["estimate"], label=label)
            ax.fill_between(values, part["low"], part["high"], color=curve.get_color(), alpha=0.2, linewidth=0)
        else:
            places = np.arange(len(values)) + DODGE * count
            (points,) = ax.plot(places, part["estimate"], "o", label=label)
            ax.vlines(places, part["low"], part["high"], color=points.get_color())
    if not is_curve:
        shown = np.arange(0, len(values), -(-len(values) // MOST_LABELS))
        labels = [text(value) for value in values[shown]]
        is_slanted = sum(map(len, labels)) > MOST_LETTERS
        ax.set_xlim(-0.5, len(values) - 0.5)
        ax.set_xticks(shown, labels, rotation=45 if is_slanted else 0, ha="right" if is_slanted else "center")
    if has_outputs:
        legend(ax)
