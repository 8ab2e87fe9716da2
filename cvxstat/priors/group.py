"""The group lasso."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.conic.cones import SecondOrder
from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.data.tables import read_array
from cvxstat.linalg.arrays import column_squares
from cvxstat.linalg.quadratic import Quadratic
from cvxstat.priors.base import Prior

LARGEST_BLOCK = 500  # members of a group


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class GroupLaplace:
    """The prior of the group lasso, whose penalty is ``Σ norm2(x[group]) / scale``.

    It sets whole groups of coefficients to 0, such as all the levels of a factor (Yuan and Lin, 2006).

    Parameters
    ----------
    scale : float or dict
        One scale for all groups, or one for each by its label. A group that a dict leaves out is free.
    groups : sequence or dict, optional
        A label for each column, in order or by the column's name. By default, a formula's terms are the groups.

    Examples
    --------
    >>> import cvxstat as cs
    >>> prior = cs.GroupLaplace(scale=0.4, groups=["ab", "ab", "c"])
    >>> X = [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    >>> cs.regression(X, [3, 4, 2], noise=cs.Gaussian(scale=1), prior=prior, intercept=False).solve().coef.round(9)
    array([1.5, 2. , 0. ])
    """

    scale: Any
    groups: Any = None

    def __repr__(self) -> str:
        return f"GroupLaplace(scale={self.scale:g})" if np.isscalar(self.scale) else "GroupLaplace(scale=<by group>)"

    def numbered(self, names: Sequence[str], terms: Sequence[str]) -> tuple[Indices, Floats]:
        """The number of each column's group, and each group's scale. `terms` has each column's term."""
        given = self._labels(names, terms)
        if (is_missing := pd.isna(np.fromiter(given, object, len(given)))).any():
            raise InputError(f"The groups of GroupLaplace give no label to {listed(np.array(names)[is_missing])}.")
        labels = {label: number for number, label in enumerate(dict.fromkeys(given))}
        numbers = np.array([labels[label] for label in given], np.intp)
        scale = self.scale
        if isinstance(scale, Mapping | pd.Series):
            if unknown := [label for label in dict(scale) if label not in labels]:
                raise InputError(f"GroupLaplace has no group {listed(unknown)}. The groups are {listed(list(labels))}.")
            scale = [scale.get(label, np.inf) for label in labels]
        elif np.ndim(scale):
            raise InputError("The scale of GroupLaplace must be one number, or a dict by the groups' labels.")
        scales = read_array(scale, "The scale of GroupLaplace", finite=False)
        if not (scales > 0).all():
            raise InputError("The scale of GroupLaplace must be positive.")
        return numbers, np.broadcast_to(scales, len(labels))

    def _labels(self, names: Sequence[str], terms: Sequence[str]) -> list[Hashable]:
        groups = terms if self.groups is None else self.groups
        if isinstance(groups, pd.Series) and not isinstance(groups.index, pd.RangeIndex):
            groups = dict(groups)
        if isinstance(groups, Mapping):
            if unknown := [key for key in groups if key not in names and key not in terms]:
                raise InputError(f"The groups of GroupLaplace name {listed(unknown)}, not one of {listed(names)}.")
            return [groups.get(name, groups.get(term)) for name, term in zip(names, terms, strict=True)]
        if np.ndim(np.asarray(groups, object)) != 1 or len(groups) != len(names):
            raise InputError(f"The groups of GroupLaplace must hold one label for each of the {len(names)} columns.")
        return list(groups)


@record
class GroupPrior(Prior):
    """``Σ rates norm2(group)``. `groups` numbers, from 0, the group of each of the flattened `positions`."""

    groups: Indices
    rates: Floats

    def norms(self, theta: Floats) -> Floats:
        """The length of each group's coefficients. If θ has a row for each of several responses, it holds them all."""
        return np.sqrt(np.bincount(self.groups, squares_by_entry(theta)[self.positions.ravel()]))

    def value(self, theta: Floats) -> float:
        return self.strength * float(self.rates @ self.norms(theta))

    def on(self, is_kept: Mask) -> Self:
        chosen = is_kept[self.positions.ravel()]
        used, groups = np.unique(self.groups[chosen], return_inverse=True)
        return replace(self, positions=self.positions.ravel()[chosen], groups=groups, rates=self.rates[used])

    def _spread(self, by_group: Floats, elsewhere: float = 0.0) -> Floats:
        """A value for each group, as a vector over θ."""
        return self.scattered(by_group[self.groups].reshape(self.positions.shape), elsewhere)

    def kkt_ratio(self, gradient: Floats) -> Floats:
        """For each entry of θ, the multiple of this penalty that would just hold its group at 0."""
        return self._spread(self.norms(gradient) / (self.strength * self.rates), np.inf)

    def is_zero(self, theta: Floats) -> Mask:
        """For each entry of θ, whether it is in a group that is 0."""
        return self._spread(self.norms(theta) == 0).astype(bool)

    def nearest_slopes(self, wanted: Floats) -> Floats:
        """The slopes nearest to those `wanted` whose plane through 0 lies below the penalty."""
        return wanted / np.maximum(self.kkt_ratio(wanted), 1)

    def _inverse_lengths(self, theta: Floats) -> Floats:
        lengths = self.norms(theta)
        return np.divide(1, lengths, out=np.zeros(len(lengths)), where=lengths > 0)

    def gradient(self, theta: Floats) -> Floats:
        """Of the groups that are not 0."""
        return theta * self._spread(self.strength * self.rates * self._inverse_lengths(theta))

    def hessian(self, theta: Floats) -> Quadratic:
        """Of the groups that are not 0. Each curves only across its own direction.

        That takes a dense block, so a very large group has an upper bound, which curves in its own direction too.
        """
        inverse = self._inverse_lengths(theta)
        curvature = self.strength * self.rates * inverse
        positions = self.positions.ravel()
        is_small = np.bincount(self.groups) <= LARGEST_BLOCK
        entries = theta[positions] * (inverse * np.sqrt(curvature) * is_small)[self.groups]
        radial = sparse.csr_array((entries, (self.groups, positions)), (len(inverse), self.size))
        radial.eliminate_zeros()
        return Quadratic(matrix=sparse.csr_array(sparse.diags_array(self._spread(curvature)) - radial.T @ radial))

    @cached_property
    def _by_size(self) -> list[tuple[Indices, Indices]]:
        """For each size of group: the groups of that size, and their members as the rows of a matrix."""
        sizes = np.bincount(self.groups)
        members = np.argsort(self.groups, kind="stable")
        starts = np.cumsum(sizes) - sizes
        chosen = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        return [(groups, members[starts[groups, None] + np.arange(sizes[groups[0]])]) for groups in chosen]

    def expression(self, coef: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        flat = cp.vec(coef, order="C")
        parts = [
            self.rates[groups] @ cp.norm(cp.reshape(flat[members.ravel()], members.shape, order="C"), 2, axis=1)
            for groups, members in self._by_size
        ]
        return cp.sum(cp.hstack(parts)), []

    def form(self) -> ConicForm:
        """Each group has an auxiliary variable that bounds its norm."""
        n = len(self.groups)
        entries = np.concatenate([np.column_stack([n + groups, members]).ravel() for groups, members in self._by_size])
        A = -sparse.eye_array(n + len(self.rates), format="csr")[entries]
        cones = [SecondOrder(len(members), members.shape[1] + 1) for _, members in self._by_size]
        return self.in_theta(ConicForm.of(n, A, np.zeros(len(entries)), cones, np.append(np.zeros(n), self.rates)))


def squares_by_entry(theta: Floats) -> Floats:
    """The square of each entry of θ, summed over the responses if it has a row for each."""
    return np.square(theta) if theta.ndim == 1 else column_squares(theta)
