"""Pictures of detectors: the trade-off curve with an operating point, or the detection matrix."""

from typing import TYPE_CHECKING

import numpy as np

from cvxstat.core.canvas import draw, text
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.detection.curve import TradeOffCurve, trade_off
from cvxstat.detection.result import Detector

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

MOST_MARKED = 30  # vertices
MOST_ANNOTATED = 10  # hypotheses
MOST_LABELLED = 30  # hypotheses
LEAST_PLOTTED_RATE = 1e-12  # where logarithmic axes begin, unless the operating point lies lower
AXIS_MARGIN = 10  # the factor between the operating point and the edge of logarithmic axes
DARK = 0.6  # the share of the colour scale from which a cell needs white text
POINTS_PER_AXIS = 400


@draw.register(TradeOffCurve)
def _curve(curve: TradeOffCurve, ax: "Axes", *, log: bool = False) -> None:
    _trace(curve, ax, LEAST_PLOTTED_RATE if log else None, label=None)
    ax.set_title(f"Trade-off curve, AUC {curve.auc:.4g}")


@draw.register(Detector)
def _detector(detector: Detector, ax: "Axes", *, log: bool = False) -> None:
    if len(detector.hypotheses) == 2 and detector.decisions.equals(detector.hypotheses):
        _operating_point(detector, ax, log)
    else:
        _detection_matrix(detector, ax, log)


def _operating_point(detector: Detector, ax: "Axes", log: bool) -> None:
    """Each model's curve and the rule's rates under it, and the worst case where that is another point."""
    models = np.array(detector.likelihoods, ndmin=3)
    matrices = detector.rule @ models
    points = np.column_stack([matrices[:, 1, 0], matrices[:, 0, 1]])
    if log and not points.all():
        raise InputError("An error rate of this detector is 0, which log=True cannot show.")
    least = min(LEAST_PLOTTED_RATE, points.min() / AXIS_MARGIN) if log else None
    for s, (model, point) in enumerate(zip(models, points, strict=True)):
        single = len(models) == 1
        curve = trade_off(model[:, 0], model[:, 1], detector.hypotheses)
        line = _trace(curve, ax, least, label="best possible" if single else f"model {s}")
        label = f"this rule: {point[0]:.3g}, {point[1]:.3g}" if single else None
        ax.plot(*point, "o", color="C3" if single else line.get_color(), label=label, clip_on=False, zorder=3)
    worst = detector.error_rates
    if len(models) > 1 or not np.allclose(worst, points[0], atol=0):
        ax.plot(*worst, "kx", label=f"worst case: {worst[0]:.3g}, {worst[1]:.3g}", clip_on=False, zorder=4)
    ax.set_title("Trade-off curve and operating point")
    ax.legend(loc="lower left" if log else "upper right")


def _trace(curve: TradeOffCurve, ax: "Axes", least: float | None, label: str | None) -> "Line2D":
    """Draw a curve, on logarithmic axes from `least` if that is given, and return its line."""
    x = curve.false_positive
    y = curve.false_negative
    if least is None:
        (line,) = ax.plot(x, y, marker="." if len(x) <= MOST_MARKED else None, label=label)
        ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    else:
        (line,) = ax.plot(*_bent(x, y, least), label=label)
        ax.set(xscale="log", yscale="log", xlim=(least, 1.5), ylim=(least, 1.5))
    null, alternative = map(text, curve.hypotheses)
    ax.set_xlabel(f"false positives: P(decide {alternative} | {null})")
    ax.set_ylabel(f"false negatives: P(decide {null} | {alternative})")
    return line


def _bent(x: Floats, y: Floats, least: float) -> tuple[Floats, Floats]:
    """The vertices and points between them, since logarithmic axes bend the straight segments."""
    grid = np.geomspace(least / AXIS_MARGIN, 1, POINTS_PER_AXIS)
    falling = np.r_[True, np.diff(y) < 0]
    across = np.r_[x, grid, np.interp(grid, y[falling][::-1], x[falling][::-1])]
    down = np.r_[y, np.interp(grid, x, y), np.minimum(grid, y[0])]
    order = np.lexsort((-down, across))
    return across[order], down[order]


def _detection_matrix(detector: Detector, ax: "Axes", log: bool) -> None:
    """For a stack, each column comes from the model under which its hypothesis fares worst."""
    matrices = np.array(detector.detection_matrix, ndmin=3)
    every = np.arange(len(detector.hypotheses))
    is_right = np.equal.outer(detector.decisions.to_numpy(object), detector.hypotheses.to_numpy(object))
    matrix = matrices[(matrices * is_right).sum(axis=1).argmin(axis=0), :, every].T
    least = matrix[matrix > 0].min() / AXIS_MARGIN if log else 0
    image = ax.imshow(matrix, cmap="Blues", norm="log" if log else "linear", vmin=least, vmax=1)
    ax.figure.colorbar(image, ax=ax, label="probability")
    if max(matrix.shape) <= MOST_LABELLED:
        ax.set_xticks(every, list(map(text, detector.hypotheses)), rotation=30, ha="right", rotation_mode="anchor")
        ax.set_yticks(np.arange(len(matrix)), list(map(text, detector.decisions)))
    if max(matrix.shape) <= MOST_ANNOTATED:
        is_dark = np.ma.filled(image.norm(matrix), 0) > DARK
        for (i, j), value in np.ndenumerate(matrix):
            ax.text(j, i, f"{value:.2g}", ha="center", va="center", color="white" if is_dark[i, j] else "black")
    title = "Detection matrix" if len(matrices) == 1 else "Detection matrix, each column at its worst"
    ax.set(xlabel="truth", ylabel="decision", title=title)
