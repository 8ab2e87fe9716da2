"""The constraints as an exchange sees them: bounds on each count, and linear rows that every allowed design obeys.

Constraints that are not linear enter as cuts, one for each design that is found to break them.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.design.allowed import AllowedWeights, ConstraintPoint, nearest
from cvxstat.design.routes.selection import ranges

ROW_ROUNDING = 1e-11  # of a linear row, relative to its terms
SOLVER_ERROR = 1e-8  # of a balanced row whose auxiliary variables a solver has to find
MOST_CUTS = 40
MOST_NODES = 2000
LEAST_TIME = 1e-3  # seconds: HiGHS needs a positive limit
_MILP_INFEASIBLE = 2


class Limits:
    """``low <= counts <= high`` and ``A @ counts <= b``. They are `complete` if they imply the constraints.

    The counts are those of the m candidates in each block in turn, and must sum to the blocks' `sizes`. The
    constraints see their totals over the blocks, of which `most` are the upper bounds.
    """

    def __init__(self, allowed: AllowedWeights, sizes: Indices) -> None:
        self.allowed = allowed
        self.sizes = sizes
        self.n_runs = int(sizes.sum())
        self.complete = bool(allowed.linear.all())
        A, b = _linear_rows(allowed)
        b = b * self.n_runs
        entries = np.diff(A.indptr)
        least, self.most = _count_bounds(A[entries == 1], b[entries == 1], self.n_runs)
        self.bounds_conflict = bool((least > self.most).any() or not least.sum() <= self.n_runs <= self.most.sum())
        A, b = A[entries > 1], b[entries > 1]
        if len(sizes) == 1:
            self.low, self.high = least, self.most
        else:  # a bound on a total is a row in the counts
            floored = least > 0
            capped = (self.most > 0) & (self.most < self.n_runs)
            identity = sparse.eye_array(allowed.m, format="csr")
            A = sparse.hstack([sparse.vstack([A, -identity[floored], identity[capped]])] * len(sizes))
            b = np.r_[b, -least[floored], self.most[capped]]
            self.high = np.minimum.outer(sizes, self.most).ravel()
            self.low = np.zeros_like(self.high)
        self.A, self.b = A.tocsc(), b
        self.n_cuts = 0
        self._n_lasting = len(b)

    def block_of(self, chosen: Indices) -> Indices:
        return chosen // self.allowed.m

    def membership(self, chosen: Indices) -> Mask:
        """Blocks × `chosen`."""
        return self.block_of(chosen) == np.arange(len(self.sizes))[:, None]

    def totals(self, chosen: Indices, counts: Indices) -> tuple[Indices, Indices]:
        """The candidates that are in any block, and their counts in all."""
        merged, positions = np.unique(chosen % self.allowed.m, return_inverse=True)
        return merged, np.bincount(positions, counts).astype(int)

    def allow(self, chosen: Indices, counts: Indices) -> bool:
        """Whether a design satisfies the constraints. If only the cuts were lacking, it is cut off."""
        if (self.membership(chosen) @ counts != self.sizes).any():
            return False
        if not self.allowed:
            return True
        every = np.zeros(len(self.low), int)
        every[chosen] = counts
        if (every < self.low).any() or (every > self.high).any() or (excess(self.A, self.b, every) > 0).any():
            return False
        if self.complete:
            return True
        chosen, counts = self.totals(chosen, counts)
        held = nearest(self.allowed.on(chosen), counts / self.n_runs)
        if held.form.violation(held.point) <= SOLVER_ERROR:
            return True
        self.cut(held)
        return False

    def cut(self, held: ConstraintPoint, lasting: bool = False) -> None:
        """Add the row that the multipliers prove. The oldest cut that is not `lasting` may make way for it."""
        charges = self.allowed.charges(held)
        assert charges is not None
        usual = np.median(charges)  # the counts have a known sum, so this may move to the right side
        row = sparse.csr_array(np.tile(charges - usual, (1, len(self.sizes))))
        size = np.abs(charges).max()
        kept = np.arange(len(self.b))
        if len(kept) >= self._n_lasting + MOST_CUTS:
            kept = np.delete(kept, self._n_lasting)
        self.A = sparse.vstack([self.A[kept], row], format="csc")
        self.b = np.r_[self.b[kept], (ROW_ROUNDING * size - usual) * self.n_runs]
        self.n_cuts += 1
        self._n_lasting += lasting

    def whole_point(self, among: Indices, time_limit: float) -> tuple[Indices | None, bool]:
        """Counts on these candidates within the limits, by integer programming, and whether there provably are none."""
        A = self.A[:, among]
        sizes = row_sizes(A)
        rows = LinearConstraint(sparse.diags_array(1 / sizes) @ A, ub=self.b / sizes)
        total = LinearConstraint(self.membership(among), self.sizes, self.sizes)
        found = milp(
            np.zeros(len(among)),
            integrality=np.ones(len(among)),
            bounds=Bounds(self.low[among], self.high[among]),
            constraints=[rows, total],
            options={"node_limit": MOST_NODES, "time_limit": max(time_limit, LEAST_TIME)},
        )
        return None if found.x is None else np.rint(found.x).astype(int), found.status == _MILP_INFEASIBLE


class PoolRows:
    """The linear rows on a few candidates, in units of what one run typically adds to them."""

    def __init__(self, limits: Limits, pool: Indices, sizes: Floats | None = None) -> None:
        self.A = limits.A[:, pool]
        self.sizes = row_sizes(self.A) if sizes is None else sizes
        self.A.data /= self.sizes[self.A.indices]
        self.b, self.n_cuts = limits.b / self.sizes, limits.n_cuts
        self._magnitudes = abs(self.A)
        self._columns = np.repeat(np.arange(len(pool)), np.diff(self.A.indptr))
        self._swing = np.zeros(len(self.b))
        np.maximum.at(self._swing, self.A.indices, self.A.data)

    def excess(self, counts: Indices) -> Floats:
        return excess(self.A, self.b, counts, self._magnitudes)

    def without(self, counts: Indices, leaving: Indices) -> Floats:
        """The rows' excess when one run is taken from each of the `leaving` candidates in turn, by column."""
        remainders = np.repeat(self.excess(counts)[:, None], len(leaving), axis=1)
        columns, entries = ranges(self.A.indptr[leaving], self.A.indptr[leaving + 1])
        remainders[self.A.indices[entries], columns] -= self.A.data[entries]
        return remainders

    def violations(self, remainders: Floats) -> tuple[Floats, int]:
        """The summed violation when each candidate joins each column of `remainders`, and the entries that it took."""
        before = np.maximum(remainders, 0)
        live = np.flatnonzero((remainders.max(axis=1) + self._swing > 0)[self.A.indices])
        rows = self.A.indices[live]
        changes = remainders[rows]
        changes += self.A.data[live, None]
        np.maximum(changes, 0, out=changes)
        changes -= before[rows]
        starts = np.r_[0, np.bincount(self._columns[live], minlength=self.A.shape[1]).cumsum()]
        summing = sparse.csr_array((np.ones(len(live)), np.arange(len(live)), starts), (len(starts) - 1, len(live)))
        return (summing @ changes + before.sum(axis=0)).T, changes.size


def excess(A: sparse.csc_array, b: Floats, counts: Indices, magnitudes: sparse.csc_array | None = None) -> Floats:
    """``A @ counts - b``, less what rounding error could explain."""
    terms = (abs(A) if magnitudes is None else magnitudes) @ counts + np.abs(b)
    return A @ counts - b - ROW_ROUNDING * terms


def row_sizes(A: sparse.csc_array) -> Floats:
    """The mean size of each row's entries."""
    entries, totals = (np.bincount(A.indices, terms, A.shape[0]) for terms in (None, np.abs(A.data)))
    return np.where(totals > 0, totals / np.maximum(entries, 1), 1.0)


def _linear_rows(allowed: AllowedWeights) -> tuple[sparse.csr_array, Floats]:
    """Inequalities in the weights alone. Auxiliary variables, as in ``max`` and ``abs``, give way to their bounds."""
    form, equal = allowed.form, np.flatnonzero(allowed.equal)
    A = sparse.vstack([form.A[allowed.polyhedral], -form.A[equal]], format="csr")
    A.eliminate_zeros()
    b = np.r_[form.b[allowed.polyhedral], -form.b[equal]]
    single = np.diff(A.indptr) == 1
    low, high = _bounds(A[single], b[single])
    auxiliary = A[:, allowed.m :]
    at_least = auxiliary.data * np.where(auxiliary.data > 0, low[allowed.m :][auxiliary.indices], 0)
    at_least += auxiliary.data * np.where(auxiliary.data < 0, high[allowed.m :][auxiliary.indices], 0)
    b -= np.bincount(np.repeat(np.arange(len(b)), np.diff(auxiliary.indptr)), at_least, len(b))
    return A[np.isfinite(b)][:, : allowed.m], b[np.isfinite(b)]


def _bounds(A: sparse.csr_array, b: Floats) -> tuple[Floats, Floats]:
    """The bounds that ``A @ x <= b`` sets, where each row has one entry."""
    low, high = np.full(A.shape[1], -np.inf), np.full(A.shape[1], np.inf)
    ends, upper = b / A.data, A.data > 0
    np.minimum.at(high, A.indices[upper], ends[upper])
    np.maximum.at(low, A.indices[~upper], ends[~upper])
    return low, high


def _count_bounds(A: sparse.csr_array, b: Floats, n_runs: int) -> tuple[Indices, Indices]:
    low, high = _bounds(A, b)
    low, high = np.ceil(low * (1 - ROW_ROUNDING)), np.floor(high * (1 + ROW_ROUNDING))
    return low.clip(0, n_runs + 1).astype(int), high.clip(-1, n_runs).astype(int)
