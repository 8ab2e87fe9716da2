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
        shape = (total.powers.shape[1], *offsets.shape)
        self._first = np.empty(shape, complex)  # k_j' at each node, less its value at the saddle point
        self._second = np.empty(shape, complex)
        shares = WEIGHTS[:, None] * np.exp(-offsets * (r - saddles.defect))
        for term, multipliers, own in total.by_term():
            real = multipliers * t + (0.0 if term.tilt is None else term.tilt)
            ratios, self._first[own], self._second[own] = _on_line(
                term.law, real[:, None], multipliers[:, None] * offsets.imag
            )
            shares *= ratios.prod(axis=0)
        self._first -= saddles.parts[1][:, None]
        correction = shares.real.sum(axis=0)
        self._saddles = saddles
        self._offsets = offsets
        self._shares = shares / correction
        # How the logarithm of the sum depends on the line, and on the logarithm of the deviation that spaces the nodes.
        misses = np.sum(total.powers[1][:, None] * self._first, axis=0)  # K'(s) - r
        self._of_spacing = -1 - self._average(misses * offsets)
        self._of_line = self._average(misses) * saddles.precision + self._of_spacing * saddles.adjoint
        self._mean_offset = self._average(offsets)
        self.t = saddles.t
        self.curvature = self._mean_offset**2 - self._average(offsets * offsets)
        beyond = self._mean_offset - self._of_line
        self.slope = t + beyond + self.curvature * saddles.defect
        self.cost = saddles.cost - np.log(correction)
        self.cost += saddles.defect * (
            beyond - saddles.adjoint + (self.curvature - saddles.curvature) * saddles.defect / 2
        )

    def _average(self, values: Floats) -> Floats:
        """Over the nodes, which are the last axis but one. Nodes below the real line add the conjugates."""
        return np.einsum("...ni,ni->...i", values, self._shares).real

    def factor_derivatives(self, weights: Floats) -> FactorDerivatives:
        saddles = self._saddles
        total = saddles.total
        s = saddles.found + self._offsets
        at_saddle = saddles.parts[1]
        # ∂K(s)/∂a, less its value at the saddle point, which could swamp it.
        changes = total.in_factors(s * self._first + self._offsets * at_saddle[:, None])
        mean_change = self._average(changes)
        mixed = self._average(changes * self._offsets) - mean_change * self._mean_offset
        of_mean, of_variance, _ = saddles.cumulant_derivatives()
        through_nodes = self._of_line * of_mean - self._of_spacing * saddles.precision / 2 * of_variance
        gradients = total.in_factors(through_nodes - saddles.found * at_saddle) - mean_change + mixed * saddles.defect
        flat = changes.reshape(len(changes), -1)
        hessian = (mean_change * weights) @ mean_change.T - ((flat * (self._shares * weights).ravel()) @ flat.T).real
        hessian -= total.diagonal_in_factors(self._average(self._second * (s * s)) * weights)
        return FactorDerivatives(gradients, mixed, hessian)


@singledispatch
def _on_line(law: Law, real: Floats, imaginary: Floats) -> tuple[Floats, Floats | float, Floats | float]:
    """``exp(k(u) - k(real))``, k'(u) and k''(u), at ``u = real + i imaginary``."""
    value, first, second, *_ = law.cumulants(real + 1j * imaginary)
    return np.exp(value - law.cumulants(real)[0]), first, second


@_on_line.register
def _(law: Uniform, real: Floats, imaginary: Floats) -> tuple[Array, Array, Array]:
    """From ``exp k(u) = sinh(u) / u``, without the logarithm, since that has zeros on the imaginary axis."""
    u = _complex(real, imaginary)
    tanh = np.tanh(real)
    turns = np.empty(u.shape, complex)  # exp(i imaginary), by products: the nodes are 1, 3, 5, ... times the first
    turns[:, 0] = np.exp(1j * imaginary[:, 0])
    step = turns[:, 0] ** 2
    for node in range(1, N_NODES):
        np.multiply(turns[:, node - 1], step, out=turns[:, node])
    sinh = _complex(tanh * turns.real, turns.imag)  # this and the next are divided by cosh(real)
    cosh = _complex(turns.real, tanh * turns.imag)
    with np.errstate(divide="ignore", invalid="ignore"):  # at u = 0, which the series replaces
        inverse = np.reciprocal(u)
        coth = cosh / sinh
        ratio = sinh * inverse
        ratio *= np.where(real, real / tanh, 1.0)
        first = coth - inverse
        second = 1 - first * (coth + inverse)
    if (np.abs(real[:, 0]) + np.abs(imaginary[:, 0])).min() >= SMALL_ARGUMENT:
        return ratio, first, second
    ratio[imaginary == 0] = 1.0
    small = np.nonzero(np.abs(real) + np.abs(imaginary) < SMALL_ARGUMENT)
    square = u[small] ** 2
    first[small] = u[small] * (1 / 3 - square * (1 / 45 - square * 2 / 945))
    second[small] = 1 / 3 - square * (1 / 15 - square * 2 / 189)
    return ratio, first, second


def _complex(real: Floats, imaginary: Floats) -> Array:
    values = np.empty(imaginary.shape, complex)
    values.real = real
    values.imag = imaginary
    return values
