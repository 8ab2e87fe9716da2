"""The picture of a path: its estimates above, and the loss that chose among them below."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvxstat.core.canvas import draw, legend, text
from cvxstat.problems.path import Path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_NAMED = 6  # the largest estimates, which get a colour and a name
MOST_DRAWN = 300


@draw.register(Path)
def _path(path: Path, ax: "Axes", *, estimates: bool = True) -> None:
    """The loss goes on `ax`, which gives up its upper half to the estimates if it is a subplot."""
    _losses(path, ax)
    place = ax.get_subplotspec()
    if estimates and place is not None:
        halves = place.subgridspec(2, 1)
        ax.set_subplotspec(halves[1])
        _estimates(path, ax.figure.add_subplot(halves[0], sharex=ax))


def _losses(path: Path, ax: "Axes") -> None:
    selection = path.selection
    order = np.argsort(path.strengths)
    strengths = path.strengths[order]
    losses = selection.losses[order]
    errors = selection.errors[order]
    ax.plot(strengths, losses, marker=".")
    ax.fill_between(strengths, losses - errors, losses + errors, alpha=0.2, linewidth=0)
    ax.set(xlabel=path.model.strength_name, ylabel=path.model.loss_name, xscale="log" if strengths.all() else "linear")
    if selection.best is not None:
        label = f"best: {path.model.strength_name} = {path.best_strength:.3g}"
        ax.plot(path.best_strength, selection.losses[selection.best], "o", color="C3", label=label)
        ax.legend()


def _estimates(path: Path, ax: "Axes") -> None:
    table = pd.DataFrame([path.model.estimates(fit) for fit in path]).fillna(0.0)
    table = table.set_axis(path.strengths).sort_index()
    ranked = table if path.selection.best is None else table.loc[[path.best_strength]]
    largest = np.lexsort([-table.abs().max(), -ranked.abs().max()])[:MOST_DRAWN]
    for rank, column in enumerate(largest):
        if rank < MOST_NAMED:
            ax.plot(table.iloc[:, column], label=text(table.columns[column]))
        else:
            ax.plot(table.iloc[:, column], color="0.75", linewidth=0.6, zorder=1)
    if path.selection.best is not None:
        ax.axvline(path.best_strength, color="C3", linestyle=":")
    if largest.size:
        legend(ax, fontsize="x-small", loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
    ax.set_ylabel(path.model.estimate_name)
    ax.tick_params(labelbottom=False)
