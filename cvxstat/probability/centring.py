"""Rows whose coefficients share a large offset, as years or times do, restated without it.

Where the masses have a known sum, ``(c + a) @ x`` is ``c`` times that sum plus ``a @ x``. Beside c, a miss in ``a @ x``
would pass for rounding error.
"""

from dataclasses import replace

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import GRADIENT_ROUNDING

LARGE_OFFSET = 10.0  # times the row's range
CONSTANT_ROW = 1e-13  # of the offset: a smaller range is rounding error, which must not become a constraint


def large_offsets(form: ConicForm) -> Floats:
    """For each row, the coefficient of a mass that is nearest to 0, if it is far beyond their range; else 0."""
    A, offsets = form.A, np.zeros(form.rows)
    for row in np.flatnonzero(np.diff(A.indptr) >= form.n):
        entries = slice(A.indptr[row], A.indptr[row + 1])
        coefficients = A.data[entries][A.indices[entries] < form.n]
        if len(coefficients) == form.n:
            nearest = coefficients[np.abs(coefficients).argmin()]
            is_large = CONSTANT_ROW * abs(nearest) < np.ptp(coefficients) < abs(nearest) / LARGE_OFFSET
            offsets[row] = nearest if is_large else 0.0
    return offsets


def without_offsets(form: ConicForm, offsets: Floats, total: float) -> ConicForm:
    """The same set, among masses that add up to `total`."""
    if not offsets.any():
        return form
    A = form.A.copy()
    A.data -= np.repeat(offsets, np.diff(A.indptr)) * (A.indices < form.n)
    A.eliminate_zeros()
    b = form.b - offsets * total
    return replace(form, A=A, b=np.where(np.abs(b) > GRADIENT_ROUNDING * np.abs(offsets * total), b, 0.0))
