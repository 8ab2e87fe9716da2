"""The partial correlations of an estimated covariance, as a matrix or as a network."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from cvxstat.core.arguments import choice, require_extra
from cvxstat.core.canvas import draw, text
from cvxstat.core.types import Floats, Indices
from cvxstat.logdet.result import CovarianceFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LABELS = 40  # on an axis of the matrix
MOST_NAMED_NODES = 100
WIDEST_EDGE = 5.0  # points
CHARACTER = 0.045  # the margin that each letter of a name needs, over the circle's radius
LONGEST_NAME = 30  # letters; a longer one may leave the axes
BEND = 0.45  # how far towards the centre an edge's control point lies


@draw.register(CovarianceFit)
def _fit(fit: CovarianceFit, ax: "Axes", *, kind: str = "matrix") -> None:
    drawings = {"matrix": _matrix, "network": _network}
    partial = fit.partial_correlation
    np.fill_diagonal(partial, 0)
    drawings[choice(kind, "kind", tuple(drawings))](partial, fit.names, ax)
    n = len(partial)
    ax.set_title(f"{fit.n_edges} of {n * (n - 1) // 2} pairs linked, given the rest")


def _matrix(partial: Floats, names: tuple[str, ...], ax: "Axes") -> None:
    """White is an exact zero, so that even the weakest edge shows."""
    n = len(names)
    strongest = np.abs(partial).max() or 1.0
    colours = require_extra("matplotlib", "matplotlib", "Plotting").colormaps["coolwarm"].with_extremes(bad="white")
    image = ax.imshow(np.ma.masked_equal(partial, 0), cmap=colours, vmin=-strongest, vmax=strongest)
    ax.figure.colorbar(image, ax=ax, label="partial correlation")
    ticks = range(0, n, -(-n // MOST_LABELS))
    labels = [text(names[k]) for k in ticks]
    size = "medium" if n <= MOST_LABELS / 2 else "x-small"
    ax.set_xticks(ticks, labels, rotation=90, fontsize=size)
    ax.set_yticks(ticks, labels, fontsize=size)


def _network(partial: Floats, names: tuple[str, ...], ax: "Axes") -> None:
    """The variables lie on a circle, with linked ones close together. A wider edge is a stronger one."""
    from matplotlib.collections import LineCollection

    n = len(names)
    angles = 2 * np.pi * (np.argsort(_neighbours_first(partial)) + 0.5) / n
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    strongest = np.abs(partial).max() or 1.0
    for sign, label, colour in (1, "positive", "C3"), (-1, "negative", "C0"):
        i, j = np.nonzero(np.triu(sign * partial > 0))
        widths = WIDEST_EDGE * np.maximum(np.abs(partial[i, j]) / strongest, 0.05)
        ax.add_collection(
            LineCollection(list(_arcs(places[i], places[j])), linewidths=widths, colors=colour, alpha=0.7)
        )
        ax.plot([], [], color=colour, label=f"{label} partial correlation")
    ax.plot(*places.T, "o", color="0.2", markersize=6 if n <= MOST_LABELS else 2)

    for name, angle, (x, y) in zip(names if n <= MOST_NAMED_NODES else (), angles, 1.06 * places, strict=False):
        ax.text(
            x,
            y,
            text(name),
            rotation=np.degrees(angle) + 180 * (x < 0),
            rotation_mode="anchor",
            ha="right" if x < 0 else "left",
            va="center",
            fontsize="small" if n <= MOST_LABELS else "xx-small",
        )
    limit = 1.2 + CHARACTER * min(max(map(len, names)), LONGEST_NAME)
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), aspect="equal")
    ax.set_axis_off()
    ax.legend(loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2, fontsize="small", frameon=False)


def _neighbours_first(partial: Floats) -> Indices:
    """An order of the variables in which strongly linked ones are adjacent."""
    if len(partial) < 3:
        return np.arange(len(partial))
    distances = squareform(np.maximum(1 - np.abs(partial), 0), checks=False)
    return hierarchy.leaves_list(hierarchy.linkage(distances, "average", optimal_ordering=True))


def _arcs(starts: Floats, ends: Floats) -> Floats:
    """Quadratic Bézier curves that bend towards the centre: edges by points by 2."""
    t = np.linspace(0, 1, 20)[:, None]
    controls = (1 - BEND) * (starts + ends) / 2
    return (1 - t) ** 2 * starts[:, None] + 2 * t * (1 - t) * controls[:, None] + t**2 * ends[:, None]
