"""A law's density beside its penalty."""

from typing import TYPE_CHECKING

import numpy as np

from cvxstat.core.canvas import draw
from cvxstat.core.errors import InputError
from cvxstat.distributions.base import Law

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@draw.register(Law)
def _law(law: Law, ax: "Axes") -> None:
    if law.shape or getattr(law, "cov", None) is not None:
        raise InputError(f"Only a law with scalar parameters can be drawn, not {law!r}.")
    low, high = np.quantile(law.sample(2000, rng=0), [0.005, 0.995])
    v = np.linspace(low - 0.2 * (high - low), high + 0.2 * (high - low), 801)
    logpdf = law.logpdf(v)
    density = ax.fill_between(v, np.exp(logpdf), color="C0", alpha=0.35, linewidth=0, label="density")
    ax.set(xlabel="v", ylabel="density", title=repr(law), xlim=(v[0], v[-1]), ylim=(0, 1.3 * np.exp(logpdf.max())))

    inside = np.isfinite(logpdf)
    penalty = law._phi(law.standardized(v))
    top = max(penalty[inside].max(), 1.0)
    beside = ax.twinx()
    # Outside the support the penalty is infinite, which shows as a wall.
    (line,) = beside.plot(v, np.where(inside, penalty, 100 * top), color="C1", label="penalty φ")
    beside.set(ylabel="penalty φ", ylim=(-0.01 * top, 1.05 * top))
    beside.legend(handles=[density, line], loc="upper center", ncols=2)
