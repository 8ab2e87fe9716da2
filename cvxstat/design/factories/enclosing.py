"""The smallest ellipsoid around a set of points, which is the dual of D-optimal design."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cvxstat.core.arguments import choice, number
from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.types import Floats, Indices
from cvxstat.data.tables import read_array, read_matrix
from cvxstat.design.ellipsoid import Ellipsoid
from cvxstat.design.factories.linear import optimal_design
from cvxstat.design.information.spectrum import triangular
from cvxstat.design.information.whitening import WhitenedCandidates
from cvxstat.linalg.factor import Cholesky

TOL = 1e-6  # on the efficiency in each dimension, as `solve` has by default
PRINTED_ASYMMETRY = 1e-8  # that inverting or printing a matrix with a unit diagonal may leave


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class EnclosingEllipsoid(Ellipsoid):
    """An `Ellipsoid` that holds all the points, with the proof that none is much smaller.

    Attributes
    ----------
    weights : ndarray
        D-optimal weights on the points. If they have the covariance Σ in n dimensions, no ellipsoid that holds the
        points is smaller than that of the matrix ``(n Σ)⁻¹``.
    support : ndarray
        The positions of the positive weights. Those points touch the ellipsoid.
    efficiency : float
        That least volume over this one.
    violation : float
        How far the furthest point lies outside, relative to the radius.
    status : str
        ``"optimal"`` if the violation, and the inefficiency for each dimension, are within the tolerance. Otherwise
        ``"inaccurate"``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> ellipse = cs.min_volume_ellipsoid([[0, 0], [3, 0], [1, 1], [0, 3]])
    >>> ellipse.support, round(ellipse.efficiency, 9)
    (array([0, 1, 3]), 1.0)
    """

    weights: Floats
    support: Indices
    efficiency: float
    violation: float
    status: str
    _points: Floats
    _centered: bool

    def certify(self, center: Any, matrix: Any, *, tol: float = TOL) -> "EnclosingEllipsoid":
        """Judge an ellipsoid around the same points that was found elsewhere.

        Parameters
        ----------
        center, matrix : array
            It holds the x with ``(x - center)ᵀ matrix (x - center) <= 1``.
        tol : float

        Returns
        -------
        EnclosingEllipsoid
            That very ellipsoid, with its `efficiency`, `violation` and `status`.

        Examples
        --------
        >>> import cvxstat as cs
        >>> best = cs.min_volume_ellipsoid([[0, 0], [4, 0], [0, 2], [4, 2]])
        >>> circle = best.certify([2, 1], [[1 / 5, 0], [0, 1 / 5]])
        >>> circle.status, round(circle.efficiency, 6), round(circle.violation, 6)
        ('inaccurate', 0.8, 0.0)
        """
        n = len(self.center)
        center, matrix = read_array(center, "center"), read_array(matrix, "matrix")
        if center.shape != (n,) or matrix.shape != (n, n):
            raise InputError(
                f"center must have {n} entries and matrix {n} × {n}, not {center.shape} and {matrix.shape}."
            )
        if self._centered and center.any():
            raise InputError("center must be 0, since the ellipsoid was asked to be centered.")
        factor = Cholesky.of((matrix + matrix.T) / 2)
        if (
            factor is None
            or (np.abs(matrix - matrix.T) > PRINTED_ASYMMETRY * np.outer(factor.scale, factor.scale)).any()
        ):
            raise InputError("matrix must be symmetric and positive definite.")
        given = replace(self, center=center, root=factor.root)
        efficiency = self.efficiency * float(np.exp(self.log_volume - given.log_volume))
        violation = max(_radius(self._points, center, factor.root) - 1, 0.0)
        status = _status(efficiency, violation, n, number(tol, "tol", 0, 1))
        return replace(given, efficiency=efficiency, violation=violation, status=status)


def min_volume_ellipsoid(points: Any, /, *, centered: bool = False) -> EnclosingEllipsoid:
    """The ellipsoid of least volume that holds every point.

    It maximises ``log det W`` subject to ``(x_k - c)ᵀ W (x_k - c) <= 1``, which is the dual of the D-optimal design
    on the candidates ``(1, x_k)``, or on ``x_k`` if the centre c is 0.

    Parameters
    ----------
    points : array or frame
        One point in each row.
    centered : bool
        Whether the centre is held at the origin.

    Raises
    ------
    NoEstimateError
        If the points lie in a hyperplane, so that the volume can be made as small as one likes.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.min_volume_ellipsoid([[0, 0], [4, 0], [0, 2], [4, 2], [1, 1]])
    <EnclosingEllipsoid: center [2. 1.], semi-axes [2.8284 1.4142], volume 12.5664>
    """
    choice(centered, "centered", (False, True))
    table = read_matrix(points, "points")
    n = len(table.names)
    origin = table.values[0] * (not centered)
    lifted = np.column_stack([table.values - origin, np.ones((len(table.values), int(not centered)))])
    try:
        design = optimal_design(lifted).solve()
    except NoEstimateError:
        space = WhitenedCandidates.of(lifted[None, :, None], lifted[None, :0])
        flat = ~space.spans(np.eye(lifted.shape[1]))[0, :n]
        raise NoEstimateError(
            f"The points lie in a hyperplane, which involves {listed(np.array(table.names)[flat].tolist())}, so no "
            "ellipsoid around them is the smallest. Drop a column, or add points."
        ) from None
    used, weights = lifted[design.support, :n], design.weights[design.support]
    center = origin + (weights @ used) * (not centered)
    # The triangular factor with the columns reversed has an inverse whose transpose is upper triangular too.
    scatter = triangular(((used - (center - origin)) * np.sqrt(n * weights)[:, None])[:, ::-1])[::-1, ::-1]
    root = np.triu(np.linalg.inv(scatter.T))
    stretch = _radius(table.values, center, root)
    return EnclosingEllipsoid(
        center=center,
        root=root / stretch,
        names=table.names,
        labelled=table.labelled,
        weights=design.weights,
        support=design.support,
        efficiency=stretch**-n,
        violation=0.0,
        status=_status(stretch**-n, 0.0, n, TOL),
        _points=table.values,
        _centered=centered,
    )


def _radius(points: Floats, center: Floats, root: Floats) -> float:
    """Of the furthest point, where the ellipsoid has the radius 1."""
    return float(np.linalg.norm((points - center) @ root.T, axis=1).max())


def _status(efficiency: float, violation: float, n: int, tol: float) -> str:
    return "optimal" if max(1 - efficiency ** (1 / n), violation) <= tol else "inaccurate"
