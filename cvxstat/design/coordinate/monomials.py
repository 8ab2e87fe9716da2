"""A polynomial model as a matrix on monomials, which is far quicker to evaluate than its formula."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.factories.region import crossed
from cvxstat.design.information.points import Points

MOST_IN_TERM = 256  # monomials in the factors of one term
MOST_MONOMIAL_DEGREE = 6
NEGLIGIBLE = 1e-14  # of a column's largest coefficient: the interpolation's rounding error


def with_monomials(candidates: Candidates) -> Candidates:
    """With that shortcut, if they are a region and the model is a polynomial in its ranges."""
    region, model = candidates.region, candidates.model
    if region is None or model is None or not region.ranges:
        return candidates
    degrees = model.degrees(region.ranges)
    if degrees is None or max(degrees.values()) > MOST_MONOMIAL_DEGREE:
        return candidates
    sizes = {name: degrees[name] + 1 if name in degrees else len(region.levels[name]) for name in region.names}
    if max(prod(sizes[name] for name in names) for names in model.factors_by_column) > MOST_IN_TERM:
        return candidates
    return replace(candidates, shortcut=Monomials(candidates, sizes))


class Monomials:
    """Each factor has *features*: the powers of a range, coded to [-1, 1], or 1 and the indicators of later levels.

    A monomial is a product of one feature of each factor. The coefficients come from interpolating each column on a
    grid in the factors that it depends on.
    """

    def __init__(self, candidates: Candidates, sizes: Mapping[str, int]) -> None:
        assert candidates.region is not None
        assert candidates.model is not None
        self._region = region = candidates.region
        self._sizes = list(sizes.values())
        axes = [np.linspace(*ends, size) for ends, size in zip(region.ends.T, self._sizes, strict=True)]
        inverses = [np.linalg.inv(self._features(j, axis)) for j, axis in enumerate(axes)]
        firsts = np.cumsum([0, *self._sizes])
        involved = [[region.names.index(name) for name in names] for names in candidates.model.factors_by_column]
        grids = [crossed([axes[j] for j in factors]) for factors in involved]
        ends = np.cumsum([0, *map(len, grids)])
        settings = np.tile(region.sample[0], (ends[-1], 1))
        for column, factors in enumerate(involved):
            settings[ends[column] : ends[column + 1], factors] = grids[column]
        values = candidates.at(settings).regressors[0, :, 0]
        rows: dict[tuple[int, ...], Floats] = {}
        for column, factors in enumerate(involved):
            inverse = reduce(np.kron, [inverses[j] for j in factors], np.ones((1, 1)))
            found = values[ends[column] : ends[column + 1], column] @ inverse
            for orders, coefficient in zip(product(*(range(self._sizes[j]) for j in factors)), found, strict=True):
                if abs(coefficient) > NEGLIGIBLE * np.abs(found).max():
                    features = sorted(firsts[j] + order for j, order in zip(factors, orders, strict=True) if order)
                    rows.setdefault(tuple(features), np.zeros(len(involved)))[column] = coefficient
        width = max([1, *map(len, rows)])
        self._members = np.array([[*features, *[0] * (width - len(features))] for features in rows]).T  # 0 is a 1
        self._coefficients = np.array(list(rows.values()))

    def __call__(self, settings: Floats) -> Points:
        features = np.vstack([self._features(j, values) for j, values in enumerate(settings.T)])
        monomials = reduce(np.multiply, (features[members] for members in self._members))
        return Points((monomials.T @ self._coefficients)[None, :, None])

    def _features(self, j: int, values: Floats) -> Floats:
        """Features × values."""
        features = np.ones((self._sizes[j], len(values)))
        coded = 2 * (values - self._region.ends[0, j]) / self._region.widths[j] - 1
        for order in range(1, len(features)):
            features[order] = features[order - 1] * coded if self._region.is_range[j] else values == order
        return features
