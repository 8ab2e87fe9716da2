"""Piecewise-linear functions of the linear predictor, and linear restrictions on it."""

from typing import Self

import cvxpy as cp
import numpy as np

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Array, Floats, Indices
from cvxstat.linalg.arrays import Explicit, Weights
from cvxstat.rows.predictor import Predictor, of_rows


@record
class Hinges:
    """``Σ max(down z, up z)``, where each z is `shift` plus a combination of one row's η, and ``down < up``.

    An infinite slope is a restriction: ``down = -inf`` says ``z >= 0``, and ``up = inf`` says ``z <= 0``. A hinge's
    *slope* in [down, up] is its dual variable, since ``slope * z`` lies below it.

    Attributes
    ----------
    rows : ndarray of int, or None
        The row of η that each hinge reads. None means one hinge for each row, in order.
    coefficients : ndarray or float
        Of shape (hinges,) for a single index, and else (k, hinges).
    shift, down, up : ndarray of shape (hinges,)
    """

    predictor: Predictor
    rows: Indices | None
    coefficients: Weights
    shift: Floats
    down: Floats
    up: Floats

    @classmethod
    def of(
        cls,
        predictor: Predictor,
        rows: Indices | None,
        coefficients: Weights,
        shift: Weights = 0.0,
        down: Weights = -np.inf,
        up: Weights = 0.0,
    ) -> Self:
        """Hinges from values that may be the same for all. By default each is the restriction ``z >= 0``."""
        count = predictor.n_rows if rows is None else len(rows)
        shift, down, up = (np.broadcast_to(np.asarray(value, float), count) for value in (shift, down, up))
        return cls(predictor, rows, coefficients, shift, down, up)

    @classmethod
    def joined(cls, parts: "list[Hinges]") -> "Hinges":
        """The sum of several sets of hinges on one predictor."""
        if len(parts) == 1:
            return parts[0]
        predictor = parts[0].predictor
        leading = () if predictor.is_single else (len(predictor.indices),)
        coefficients = [np.broadcast_to(part.coefficients, (*leading, len(part))) for part in parts]
        return cls(
            predictor,
            np.concatenate([part.row_numbers for part in parts]),
            np.concatenate(coefficients, axis=-1),
            np.concatenate([part.shift for part in parts]),
            np.concatenate([part.down for part in parts]),
            np.concatenate([part.up for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.shift)

    @property
    def row_numbers(self) -> Indices:
        return np.arange(len(self)) if self.rows is None else self.rows

    @cached_property
    def finite_slopes(self) -> tuple[Floats, Floats]:
        """`down` and `up`, with 0 on a side that is forbidden."""
        return np.where(np.isinf(self.down), 0.0, self.down), np.where(np.isinf(self.up), 0.0, self.up)

    @cached_property
    def restricts(self) -> bool:
        return bool(np.isinf(self.down).any() or np.isinf(self.up).any())

    def z(self, theta: Floats) -> Floats:
        """The values at θ, which are read-only. The last are kept, since each new θ costs a pass over the rows."""
        key = theta.tobytes()
        z = self._last.get(key)
        if z is None:
            self._last.clear()
            z = self._last[key] = self.shift + self._combined(self.predictor.eta(theta))
            z.flags.writeable = False
        return z

    @cached_property
    def _last(self) -> dict[bytes, Floats]:
        return {}

    def change(self, step: Floats) -> Floats:
        """How z changes when θ moves by `step`."""
        return self._combined(self.predictor.change(step))

    def value(self, z: Floats) -> float:
        """The sum of the hinges, without their restrictions."""
        down, up = self.finite_slopes
        return float(down @ np.minimum(z, 0) + up @ np.maximum(z, 0))

    def excess(self, z: Floats) -> Floats:
        """How far each z lies on a side that is forbidden."""
        return np.abs(z) * np.isinf(np.where(z < 0, self.down, self.up))

    def distances(self, z: Floats) -> Floats:
        """How far each z is from its kink. It is negative on a side that is forbidden."""
        return np.abs(z) - 2 * self.excess(z) if self.restricts else np.abs(z)

    def tangents(self, z: Floats) -> Floats:
        """The slopes of supporting lines at z, or on a side that is forbidden, of the other side."""
        near, far = np.where(z > 0, self.up, self.down), np.where(z > 0, self.down, self.up)
        return np.nan_to_num(np.where(np.isinf(near), far, near), posinf=0.0, neginf=0.0) if self.restricts else near

    def gradient(self, slopes: Floats) -> Floats:
        """The gradient in θ of ``slopes @ z``."""
        return self.predictor.gradient(self._by_row(self.coefficients * slopes))

    def curvature(self, rates: Weights) -> Weights:
        """The curvature in η of ``rates @ z**2 / 2``."""
        if self.predictor.is_single and self.rows is None:
            return self.coefficients**2 * rates
        rates = np.broadcast_to(rates, len(self))
        if self.predictor.is_single:
            return self._by_row(self.coefficients**2 * rates)
        coefficients = np.asarray(self.coefficients)
        return self._by_row(coefficients[:, None] * coefficients * rates)

    def jacobian(self, chosen: Indices) -> Explicit:
        """The derivatives in θ of the `chosen` entries of z, as rows."""
        rows = chosen if self.rows is None else self.rows[chosen]
        return self.predictor.rows(rows).jacobian(of_rows(self.coefficients, chosen))

    def to_cvxpy(self, etas: list[cp.Expression]) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The sum and the restrictions, from an expression for each index of η."""
        coefficients = np.broadcast_to(self.coefficients, (len(etas), len(self)))
        parts = [cp.multiply(factor, eta[self.row_numbers]) for factor, eta in zip(coefficients, etas, strict=True)]
        # Without a variable in between, cvxpy 1.10 derives false bounds on a maximum, and HiGHS finds no solution.
        z = cp.Variable(len(self), name="hinges")
        constraints = [z == sum(parts, cp.Constant(self.shift))]
        for sign, slopes in ((1, self.down), (-1, self.up)):
            if np.isinf(slopes).any():
                constraints.append(sign * z[np.isinf(slopes)] >= 0)
        down, up = self.finite_slopes
        down = np.where(np.isinf(self.down), up, down)
        up = np.where(np.isinf(self.up), down, up)
        return down @ z + (up - down) @ cp.pos(z), constraints

    def _combined(self, eta: Floats) -> Floats:
        terms = self.coefficients * (eta if self.rows is None else eta.take(self.rows, axis=-1))
        return terms if self.predictor.is_single else terms.sum(axis=0)

    def _by_row(self, values: Floats) -> Array:
        """Add up, along the last axis, the values of the hinges that read each row."""
        if self.rows is None:
            return values
        sums = [np.bincount(self.rows, part, self.predictor.n_rows) for part in values.reshape(-1, len(self))]
        return np.reshape(sums, (*values.shape[:-1], -1))
