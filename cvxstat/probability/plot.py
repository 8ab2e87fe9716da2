"""Pictures of a fitted distribution, and of what a calibration did to the weights."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cvxstat.core.canvas import draw, text
from cvxstat.probability.result import VISIBLE_MASS, Calibration, DistributionFit, ExpectationBound, MixtureFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_STEMS = 200  # beyond this many atoms, a line
MOST_LABELS = 40  # outcomes
RATIO_BINS = 40


@draw.register(DistributionFit)
def _distribution(fit: DistributionFit, ax: "Axes") -> None:
    outcomes, p = fit.outcomes, fit.probabilities
    is_numeric = pd.api.types.is_any_real_numeric_dtype(outcomes)
    places = outcomes.to_numpy(float) if is_numeric else np.arange(len(p))
    atoms = np.flatnonzero(p > VISIBLE_MASS)
    if len(atoms) <= MOST_STEMS:
        (dots,) = ax.plot(places[atoms], p[atoms], "o")
        ax.vlines(places[atoms], 0, p[atoms], color=dots.get_color())
        ax.update_datalim([(places.min(), 0), (places.max(), 0)])
    else:
        order = np.argsort(places)
        ax.plot(places[order], p[order])
    if not is_numeric and len(p) <= MOST_LABELS:
        ax.set_xticks(places, [text(label) for label in outcomes], rotation=30, ha="right", rotation_mode="anchor")
    title, subject = f"Distribution of entropy {fit.entropy:.4g}", "outcome"
    if isinstance(fit, ExpectationBound):
        title = f"A distribution that attains the bound {fit.bound:.4g}"
    elif isinstance(fit, MixtureFit):
        title, subject = "Mixing weights", "component"
    ax.set(xlabel=text(outcomes.name or subject), ylabel="probability", title=title, ylim=(0, None))


@draw.register(Calibration)
def _calibration(found: Calibration, ax: "Axes") -> None:
    ratios = found.ratios[found.design_weights > 0]
    ax.hist(ratios, RATIO_BINS, range=(min(ratios.min(), 0.9), max(ratios.max(), 1.1)))
    ax.axvline(1, color="black", linewidth=1)
    ax.set(xlabel="new weight / given weight", ylabel="rows", title=f"Effective size {found.effective_size:.4g}")
