"""Pictures of regressions: coefficients with their intervals, and the mean against one variable with its band."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice, number
from cvxstat.core.canvas import draw, legend, text
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats, Indices
from cvxstat.data.formulas.reading import INTERCEPT
from cvxstat.inference.estimates import flat_labels
from cvxstat.inference.fit import Fit
from cvxstat.inference.intervals.bootstrap import Bootstrap
from cvxstat.inference.reports.panels import DODGE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_COEFFICIENTS = 40
MOST_POINTS = 5000
CURVE_POINTS = 200  # points on a curve
_DATA = "cvxstat data"  # marks the scatter of the rows, which an overlaid curve does not draw again


@draw.register(Fit)
def _fit(
    fit: Fit,
    ax: "Axes",
    *,
    kind: str | None = None,
    variable: str | None = None,
    level: float = 0.95,
    label: str | None = None,
) -> None:
    """`kind` is "curve", the default with a `variable` or for a model in one variable, or "coefficients"."""
    choice(kind, "kind", (None, "curve", "coefficients"))
    level = number(level, "level", 0, 1)
    if variable is not None:
        if kind == "coefficients":
            raise InputError('variable draws a curve, so it cannot go with kind="coefficients".')
        _effect(fit, variable, ax, level, label)
    elif kind == "coefficients" or (kind is None and fit._points is None):
        chosen, title = _largest(fit)
        _coefficients(fit._coefficients(chosen, level, tests=False), ax, title, f"{100 * level:g}% intervals", label)
    elif fit._points is None:
        raise InputError('kind="curve" needs a model in one numeric variable with no offset, or else variable="name".')
    else:
        _fitted_curve(fit, *fit._points, ax, level, label)


@draw.register(Bootstrap)
def _bootstrap(result: Bootstrap, ax: "Axes", *, level: float = 0.95, label: str | None = None) -> None:
    chosen, title = _largest(result.fit)
    _coefficients(result.to_frame(level).iloc[chosen], ax, title, f"{100 * level:g}% bootstrap intervals", label)


def _largest(fit: Fit) -> tuple[Indices, str]:
    """The positions of the parameters to show, and a title. Intercepts are in other units, so they are left out."""
    params = fit.params
    chosen = np.arange(len(params) - fit.coef.size if fit.coef.size else 0, len(params))
    if len(chosen) <= MOST_COEFFICIENTS:
        return chosen, "Coefficients" if fit.coef.size else INTERCEPT
    largest = np.argsort(-np.abs(params[chosen]), kind="stable")[:MOST_COEFFICIENTS]
    return chosen[np.sort(largest)], f"The {MOST_COEFFICIENTS} largest of {len(chosen):,} coefficients"


def _coefficients(table: pd.DataFrame, ax: "Axes", title: str, intervals: str, label: str | None) -> None:
    places = np.arange(len(table))
    moved = places + DODGE * sum(line.get_marker() == "o" for line in ax.lines)
    known = np.isfinite(table[["low", "high"]]).all(axis=1).to_numpy()
    ax.axvline(0, color="0.7", linewidth=0.8)
    (points,) = ax.plot(table["estimate"][known], moved[known], "o", label=label and text(label))
    ax.hlines(moved[known], table["low"][known], table["high"][known], color=points.get_color())
    if not known.all():
        ax.plot(
            table["estimate"][~known], moved[~known], "D", color=points.get_color(), mfc="none", label="no interval"
        )
    if label or (known.any() and not known.all()):
        legend(ax)
    names = [text(name) for name in flat_labels(table.index)]
    ax.set_yticks(places, names, fontsize="small" if len(table) > MOST_COEFFICIENTS / 2 else None)
    ax.set(xlabel="estimate", ylim=(len(table) - 0.5, -0.5), title=f"{title}, {intervals}" if known.any() else title)


def _fitted_curve(fit: Fit, x: Floats, y: Floats, ax: "Axes", level: float, label: str | None) -> None:
    name = fit._columns.covariate_names[0]
    has_points = y.ndim == 1 and (fit._responses is None or fit._means.is_linear)
    if has_points and not any(drawn.get_gid() == _DATA for drawn in ax.collections):
        shown = np.random.default_rng(0).permutation(len(x))[:MOST_POINTS]
        rows = "data" if len(shown) == len(x) else f"{len(shown):,} of {len(x):,} rows"
        ax.scatter(x[shown], y[shown], s=12, color="0.5", alpha=0.6, linewidths=0, label=rows, gid=_DATA)
    grid = np.linspace(x.min(), x.max(), CURVE_POINTS)
    table = fit._mean_intervals(fit._columns.matrix({name: grid}), 0.0, level, variables=pd.DataFrame({name: grid}))
    _means(fit, name, grid, table, ax, label)
    legend(ax)


def _effect(fit: Fit, name: str, ax: "Axes", level: float, label: str | None) -> None:
    """The other variables are at their median or commonest level, and any offset is 0."""
    fit._require_rows("a variable's plot")
    covariate = fit._columns.covariate(name)
    is_number = covariate.kind == "number"
    values = np.linspace(covariate.low, covariate.high, CURVE_POINTS) if is_number else list(covariate.levels)
    table = fit._mean_intervals(fit._columns.typical(name, values), 0.0, level, variables=pd.DataFrame({name: values}))
    _means(fit, name, np.asarray(values) if is_number else None, table, ax, label)
    if not is_number:
        ax.set_xticks(np.arange(len(values)), [text(value) for value in values])
    others = ", with the other variables at typical values" if len(fit._columns.covariate_names) > 1 else ""
    ax.set_title(f"{100 * level:g}% intervals{others}", fontsize="medium")
    if label or fit._responses is not None or len(ax.lines) > 1:
        legend(ax)


def _means(fit: Fit, name: str, grid: Floats | None, table: dict[str, Floats], ax: "Axes", label: str | None) -> None:
    """A curve with its band for each response, or with no `grid`, a point with its interval at each level."""
    columns = [np.reshape(table[column], (len(table[column]), -1)).T for column in ("mean", "low", "high")]
    for response, mean, low, high in zip(fit._responses or [None], *columns, strict=True):
        own = label or (f"fit {len(ax.lines) + 1}" if ax.lines else "fit")
        caption = text(own if response is None else f"{label}: {response}" if label else response)
        if grid is None:
            places = np.arange(len(mean)) + DODGE * len(ax.lines)
            (points,) = ax.plot(places, mean, "o", label=caption)
            ax.vlines(places, low, high, color=points.get_color())
        else:
            (curve,) = ax.plot(grid, mean, label=caption)
            ax.fill_between(grid, low, high, color=curve.get_color(), alpha=0.2, linewidth=0)
    ax.set(xlabel=text(name), ylabel=text(fit._predicted))
