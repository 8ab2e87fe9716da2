"""The saddle-point density of a row's response."""

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import stats

from cvxstat.core.canvas import draw, text
from cvxstat.inference.fit import Fit
from cvxstat.saddlepoint.density.row_density import RowDensity
from cvxstat.saddlepoint.result import AMLFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SPAN = 4.0  # standard deviations on each side
LOG_SPAN = 6.0
DECADES = 9  # of a logarithmic axis


@draw.register(RowDensity)
def _density(density: RowDensity, ax: "Axes", *, log: bool = False) -> None:
    mean = density.mean
    std = density.std
    span = (LOG_SPAN if log else SPAN) * std
    y = np.linspace(min(mean - span, density.observed), max(mean + span, density.observed), 601)
    heights = np.exp(density.logpdf(y))
    ax.plot(y, heights, label="fitted")
    ax.plot(y, stats.norm.pdf(y, mean, std), linestyle="--", label="Gaussian")
    ax.axvline(density.observed, color="black", linewidth=0.8, label="observed")
    if log:
        ax.set(yscale="log", ylim=(10.0**-DECADES / std, 2 * max(heights.max(), 1 / std)))
    ax.set(xlabel=text(density.name), ylabel="density")
    ax.legend()


@draw.register(AMLFit)
def _fit(fit: AMLFit, ax: "Axes", *, row: int | None = None, **options: Any) -> None:
    """The density of the response in a `row`; without one, what any fit shows."""
    if row is None:
        draw.dispatch(Fit)(fit, ax, **options)
    else:
        draw(fit.density(row), ax, **options)
