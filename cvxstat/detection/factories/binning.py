"""From continuous distributions to the matrix P."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.detection.factories.tails import ATTRIBUTE, record_tails


def discretize(
    distributions: Mapping[Any, Any] | Iterable[Any], edges: Any, /, *, censored: bool = False
) -> pd.DataFrame:
    """The matrix P of a measurement that is recorded in bins.

    The n edges make n + 1 bins, from ``(-inf, edges[0]]`` to ``(edges[-1], inf]``, so no mass is lost. Each bin is
    measured from its nearer tail, which keeps a probability such as 1e-200 to full relative precision.

    Parameters
    ----------
    distributions : list or dict
        One ``scipy.stats`` distribution for each hypothesis, continuous or discrete. A dict's keys name them.
    edges : array_like
        Increasing numbers.
    censored : bool
        Whether the instrument itself records nothing more than the bin. Otherwise `neyman_pearson` refuses edges that
        stop so soon that its test would lose power, and says how far they must go.

    Returns
    -------
    pandas.DataFrame
        Bins by hypotheses. The rows are labelled with intervals, so a detector's ``decide`` takes raw measurements.

    Examples
    --------
    >>> from scipy import stats
    >>> import cvxstat as cs
    >>> P = cs.discretize({"noise": stats.norm(0), "signal": stats.norm(2)}, [0, 1, 2])
    >>> P.round(3)
                 noise  signal
    (-inf, 0.0]  0.500   0.023
    (0.0, 1.0]   0.341   0.136
    (1.0, 2.0]   0.136   0.341
    (2.0, inf]   0.023   0.500
    >>> cs.bayes_detector(P).solve().decide([0.3, 1.7]).tolist()
    ['noise', 'signal']
    """
    if not isinstance(distributions, Iterable):
        raise InputError("distributions must be a list or a dict, with one distribution for each hypothesis.")
    named = distributions if isinstance(distributions, Mapping) else dict(enumerate(distributions))
    edges = read_array(edges, "edges", finite=False)
    if edges.ndim != 1 or np.isnan(edges).any() or not np.all(edges[1:] > edges[:-1]):
        raise InputError("edges must be a vector of strictly increasing numbers, such as numpy.linspace(-5, 5, 101).")
    edges = edges[np.isfinite(edges)]
    bins = pd.IntervalIndex.from_breaks(np.r_[-np.inf, edges, np.inf])
    P = pd.DataFrame({name: _masses(name, law, edges) for name, law in named.items()}, bins)
    for name in P.columns[P.isna().any()]:
        raise InputError(f"distributions[{name!r}] gives NaN probabilities. Check its parameters.")
    if edges.size and not choice(censored, "censored", (False, True)):
        P.attrs[ATTRIBUTE] = record_tails(edges, [partial(_masses, name, law) for name, law in named.items()])
    return P


def _masses(name: Any, law: Any, edges: Floats) -> Floats:
    try:
        with np.errstate(all="ignore"):
            if np.ndim(law.cdf(0.0)):
                raise ValueError("its parameters are arrays")
            law, edges = _on_atoms(law, edges)
            survival = law.sf if hasattr(law, "sf") else law.ccdf  # SciPy's newer classes call it ccdf
            below = np.r_[0, law.cdf(edges), 1]
            above = np.r_[1, survival(edges), 0]
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(
            f"distributions[{name!r}] must be one scipy.stats distribution, such as norm(0, 1): {error}"
        ) from error
    return np.maximum(np.where(below[1:] <= above[:-1], np.diff(below), -np.diff(above)), 0)


def _on_atoms(law: Any, edges: Floats) -> tuple[Any, Floats]:
    """A law on whole numbers without its shift, and the last atom at or below each edge. Others stay as they are.

    Between its atoms, such a law's ``cdf`` in SciPy may interpolate, round up, or give NaN.
    """
    family = getattr(law, "dist", law)
    if hasattr(family, "xk"):  # its atoms are listed, and may lie anywhere
        return law, edges
    if not isinstance(family, stats.rv_discrete):
        has_atoms = hasattr(law, "pmf") and law.pmf(law.median()) > 0
        return law, np.floor(edges) if has_atoms else edges
    shapes, keywords = getattr(law, "args", ()), dict(getattr(law, "kwds", {}))
    shift = shapes[family.numargs] if len(shapes) > family.numargs else keywords.pop("loc", 0)
    nearest = np.round(edges - shift)
    return family(*shapes[: family.numargs], **keywords), nearest - (nearest + shift > edges)
