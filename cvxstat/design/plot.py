"""Pictures of designs, their ellipsoids and their prediction variance."""

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice
from cvxstat.core.canvas import draw, legend, text
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices
from cvxstat.design.ellipsoid import Ellipsoid
from cvxstat.design.evaluation import Evaluation
from cvxstat.design.information.spectrum import TINY_SIZE
from cvxstat.design.result import Design, ExactDesign

if TYPE_CHECKING:
    from matplotlib.axes import Axes
MOST_POINTS = 5000
MOST_LABELLED_WEIGHTS = 30
FULL_SIZE_MARKS = 16
LABEL_OFFSETS = ((0, 15), (0, -15), (22, 0), (-22, 0), (0, -30), (0, -45))  # in points, in the order tried
MARK_RADIUS = 3  # pixels
LABEL_PADDING = 2  # pixels
MOST_VARIANCE_CURVES = 6
THINNEST_ELLIPSE = 1e-4  # an ellipse this much longer than the picture is drawn as two lines
BACKING = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1}
LABEL_STYLE: dict[str, Any] = {"ha": "center", "va": "center", "color": "C3", "bbox": BACKING}
REACH = r"variance function $v^T W v$"


@draw.register(Design)
def draw_design(design: Design, ax: "Axes", kind: str | None = None, factors: Sequence[str] | None = None) -> None:
    """`kind` is ``"ellipse"``, ``"factors"`` or ``"variance"``.

    The first shows the candidates, weights and dual ellipse of a linear model of two terms, and is its default. The
    second shows where the runs lie on two `factors`, and is the default for a region, or for two numeric factors.
    """
    kind = choice(kind, "kind", (None, "ellipse", "factors", "variance")) or _default_kind(design, factors)
    if factors is not None and kind != "factors":
        raise InputError(f"factors= goes with kind='factors', not {kind!r}.")
    if kind == "ellipse":
        if design._plane is None:
            raise InputError("kind='ellipse' needs a model of two terms, in one scenario and with no block effects.")
        marks = _plane(design, design._plane, ax)
    elif kind == "factors":
        marks = _on_factors(design, factors, ax)
    elif design._is_listed:
        marks = _variance_function(design, ax)
    else:
        raise InputError("kind='variance' needs a list of candidates. For a region, plot evaluate(design).")
    runs = f" of {len(design.order)} runs" if isinstance(design, ExactDesign) else ""
    claim = "optimal" if design.status == "optimal" else "criterion"
    ax.set_title(f"{design.criterion}-{claim} design{runs}")
    _mark_support(design, marks, ax)
    legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=3, frameon=False)


@draw.register(Ellipsoid)
def draw_ellipsoid(ellipsoid: Ellipsoid, ax: "Axes", terms: Sequence[str | int] | None = None, **style: Any) -> None:
    """The outline of the ellipsoid's shadow on two coordinates: by default, the last two."""
    pair = _pair(ellipsoid.names, terms)
    circle = np.exp(1j * np.linspace(0, 2 * np.pi, 401))
    outline = ellipsoid.center[pair, None] + _shadow(ellipsoid, pair) @ np.array([circle.real, circle.imag])
    if "label" in style:
        style["label"] = text(style["label"])
    ax.plot(*outline, **style)
    ax.set(xlabel=text(ellipsoid.names[pair[0]]), ylabel=text(ellipsoid.names[pair[1]]))


@draw.register(Evaluation)
def draw_evaluation(score: Evaluation, ax: "Axes", **style: Any) -> None:
    """The fraction-of-design-space curve: the prediction variance that each share of the candidates stays under.

    Each scenario has a curve of its own.
    """
    shares = np.linspace(0, 1, 501)
    if "label" in style:
        style["label"] = text(style["label"])
    ax.plot(shares, np.quantile(score.prediction_variance, shares, axis=-1, method="inverted_cdf"), **style)
    ax.set(xlabel="share of the candidates", ylabel="prediction variance")


def _varying(design: Design) -> list[Hashable]:
    return [name for name, column in design._factors.items() if (column != column.iloc[0]).any()]


def _default_kind(design: Design, factors: Sequence[str] | None) -> str:
    if factors is not None or not design._is_listed:
        return "factors"
    if design._plane is not None and design.scenarios is None:
        return "ellipse"
    kinds = [dtype.kind for dtype in design._factors[_varying(design)].dtypes]
    is_surface = len(kinds) == 2 and set(kinds) <= set("iuf") and tuple(design._factors.columns) != design.names
    return "factors" if is_surface else "variance"


def _on_factors(design: Design, names: Sequence[Hashable] | None, ax: "Axes") -> Floats:
    """Runs that differ only in other factors are counted together. One factor alone is drawn on a line."""
    factors = design._factors
    if names is None:
        names = _varying(design)[:2] or [factors.columns[0]]
    elif not isinstance(names, list | tuple) or len(set(names) & set(factors.columns)) != 2 or len(names) != 2:
        raise InputError(f"factors must be two of {listed(factors.columns, 30)}, not {names!r}.")
    places = np.zeros((len(factors), 2))
    ax.yaxis.set_visible(len(names) > 1)
    for j, (name, axis) in enumerate(zip(names, (ax.xaxis, ax.yaxis), strict=False)):
        if factors[name].dtype.kind in "iuf":
            places[:, j] = factors[name]
        else:
            places[:, j], levels = pd.factorize(factors[name])
            axis.set_ticks(range(len(levels)), [text(level) for level in levels])
        axis.set_label_text(text(name))
    if design._is_listed:
        distinct = np.unique(places, axis=0)
        ax.scatter(*distinct[_thinned(len(distinct))].T, s=8, color="0.75", label="candidates")
    used, owners = np.unique(places[design.support], axis=0, return_inverse=True)
    return np.column_stack([used, np.bincount(owners.ravel(), design.weights[design.support])]).astype(float)


def _plane(design: Design, regressors: Floats, ax: "Axes") -> Floats:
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
    ax.plot(0, 0, "+", color="black")
    ax.set(xlabel=text(design.names[0]), ylabel=text(design.names[1]))
    if extent.max() < 3 * extent.min():
        ax.set_aspect("equal", adjustable="datalim")
    return np.column_stack([used.reshape(-1, 2), np.repeat(design.weights[design.support], used.shape[1])])


def _upright_outline(values: Floats) -> Floats:
    """The curve ``values @ x**2 = 1``, for rising values."""
    half_width = 1 / np.sqrt(values[1])
    if values[0] < THINNEST_ELLIPSE**2 * values[1]:
        return np.array([[-1.5, 1.5, np.nan, -1.5, 1.5], np.array([1, 1, np.nan, -1, -1]) * half_width])
    angles = np.linspace(0, 2 * np.pi, 401)
    return np.array([np.cos(angles) / np.sqrt(values[0]), np.sin(angles) * half_width])


def _variance_function(design: Design, ax: "Axes") -> Floats:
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
    ax.set_ylabel(REACH)
    return np.column_stack([place, reach, design.weights])[design.support]


def _curves(sample: pd.DataFrame, factor: Hashable) -> dict[str, Indices] | None:
    """The rows of each curve along `factor`, by label; None if there would be too many."""
    if sample[factor].is_unique:
        return {"candidates": np.arange(len(sample))} if _follows(sample, factor) else None
    others = [name for name in sample.columns if name != factor and sample[name].nunique() > 1]
    if not others:
        return {"candidates": np.arange(len(sample))}
    groups = sample.groupby(others, observed=True, sort=False, dropna=False).indices
    if len(groups) > MOST_VARIANCE_CURVES:
        return None
    settings = {key: sample[others].iloc[rows[0]] for key, rows in groups.items()}
    return {", ".join(f"{name} = {level}" for name, level in settings[key].items()): groups[key] for key in groups}


def _follows(sample: pd.DataFrame, factor: Hashable) -> bool:
    """Whether the numeric columns move smoothly along `factor`, as its powers do and a random sample's do not."""
    values = sample.sort_values(factor).select_dtypes("number").to_numpy(float)
    return bool((np.abs(np.diff(values, axis=0)).sum(axis=0) <= 6 * np.ptp(values, axis=0)).all())


def _mark_support(design: Design, marks: Floats, ax: "Axes") -> None:
    """`marks` holds x, y and a weight in each row. The heaviest are labelled first, wherever there is a free place."""
    x, y, weights = marks[np.argsort(-marks[:, 2], kind="stable")].T
    n_runs = len(design.order) if isinstance(design, ExactDesign) else None
    sizes = 15 + 120 * weights / weights.max() / max(len(weights) / FULL_SIZE_MARKS, 1)
    ax.scatter(x, y, s=sizes, color="C3", zorder=3, label="runs" if n_runs else "weights")
    ax.margins(0.14)
    ax.autoscale_view()
    ax.apply_aspect()
    taken = [
        ax.viewLim.from_bounds(*centre, 0, 0).padded(MARK_RADIUS) for centre in ax.transData.transform(np.c_[x, y])
    ]
    for weight, *point in np.c_[weights, x, y] if len(weights) <= MOST_LABELLED_WEIGHTS else ():
        words = f"{weight * n_runs:.0f}" if n_runs else f"{weight:.2g}"
        label = ax.annotate(words, tuple(point), xytext=(0, 0), textcoords="offset points", **LABEL_STYLE)
        for offset in LABEL_OFFSETS:
            label.xyann = offset
            box = label.get_window_extent().padded(LABEL_PADDING)
            if not box.count_overlaps(taken):
                taken.append(box)
                break
        else:
            label.remove()


def _thinned(count: int) -> Indices:
    return np.unique(np.linspace(0, count - 1, MOST_POINTS).round().astype(int))


def _pair(names: tuple[str, ...], terms: Sequence[str | int] | None) -> list[int]:
    if len(names) < 2:
        raise InputError("An ellipsoid needs two coordinates to be drawn. This one is an interval: see semi_axes.")
    positions: dict[Hashable, int] = {key: j for j, name in enumerate(names) for key in (name, j)}
    terms = names[-2:] if terms is None else terms
    pair = [positions.get(term, -1) for term in terms] if isinstance(terms, list | tuple) else []
    if len(set(pair)) != 2 or len(pair) != 2 or -1 in pair:
        raise InputError(f"terms must be two of {listed(names, 30)}, or their positions, not {terms!r}.")
    return pair


def _shadow(ellipsoid: Ellipsoid, pair: list[int]) -> Floats:
    """The map from the unit circle to the shadow's outline."""
    sizes = np.maximum(np.linalg.norm(ellipsoid.root, axis=0), TINY_SIZE)
    root = (ellipsoid.root / sizes)[ellipsoid.root.any(axis=1)]
    inverse = np.linalg.pinv(root)[pair]
    if not np.allclose(inverse @ root, np.eye(len(sizes))[pair], atol=THINNEST_ELLIPSE):
        raise InputError(f"The ellipsoid is unbounded in {listed(ellipsoid.names[j] for j in pair)}.")
    return np.transpose(np.linalg.qr(inverse.T, mode="r")) / sizes[pair, None]
