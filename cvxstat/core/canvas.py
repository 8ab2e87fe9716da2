"""What every plot needs: axes, labels that stay text, and the table of drawing functions."""

import re
from functools import singledispatch
from typing import TYPE_CHECKING, Any

from cvxstat.core.arguments import require_extra
from cvxstat.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_UNLABELLED = re.compile(r"|_nolegend_|_(child|container)\d+")  # what matplotlib calls an artist without a label


@singledispatch
def draw(subject: object, ax: "Axes") -> None:
    """Draw `subject` on `ax`. Each family's ``plot.py`` registers its own types."""
    raise InputError(f"There is no plot of a {type(subject).__name__}.")


class Plottable:
    """Has a picture. matplotlib is imported only when one is asked for."""

    def plot(self, ax: "Axes | None" = None, **options: Any) -> "Axes":
        """Draw this on the matplotlib axes `ax`, or on new ones, and return them. The manual lists the options."""
        if ax is None:
            pyplot = require_extra("matplotlib.pyplot", "matplotlib", "Plotting")
            ax = pyplot.subplots(layout="constrained")[1]
        draw(self, ax, **options)
        return ax


def legend(ax: "Axes", **options: Any) -> None:
    """The legend of all that has a label. matplotlib's own would leave out a user's name that starts with ``_``."""
    kinds = {*ax.lines, *ax.patches, *ax.collections}
    drawn = [one for one in ax.get_children() if one in kinds]  # in the order of drawing
    handles = [one for one in (*drawn, *ax.containers) if not _UNLABELLED.fullmatch(str(one.get_label() or ""))]
    shown = ax.legend(handles, ["label"] * len(handles), **options)
    for entry, handle in zip(shown.get_texts(), handles, strict=True):
        entry.set_text(handle.get_label())


def text(label: object) -> str:
    """A user's label, which matplotlib must not read as mathematics."""
    return str(label).replace("$", r"\$")
