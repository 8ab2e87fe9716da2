"""A prior on the coefficients: a Gaussian one as rows of least squares, and any other as a conic form."""

from dataclasses import dataclass
from typing import Any, Self

import cvxpy as cp
import numpy as np

from cvxstat.core.compiling import compile_form
from cvxstat.core.conic_form import ConicForm
from cvxstat.core.errors import InputError
from cvxstat.core.model_data import Columns
from cvxstat.core.types import Array
from cvxstat.distributions import Distribution, Gaussian, Law
from cvxstat.saddlepoint.basis import Basis


@dataclass(frozen=True)
class Prior:
    """`law` on the `coefficients` among the parameters. A Gaussian one is ``‖A θ - b‖² / 2`` for `rows` ``[A b]``."""

    law: Distribution
    coefficients: slice
    rows: Array | None

    @classmethod
    def read(cls, law: Any, columns: Columns) -> Self:
        n, first = len(columns.names), int(columns.has_intercept)
        if not isinstance(law, Distribution):
            raise InputError(f"prior must be a distribution, such as cs.Gaussian(scale=1), not {law!r}.")
        if not n:
            raise InputError("A model with only an intercept has no coefficients for a prior.")
        rows = None
        if isinstance(law, Law):
            law = law._fitted_to((n,), "prior", columns.names)
            if law.scale is None and getattr(law, "cov", None) is None:
                raise InputError(f"prior needs its {law._scale_name}, since that decides the answer.")
            if not law._unit.all():
                raise InputError(f"The {law._scale_name} of prior must not be 0. Fix a coefficient by a constraint.")
        if isinstance(law, Gaussian):
            root = np.eye(n) / law._unit if law.cov is None else law._whiten(np.eye(n))
            rows = np.column_stack([np.zeros((n, first)), root, root @ np.broadcast_to(law.loc, n)])
        else:
            law._penalty(cp.Variable(n))  # refuses a Penalty that is not convex
        return cls(law, slice(first, first + n), rows)

    def forms(self, basis: Basis) -> list[ConicForm]:
        """What is not in `rows`, per row of data, in standardised coordinates."""
        if self.rows is not None:
            return []
        T, origin = basis.T[self.coefficients], basis.origin[self.coefficients]
        x = cp.Variable(len(origin))
        penalty, bounds = self.law._penalty(x)
        return [compile_form(x, bounds, penalty).form.substitute(T, origin).times(1 / len(basis.residuals))]

    def penalty(self, theta: Array) -> float:
        with np.errstate(all="ignore"):  # an unfinished point may lie outside the domain of a Penalty
            return float(self.law._penalty(cp.Constant(theta[self.coefficients]))[0].value)
