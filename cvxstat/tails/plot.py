"""Pictures of the proofs: Chebyshev's quadratic with the worst law, and Chernoff's exponent."""

from typing import TYPE_CHECKING

import numpy as np

from cvxstat.core.canvas import draw, text
from cvxstat.core.errors import InputError
from cvxstat.tails.result import ChebyshevBound, ChernoffBound

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GRID_POINTS = 301
WINDOW = 1.5  # times the furthest of the atoms outside, or of two standard deviations
LARGEST_DOT = 400  # square points, for a mass of 1


@draw.register(ChebyshevBound)
def _chebyshev(worst: ChebyshevBound, ax: "Axes") -> None:
    points, masses, (A, b, _) = worst.points, worst.probabilities, worst._region
    n = points.shape[1]
    if n > 2:
        raise InputError(f"The picture of Chebyshev's bound is for one or two variables, and this has {n}.")
    mean = masses @ points
    furthest = np.abs(points[worst.outside] - mean).max(axis=0, initial=0)
    if worst.matrix is not None and n == 1:  # an end of the interval may touch a face that has no atom
        furthest = np.maximum(furthest, np.abs(mean - worst.center) + worst.matrix[0] ** -0.5)
    radii = WINDOW * np.maximum(furthest, 2 * np.sqrt(masses @ (points - mean) ** 2))
    axes = [
        np.linspace(middle - radius, middle + radius, GRID_POINTS) for middle, radius in zip(mean, radii, strict=True)
    ]
    grid = np.stack(np.meshgrid(*axes), axis=-1, dtype=float)
    excess = (grid @ A.T - b).max(axis=-1)
    lifted = np.concatenate([grid, np.ones((*excess.shape, 1))], axis=-1)
    quadratic = np.vecdot(lifted @ worst.quadratic, lifted)
    if n == 1:
        ax.fill_between(axes[0], 1.0 * (excess >= 0), color="0.85", label="outside")
        ax.plot(axes[0], quadratic, label="the quadratic")
        ax.vlines(points[:, 0], 0, masses, color="C3")
        ax.plot(points[:, 0], masses, "o", color="C3", label="the worst law")
        ax.set(ylim=(0, WINDOW))
    else:
        ax.contourf(*axes, excess, [0, np.inf], colors="0.85")
        if quadratic.min() < 1 < quadratic.max():
            ax.contour(*axes, quadratic, [1], colors="C0")
        ax.scatter(*points.T, LARGEST_DOT * np.sqrt(masses) / 2, "C3", label="the worst law", zorder=3)
        ax.set(ylim=axes[1][[0, -1]], ylabel=text(worst._region.labels[1]))
    ax.set(
        xlim=axes[0][[0, -1]], xlabel=text(worst._region.labels[0]), title=f"Chance outside: at most {worst.bound:.4g}"
    )
    ax.legend()


@draw.register(ChernoffBound)
def _chernoff(found: ChernoffBound, ax: "Axes") -> None:
    if found._tilted is None:
        raise InputError("The event has no mass, so there are no multipliers to draw.")
    multiples = np.linspace(0, 2, GRID_POINTS)
    exponents = np.array([found._exponent.at(multiple * found._tilted.u).value for multiple in multiples])
    ax.plot(multiples, np.where(exponents <= 0, exponents, np.nan) / np.log(10))
    ax.plot(1, found.primal_value / np.log(10), "o", color="C3")
    ax.set(
        xlabel="multiple of the multipliers", ylabel="log10 of the bound", title=f"Chance: at most {found.bound:.4g}"
    )
