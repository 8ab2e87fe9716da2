"""Pictures of designs, their ellipsoids and their prediction variance."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice
from cvxstat.core.canvas import draw, legend, text
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices
from cvxstat.design.ellipsoid import Ellipsoid
from cvxstat.design.evaluation import Evaluation
from cvxstat.design.information.spectrum import TINY
from cvxstat.design.result import Design, ExactDesign

MOST_POINTS = 5000
MOST_LABELS = 16
MOST_CURVES = 6
FLAT = 1e-4  # an ellipse this much longer than the picture is drawn as two lines
BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
REACH = r"variance function $v^T W v$"


@draw.register
def draw_design(design: Design, ax: Any, kind: str | None = None) -> None:
    """For a linear model of two terms, the candidates, their weights and the dual ellipse; else the variance function.

    `kind` is ``"ellipse"`` or ``"variance"``.
    """
    choice(kind, "kind", (None, "ellipse", "variance"))
    if kind == "ellipse" and design._plane is None:
        raise InputError("kind='ellipse' needs a model of two terms, in one scenario and with no block effects.")
    if kind == "variance" or design._plane is None or (kind is None and design.scenarios is not None):
        _variance_function(design, ax)
    else:
        _plane(design, design._plane, ax)
    runs = f" of {len(design.order)} runs" if isinstance(design, ExactDesign) else ""
    claim = "optimal" if design.status == "optimal" else "criterion"
    ax.set_title(f"{design.criterion}-{claim} design{runs}")
    ax.margins(0.1)
    legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, frameon=False)


@draw.register
def draw_ellipsoid(ellipsoid: Ellipsoid, ax: Any, terms: Sequence[str | int] | None = None, **style: Any) -> None:
    """The outline of the ellipsoid's shadow on two coordinates: by default, the last two."""
    pair = _pair(ellipsoid.names, terms)
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 401))
    outline = ellipsoid.center[pair, None] + _shadow(ellipsoid, pair) @ np.array([circle.real, circle.imag])
    if "label" in style:
        style["label"] = text(style["label"])
    ax.plot(*outline, **style)
    ax.set(xlabel=text(ellipsoid.names[pair[0]]), ylabel=text(ellipsoid.names[pair[1]]))


@draw.register
def draw_evaluation(score: Evaluation, ax: Any, **style: Any) -> None:
    """The fraction-of-design-space curve: the prediction variance that each share of the candidates stays under.

    Each scenario has a curve of its own.
    """
    shares = np.linspace(0, 1, 501)
    if "label" in style:
        style["label"] = text(style["label"])
    ax.plot(shares, np.quantile(score.prediction_variance, shares, axis=-1, method="inverted_cdf"), **style)
    ax.set(xlabel="share of the candidates", ylabel="prediction variance")


def _plane(design: Design, regressors: Floats, ax: Any) -> None:
    shown, used = regressors[_thinned(len(regressors))].reshape(-1, 2), regressors[design.support]
    ax.scatter(*shown.T, s=12, color="0.65", label="candidates")
    extent = np.abs(np.vstack([shown, used.reshape(-1, 2)])).max(axis=0)
    extent = np.where(extent > 0, extent, 1.0)
    values, vectors = np.linalg.eigh(design.ellipsoid * np.outer(extent, extent))
    level = 1 - np.sum(
        design.ellipsoid * (design.information - design._root[0].T @ design._root[0])
    )  # less a prior's share
    if values[1] > 0 and level > 0:
        outline = extent[:, None] * (vectors @ _upright_outline(values / level))
        ax.plot(*outline, color="C0", label="dual ellipse")
    _mark_support(design, used[..., 0].ravel(), used[..., 1].ravel(), ax, len(used[0]))
    ax.plot(0, 0, "+", color="black")
    ax.set(xlabel=text(design.names[0]), ylabel=text(design.names[1]))
    if extent.max() < 3 * extent.min():
        ax.set_aspect("equal", adjustable="datalim")


def _upright_outline(values: Floats) -> Floats:
    """The curve ``values @ x**2 = 1``, for rising values."""
    half_width = 1 / np.sqrt(values[1])
    if values[0] < FLAT**2 * values[1]:
        return np.array([[-1.5, 1.5, np.nan, -1.5, 1.5], np.array([1, 1, np.nan, -1, -1]) * half_width])
    angles = np.linspace(0, 2 * np.pi, 401)
    return np.array([np.cos(angles) / np.sqrt(values[0]), np.sin(angles) * half_width])


def _variance_function(design: Design, ax: Any) -> None:
    """Against the factor with the most levels, with a curve for each setting of the others if those are few."""
    factors, reach = design._factors, design.reach
    shown = np.union1d(_thinned(len(reach)), design.support)
    sample = factors.iloc[shown].reset_index(drop=True)
    levels = sample.nunique()
    numeric = levels[[dtype.kind in "iuf" for dtype in sample.dtypes]]
    if len(numeric) and numeric.max() > 1 and (others := _curves(sample, numeric.idxmax())) is not None:
        place = factors[numeric.idxmax()].to_numpy()
        for label, members in others.items():
            curve = shown[members][np.argsort(place[shown[members]])]
            ax.plot(place[curve], reach[curve], label=text(label))
        ax.set_xlabel(text(numeric.idxmax()))
    else:
        order = np.argsort(reach, kind="stable")
        place = np.empty(len(reach))
        place[order] = np.linspace(0, 1, len(reach))
        curve = order[_thinned(len(order))]
        ax.plot(place[curve], reach[curve], label="candidates")
        ax.set_xlabel("share of the candidates, by rising variance")
    ax.axhline(1, color="0.65", linestyle=":", zorder=0)
    _mark_support(design, place[design.support], reach[design.support], ax)
    ax.set_ylabel(REACH)


def _curves(sample: pd.DataFrame, factor: Any) -> dict[str, Indices] | None:
    """The rows of each curve along `factor`, by label; None if there would be too many."""
    if sample[factor].is_unique:
        return {"candidates": np.arange(len(sample))} if _follows(sample, factor) else None
    others = [name for name in sample.columns if name != factor and sample[name].nunique() > 1]
    if not others:
        return {"candidates": np.arange(len(sample))}
    groups = sample.groupby(others, observed=True, sort=False, dropna=False).indices
    if len(groups) > MOST_CURVES:
        return None
    settings = {key: sample[others].iloc[rows[0]] for key, rows in groups.items()}
    return {", ".join(f"{name} = {level}" for name, level in settings[key].items()): groups[key] for key in groups}


def _follows(sample: pd.DataFrame, factor: Any) -> bool:
    """Whether the numeric columns move smoothly along `factor`, as its powers do and a random sample's do not."""
    values = sample.sort_values(factor).select_dtypes("number").to_numpy(float)
    return bool((np.abs(np.diff(values, axis=0)).sum(axis=0) <= 6 * np.ptp(values, axis=0)).all())


def _mark_support(design: Design, x: Floats, y: Floats, ax: Any, responses: int = 1) -> None:
    exact = isinstance(design, ExactDesign)
    weights = np.repeat(design.weights[design.support], responses)
    sizes = 15 + 120 * weights / weights.max() / max(len(weights) / MOST_LABELS, 1)
    ax.scatter(x, y, s=sizes, color="C3", zorder=3, label="runs" if exact else "weights")
    places = np.column_stack([x / (np.abs(x).max() or 1), y / (np.abs(y).max() or 1)])
    crowded = len(weights) > MOST_LABELS or len(np.unique(np.round(places * 30), axis=0)) < len(weights)
    for weight, point in zip(weights[: 0 if crowded else None], zip(x, y, strict=True), strict=False):
        label = f"{weight * len(design.order):.0f}" if isinstance(design, ExactDesign) else f"{weight:.2g}"
        ax.annotate(label, point, xytext=(0, 10), textcoords="offset points", ha="center", color="C3", bbox=BACKING)


def _thinned(count: int) -> Indices:
    return np.unique(np.linspace(0, count - 1, MOST_POINTS).round().astype(int))


def _pair(names: tuple[str, ...], terms: Sequence[str | int] | None) -> list[int]:
    if len(names) < 2:
        raise InputError("An ellipsoid needs two coordinates to be drawn. This one is an interval: see semi_axes.")
    positions: dict[Any, int] = {key: j for j, name in enumerate(names) for key in (name, j)}
    terms = names[-2:] if terms is None else terms
    pair = [positions.get(term, -1) for term in terms] if isinstance(terms, list | tuple) else []
    if len(set(pair)) != 2 or len(pair) != 2 or -1 in pair:
        raise InputError(f"terms must be two of {listed(names, 30)}, or their positions, not {terms!r}.")
    return pair


def _shadow(ellipsoid: Ellipsoid, pair: list[int]) -> Floats:
    """The map from the unit circle to the shadow's outline."""
    sizes = np.maximum(np.linalg.norm(ellipsoid.root, axis=0), TINY)
    root = (ellipsoid.root / sizes)[ellipsoid.root.any(axis=1)]
    inverse = np.linalg.pinv(root)[pair]
    if not np.allclose(inverse @ root, np.eye(len(sizes))[pair], atol=FLAT):
        raise InputError(f"The ellipsoid is unbounded in {listed(ellipsoid.names[j] for j in pair)}.")
    return np.transpose(np.linalg.qr(inverse.T, mode="r")) / sizes[pair, None]
