"""The corrected density of a block of rows: the inversion integral, of which the saddle point is the leading term.

For any t at which K is finite, the density at r is ``∫ exp(K(s) - s r) du / 2π`` along the line ``s = t + i u``
(Daniels 1954, section 2). Through the saddle point, the integrand is the characteristic function of a tilted law with
mean r. That law is log-concave, so its tails are at worst exponential and its mean is a standard deviation or more from
any edge. The same few nodes, in units of that deviation, therefore serve every row, however little noise there is.
"""

from collections.abc import Iterator
from functools import singledispatch

import numpy as np

from cvxstat.core.types import Array, Floats
from cvxstat.distributions import Law, Uniform
from cvxstat.saddlepoint.density.random_sum import RandomSum
from cvxstat.saddlepoint.density.saddle import FactorDerivatives, Saddles

N_NODES = 24  # on a uniform or an exponential law plus any Gaussian noise, the density is then within 0.3%
SPACING = 0.7  # the midpoint rule adds in the density 2π / 0.7 = 9 deviations away, which is about 0.01% of it
FILTER_ORDER = 4  # a filter exp(-decay u⁴) ends the sum smoothly, so that edges cause no ringing
FILTER_DECAY = 6.0  # at the last node
SMALL_ARGUMENT = 0.01  # below it, the uniform law's closed forms cancel, and its series is exact to 12 digits
BLOCK = 40_000  # entries

NODES = SPACING * (np.arange(N_NODES) + 0.5)
_FILTER = np.exp(-FILTER_DECAY * (NODES / (SPACING * N_NODES)) ** FILTER_ORDER)
WEIGHTS = _FILTER / (_FILTER @ np.exp(-(NODES**2) / 2))  # so that a Gaussian law is left as it is


def inversion_blocks(n_rows: int, total: RandomSum) -> Iterator[slice]:
    """Slices of the rows, short enough for the complex arrays to stay in the cache."""
    step = max(BLOCK // (N_NODES * total.n_factors), N_NODES)
    return (slice(start, start + step) for start in range(0, n_rows, step))


class Inversion:
    """The `cost` of each row with its derivatives, as `Saddles` gives them, but for the corrected density.

    The exact integral does not depend on the line or on the spacing, and the sum hardly does. Gradients count that
    dependence, so that they are the cost's own. Second derivatives leave it out.
    """

    def __init__(self, total: RandomSum, r: Floats, guess: Floats | None = None) -> None:
        saddles = Saddles(total, r, guess)
        t = saddles.found
        offsets = 1j * NODES[:, None] * np.sqrt(saddles.precision)  # s - t, by node and row
        # Fresh memory costs more than the arithmetic here, so one array holds all that has the size of j × node × row.
        self._work = np.empty((4, total.powers.shape[1], *offsets.shape), complex)
        ratios, self._first, self._second, _ = self._work
        shares = WEIGHTS[:, None] * np.exp(-offsets * (r - saddles.defect))
        for term, multipliers, own in total.by_term():
            real = multipliers * t + (0.0 if term.tilt is None else term.tilt)
            _on_line(term.law, real[:, None], multipliers[:, None], offsets.imag, self._work[:, own])
        shares *= ratios.prod(axis=0)
        self._first -= saddles.parts[1][:, None]  # so k_j' counts from its value at the saddle point
        correction = shares.real.sum(axis=0)
        self._saddles = saddles
        self._offsets = offsets
        self._shares = shares / correction
        # How the logarithm of the sum depends on the line, and on the logarithm of the deviation that spaces the nodes.
        misses = np.multiply(total.powers[1][:, None], self._first, out=ratios).sum(axis=0)  # K'(s) - r
        self._of_spacing = -1 - self._average(misses, offsets)
        self._of_line = self._average(misses) * saddles.precision + self._of_spacing * saddles.adjoint
        self._mean_offset = self._average(offsets)
        self.t = saddles.t
        self.curvature = self._mean_offset**2 - self._average(offsets, offsets)
        beyond = self._mean_offset - self._of_line
        self.slope = t + beyond + self.curvature * saddles.defect
        self.cost = saddles.cost - np.log(correction)
        self.cost += saddles.defect * (
            beyond - saddles.adjoint + (self.curvature - saddles.curvature) * saddles.defect / 2
        )

    def _average(self, values: Array, factors: Array | float = 1.0) -> Floats:
        """That of a product over the nodes, the last axis but one. Nodes below the real line add the conjugates."""
        return np.einsum("...ni,ni->...i", values, factors * self._shares).real

    def factor_derivatives(self, weights: Floats) -> FactorDerivatives:
        saddles = self._saddles
        total = saddles.total
        s = saddles.found + self._offsets
        at_saddle = saddles.parts[1]
        # ∂K(s)/∂a, less its value at the saddle point, which could swamp it.
        changes, _, _, spare = self._work
        np.multiply(s, self._first, out=changes)
        changes += np.multiply(self._offsets, at_saddle[:, None], out=spare)
        changes = total.in_factors(changes)
        mean_change = self._average(changes)
        mixed = self._average(changes, self._offsets) - mean_change * self._mean_offset
        of_mean, of_variance, _ = saddles.cumulant_derivatives()
        through_nodes = self._of_line * of_mean - self._of_spacing * saddles.precision / 2 * of_variance
        gradients = total.in_factors(through_nodes - saddles.found * at_saddle) - mean_change + mixed * saddles.defect
        flat = changes.reshape(len(changes), -1)
        weighted = np.multiply(changes, self._shares * weights, out=spare if spare.shape == changes.shape else None)
        hessian = (mean_change * weights) @ mean_change.T - (weighted.reshape(flat.shape) @ flat.T).real
        hessian -= total.diagonal_in_factors(self._average(self._second, s * s) * weights)
        return FactorDerivatives(gradients, mixed, hessian)


@singledispatch
def _on_line(law: Law, real: Floats, multipliers: Floats, heights: Floats, out: Array) -> None:
    """Fill `out` with ``exp(k(u) - k(real))``, k'(u) and k''(u), at ``u = real + i multipliers heights``.

    Its fourth part is room to work in.
    """
    value, out[1], out[2], *_ = law.cumulants(real + 1j * multipliers * heights)
    np.exp(value - law.cumulants(real)[0], out=out[0])


@_on_line.register
def _(law: Uniform, real: Floats, multipliers: Floats, heights: Floats, out: Array) -> None:
    """From ``exp k(u) = sinh(u) / u``, without the logarithm, since that has zeros on the imaginary axis."""
    ratio, first, second, u = out
    u.real = real
    np.multiply(multipliers, heights, out=u.imag)
    is_near = np.abs(real[:, 0]) + np.abs(u.imag[:, 0]) < SMALL_ARGUMENT
    small = np.nonzero(np.abs(real) + np.abs(u.imag) < SMALL_ARGUMENT) if is_near.any() else None
    near = None if small is None else u[small]
    sinh, cosh = ratio, second  # both divided by cosh(real)
    cosh[:, 0] = np.exp(1j * u.imag[:, 0])  # and so on by products: the nodes are 1, 3, 5, ... times the first
    step = cosh[:, 0] ** 2
    for node in range(1, N_NODES):
        np.multiply(cosh[:, node - 1], step, out=cosh[:, node])
    tanh = np.tanh(real)
    sinh[:] = cosh
    sinh.real *= tanh
    cosh.imag *= tanh
    with np.errstate(divide="ignore", invalid="ignore"):  # at u = 0, which the series replaces
        coth = np.divide(cosh, sinh, out=cosh)
        inverse = np.reciprocal(u, out=u)
        ratio *= inverse
        ratio *= np.where(real, real / tanh, 1.0)
        np.subtract(coth, inverse, out=first)
        second += inverse
        second *= first
        np.subtract(1, second, out=second)  # 1 - coth² + 1 / u²
    if near is not None:
        square = near**2
        ratio[small] = np.where(near.imag, ratio[small], 1.0)
        first[small] = near * (1 / 3 - square * (1 / 45 - square * 2 / 945))
        second[small] = 1 / 3 - square * (1 / 15 - square * 2 / 189)
