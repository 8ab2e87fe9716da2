"""A start for piecewise-linear noise on many rows: Newton steps on its penalty with the kinks rounded off."""

from dataclasses import dataclass

import numpy as np

from cvxstat.core.run import Run
from cvxstat.core.types import Array
from cvxstat.linear.newton import newton
from cvxstat.linear.standard import Proposal, Standard
from cvxstat.linear.steppers import ROWS_PER_COLUMN, Cholesky, WorkingSet
from cvxstat.linear.terms import KinkedTerm, Term


@dataclass(frozen=True)
class Envelope:
    """The Moreau envelope of a piecewise-linear law: its slope changes at the rate ``1 / width`` past each kink."""

    term: KinkedTerm
    width: float

    def _derivatives(self, z: Array) -> tuple[Array, Array]:
        steep = self.term.beyond_kinks(z) / self.width
        slopes = self.term.allowed(steep)
        (low, high), bent = self.term.law._kinks, slopes == steep
        return slopes, (bent & (steep != 0) if np.any(low < high) else bent) / self.width


def smoothed_start(standard: Standard, run: Run) -> tuple[Array, Array | None]:
    """A point near the optimum and the noise's slopes there, found as fewer and fewer rows lie on the bends."""
    noise = standard.noise
    assert isinstance(noise, KinkedTerm)
    down, up = noise.law._slope_range
    last_band = (ROWS_PER_COLUMN * standard.n + 100) // 2
    x, z, band = np.zeros(standard.n), noise.shift, len(noise.shift) // 2
    if band <= last_band or (np.isinf(down) and np.isinf(up)):
        return x, None
    others = standard.kinked[1:]
    stepper = WorkingSet(standard, others, run) if others or standard.form else Cholesky(standard)
    current: Proposal | Array = x
    for _ in range(60):
        beyond = noise.beyond_kinks(z)
        widths = np.maximum(beyond / up, beyond / down)
        widths = widths[beyond != 0] if np.any(np.less(*noise.law._kinks)) else widths
        if len(widths) <= band or run.expired:
            if band == last_band or run.expired:
                break
            band = max(band // 4, last_band)
            continue
        width = max(float(np.partition(widths, band)[band]), 1e-9 * noise.size)
        term = Term(Envelope(noise, width), noise.rows, noise.base, noise.shift, noise.gain, noise.weights, noise.size)
        current = newton([term, *standard.smooth], stepper, current, run, 1 + (current is x and stepper.restricts))
        x, before = current.x, z
        z = noise.z(x)
        slopes = term.law._derivatives(z)[0]
        if np.abs(z - before).mean() < 0.15 * width * min(-down, up) or width == 1e-9 * noise.size:
            if band == last_band:
                return x, np.where(np.isinf(down) | np.isinf(up), noise.tangents(z), slopes)
            band = max(band // 4, last_band)
    return x, None
