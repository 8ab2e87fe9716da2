"""Pooling adjacent violators, for a diagonal Hessian whose variables must be in order."""

import numpy as np
from scipy import optimize

from cvxstat.conic.backends.program import Program, Proposal
from cvxstat.conic.cones import Nonnegative


def suits(program: Program) -> bool:
    """Whether row i says that variable i + 1 is on one side of variable i, in any units, and always the same."""
    form, hessian = program.form, program.hessian
    A, size = form.A, len(program.origin)
    is_chain = 0 < size - 1 <= form.rows and A.nnz == 2 * (size - 1)
    if not is_chain or not form.rows_in(Nonnegative).all() or (form.b[size - 1 :] < 0).any():  # later rows are empty
        return False
    A = A[: size - 1]
    signs = np.sign(np.append(A.diagonal(), -A.diagonal(1)))
    if not signs[0] or (signs != signs[0]).any() or hessian.root is not None or not hessian.norms.all():
        return False
    matrix = hessian.matrix
    return matrix is None or (matrix != 0).sum() == np.count_nonzero(matrix.diagonal())


def solve(program: Program) -> Proposal:
    """The variables ``u = units * step + shifts`` make each row a positive multiple of ``u[i] <= u[i + 1]``."""
    form, origin = program.form, program.origin
    links = len(origin) - 1
    left, right = form.A.diagonal()[:links], form.A.diagonal(1)
    units = np.cumprod(np.append(np.sign(left[0]), -right / left))
    multiples = left / units[:-1]
    shifts = np.cumsum(np.append(0.0, form.slack(origin)[:links] / multiples))
    weights = np.square(program.hessian.norms / units)
    targets = shifts - program.slope(origin) / units / weights
    if not (np.isfinite(targets).all() and weights.all()):
        return Proposal("stalled", origin, np.zeros(form.rows))
    pooled = optimize.isotonic_regression(targets, weights=weights)
    # A row's multiplier is the sum of its block's slopes up to it. The whole sum is rounding error, which all share.
    lengths = np.diff(pooled.blocks)
    firsts, ends = np.repeat(pooled.blocks[:-1], lengths), np.repeat(pooled.blocks[1:], lengths)
    sums, masses = (np.cumsum(np.append(0.0, terms)) for terms in (weights * (targets - pooled.x), weights))
    shares = (masses[1:] - masses[firsts]) / (masses[ends] - masses[firsts])
    multipliers = sums[1:] - sums[firsts] - np.nan_to_num(shares, nan=1.0) * (sums[ends] - sums[firsts])
    return Proposal(
        "solved", origin + (pooled.x - shifts) / units, np.pad(multipliers[:-1] / multiples, (0, form.rows - links))
    )
