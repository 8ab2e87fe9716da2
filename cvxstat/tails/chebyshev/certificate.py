"""The two sides of Chebyshev's bound, for a vector y of mean 0 and covariance I.

If an ellipsoid ``(y - c) @ P @ (y - c) <= 1`` lies in the polyhedron, then by Markov's inequality the chance of leaving
is at most the mean of that quadratic. And any law with these moments shows that its own chance of leaving is possible.
See Vandenberghe, Boyd and Comanor (2007), "Generalized Chebyshev bounds via semidefinite programming".
"""

from typing import NamedTuple, Self

import numpy as np

from cvxstat.core.types import Floats

FLATTEST = 1e-14  # of P's trace: it is added in every direction, so that a cylinder has an inverse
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
    def bound(self) -> float:
        """The quadratic's mean."""
        return float(np.trace(self._definite) + self.center @ self._definite @ self.center)

    @property
    def _definite(self) -> Floats:
        return self.matrix + FLATTEST * np.abs(np.trace(self.matrix)) * np.eye(len(self.matrix))

    def least_beyond(self, faces: Faces) -> Floats:
        """The quadratic's least value beyond each face. It must be at least 1."""
        values, vectors = np.linalg.eigh(self._definite)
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
