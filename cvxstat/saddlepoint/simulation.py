"""The bias of the saddle-point approximation, from responses drawn from the fitted model.

The gradient of a true log-likelihood has mean 0 at the truth. That of ℓ does not, and the Newton step along its mean is
the bias. It needs no evidence from the data, so it is known even where they are too few to show it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxstat.core.types import Array
from cvxstat.distributions import Gaussian
from cvxstat.saddlepoint.basis import Basis
from cvxstat.saddlepoint.likelihood import Likelihood
from cvxstat.saddlepoint.terms import Term

BATCHES = 16
BATCH_ROWS = 4096
NEGLIGIBLE = 1 / 3  # a bias of this many standard errors costs a 95% interval about one point
CLEAR = 4.0  # deviations of the simulation's own error


def approximation_bias(terms: Sequence[Term], basis: Basis, z: Array, free: Array, wald: Array) -> Array:
    """The bias along the `free` directions, whose covariance is `wald`, or 0 if it matters to no coefficient.

    The terms must have no tilts.
    """
    p, m = basis.Q.shape
    if all(isinstance(term.law, Gaussian) for term in terms):
        return np.zeros(len(wald))
    rng, size = np.random.default_rng(0), max(min(8 * m, BATCH_ROWS), m // 4)
    gradients = np.array([_mean_gradient(terms, basis, z, rng.integers(m, size=size), rng) for _ in range(BATCHES)])
    steps, to_coefficients = -m * gradients @ free @ wald, basis.T[:p] @ free
    shifts = steps @ to_coefficients.T
    stderr = np.sqrt(np.abs(np.sum(to_coefficients @ wald * to_coefficients, axis=1)))
    least = np.maximum(NEGLIGIBLE * stderr, CLEAR * shifts.std(axis=0, ddof=1) / np.sqrt(BATCHES))
    return steps.mean(axis=0) if np.any(np.abs(shifts.mean(axis=0)) > least) else np.zeros(len(wald))


def _mean_gradient(terms: Sequence[Term], basis: Basis, z: Array, rows: Array, rng: np.random.Generator) -> Array:
    """The gradient of the cost per row at z, on these rows with new responses. It is NaN if it overflows."""
    theta, terms, residuals = basis.parameters(z), [term.rows(rows) for term in terms], np.zeros(len(rows))
    for term in terms:
        draws = term.law._draw(rng, (len(term.size), len(rows)))
        residuals += (theta[term.columns] * term.size) @ (draws if term.width is None else draws * term.width)
    # Under symmetric laws a residual's own pull has mean 0, and would only add to the simulation's error.
    loads = basis.Q[:, rows] * any(term.is_skewed for term in terms)
    likelihood = Likelihood(terms, Basis(theta, basis.T, loads, residuals))
    expansion = replace(likelihood, tabulated=likelihood.is_worth_tabulating)(np.zeros(len(z)))
    return np.full(len(z), np.nan) if expansion is None else expansion.gradient
