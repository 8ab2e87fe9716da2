"""The two sides of Chebyshev's bound, for a vector y of mean 0 and covariance I.

If an ellipsoid ``(y - c) @ P @ (y - c) <= 1`` lies in the polyhedron, then by Markov's inequality the chance of leaving
is at most the mean of that quadratic. And any law with these moments shows that its own chance of leaving is possible.
Constraints on the quadratic add the slope of their multipliers to the moments that such a law may spend.
See Vandenberghe, Boyd and Comanor (2007), "Generalized Chebyshev bounds via semidefinite programming".
"""

from typing import NamedTuple, Self

import numpy as np

from cvxstat.core.types import Floats

FLATTEST = 1e-14  # of P's trace: it is added in every direction, so that a cylinder has an inverse
RIDGES = (1e-14, 1e-12, 1e-10, 1e-8, 1e-6)  # of P's trace: one must hide a solver's error along a cylinder's axis
LEAST_REMAINDER = 1e-9  # of the mass: a bound of 1 may only be approached, as the rest of the mass goes far away
NEGLIGIBLE_ATOM = 1e-9  # of the bound: what a solver leaves on a face that plays no part
NO_VARIANCE = 1e-12  # what rounding leaves of a variance of 1


class Faces(NamedTuple):
    """The open polyhedron ``normals @ y < distances``, whose normals have length 1."""

    normals: Floats
    distances: Floats


class InnerEllipsoid(NamedTuple):
    """The set where ``(y - center) @ matrix @ (y - center) <= 1``."""

    center: Floats
    matrix: Floats

    @property
    def definite(self) -> Floats:
        return self.matrix + FLATTEST * np.abs(np.trace(self.matrix)) * np.eye(len(self.matrix))

    def least_beyond(self, faces: Faces) -> Floats:
        """The quadratic's least value beyond each face. It must be at least 1."""
        values, vectors = np.linalg.eigh(self.definite)
        if values[0] <= 0:
            return np.zeros(len(faces.distances))
        slack = np.maximum(faces.distances - faces.normals @ self.center, 0)
        return slack**2 / ((faces.normals @ vectors) ** 2 @ (1 / values))

    def inside(self, faces: Faces) -> Self:
        """The ellipsoid, flattened towards each face that it crosses. Its centre must lie inside them all."""
        ellipsoid = self
        for face in np.flatnonzero(self.least_beyond(faces) < 1):
            normal, distance = faces.normals[face], faces.distances[face]
            (least,) = ellipsoid.least_beyond(Faces(normal[None], np.array([distance])))
            steepening = max(1 - least, 0) / (distance - normal @ self.center) ** 2
            ellipsoid = ellipsoid._replace(matrix=ellipsoid.matrix + steepening * np.outer(normal, normal))
        return ellipsoid


class Majorant(NamedTuple):
    """A quadratic ``(y, 1) @ Q @ (y, 1)`` that should be at least 1 outside the polyhedron, and nowhere negative.

    It is below 1 only in the `ellipsoid`, if it has one.
    """

    Q: Floats
    ellipsoid: InnerEllipsoid | None

    @classmethod
    def constant(cls, n: int) -> Self:
        """The quadratic that is 1 everywhere."""
        return cls(_completed_square(np.zeros(n), np.zeros((n, n)), 1.0), None)

    @classmethod
    def of(cls, ellipsoid: InnerEllipsoid, floor: float = 0.0) -> Self:
        """The quadratic that is `floor` at the ellipsoid's centre, and 1 on its surface."""
        return cls(_completed_square(ellipsoid.center, (1 - floor) * ellipsoid.definite, floor), ellipsoid)

    @classmethod
    def near(cls, Q: Floats, faces: Faces) -> Self:
        """A solver's semidefinite matrix, raised by as little as will make it a majorant."""
        n = len(Q) - 1
        deficit = max(-np.linalg.eigvalsh(Q - cls.constant(n).Q)[0], 0)
        raised = [cls(Q + deficit * np.eye(n + 1), None)]
        size, q = np.trace(Q[:-1, :-1]), Q[:-1, -1]
        for ridge in RIDGES if size > 0 else ():
            P = Q[:-1, :-1] + ridge * size * np.eye(n)
            center = -np.linalg.solve(P, q)
            floor = max(float(Q[-1, -1] + q @ center), 0.0)
            if floor < 1 and (faces.normals @ center < faces.distances).all():
                raised.append(cls.of(InnerEllipsoid(center, P / (1 - floor)).inside(faces), floor))
        return min(raised, key=lambda majorant: majorant.bound)

    @property
    def bound(self) -> float:
        """The quadratic's mean."""
        return float(np.trace(self.Q))


def _completed_square(center: Floats, matrix: Floats, floor: float) -> Floats:
    """The Q of ``(y - center) @ matrix @ (y - center) + floor``."""
    centring = np.c_[np.eye(len(center)), -center]
    Q = centring.T @ matrix @ centring
    Q[-1, -1] += floor
    return Q


class Atoms(NamedTuple):
    """Points, one in each row, and their masses."""

    points: Floats
    masses: Floats

    @property
    def moments(self) -> Floats:
        """The second moments of (y, 1)."""
        lifted = np.c_[self.points, np.ones(len(self.points))]
        return (lifted.T * self.masses) @ lifted

    def affordable(self) -> Self:
        """The atoms, with as large a multiple of their masses as the moments allow."""
        kept = self.masses > NEGLIGIBLE_ATOM * self.masses.sum()
        atoms = type(self)(self.points[kept], self.masses[kept])
        if not kept.any():
            return atoms
        used = max(np.linalg.eigvalsh(atoms.moments)[-1], atoms.masses.sum() / (1 - LEAST_REMAINDER))
        return atoms._replace(masses=atoms.masses / used)

    def lower_bound(self, slope: Floats, offset: float) -> float:
        """A bound on the mean of any majorant whose Q has ``<slope, Q> + offset <= 0``.

        The atoms' mass is at most ``<moments, Q>``, and their moments exceed ``I + slope`` by at most `excess` times I.
        """
        excess = max(float(np.linalg.eigvalsh(self.moments - slope)[-1]) - 1, 0.0)
        return max(float(self.masses.sum()) + offset, 0.0) / (1 + excess)

    def completed(self) -> Self:
        """A law of mean 0 and covariance I: affordable atoms, and then pairs of points that supply the rest."""
        n = self.points.shape[1]
        rest = np.eye(n + 1) - self.moments
        mass = rest[n, n]
        center = rest[:n, n] / mass
        variances, directions = np.linalg.eigh(rest[:n, :n] - mass * np.outer(center, center))
        kept = variances > NO_VARIANCE
        offsets = (directions[:, kept] * np.sqrt(variances[kept] * kept.sum() / mass)).T
        points = center + np.r_[offsets, -offsets] if kept.any() else center[None]
        return type(self)(np.r_[self.points, points], np.r_[self.masses, np.full(len(points), mass / len(points))])
