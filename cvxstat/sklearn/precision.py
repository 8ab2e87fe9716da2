"""A covariance and its precision as an estimator."""

from typing import Any, Self

from sklearn.covariance import EmpiricalCovariance
from sklearn.utils.validation import validate_data

from cvxstat.logdet import covariance
from cvxstat.sklearn.base import CertifiedEstimator


class Covariance(CertifiedEstimator, EmpiricalCovariance):
    """`cvxstat.covariance` as an estimator: it minimises ``tr(S Y) - log det S + l1 Σ_{i≠j} |S_ij|``.

    Its ``score``, ``mahalanobis`` and ``error_norm`` are those of scikit-learn's ``EmpiricalCovariance``.

    Parameters
    ----------
    l1, latent, zeros, lower, upper, max_condition
        As in `cvxstat.covariance`. `l1` is the Laplace prior, and scikit-learn's ``alpha``.
    constraints : dict or callable, optional
        On the precision S.
    assume_centered : bool
        Whether the mean is known to be 0.
    solver, tol
        As in `Problem.solve`.

    Attributes
    ----------
    covariance_, precision_, location_ : ndarray
    solution_ : CovarianceFit
        The whole result, with its certificate and edges.

    Examples
    --------
    >>> from cvxstat.sklearn import Covariance
    >>> Covariance(l1=0.5).fit([[1, 1], [2, 3], [3, 2], [4, 4]]).covariance_.round(6)
    array([[1.25, 0.5 ],
           [0.5 , 1.25]])
    """

    store_precision = True

    def __init__(
        self,
        l1: Any = 0.0,
        constraints: Any = None,
        *,
        latent: float | None = None,
        zeros: Any = None,
        lower: Any = None,
        upper: Any = None,
        max_condition: float | None = None,
        assume_centered: bool = False,
        solver: str | None = None,
        tol: float = 1e-6,
    ) -> None:
        self.l1 = l1
        self.constraints = constraints
        self.latent = latent
        self.zeros = zeros
        self.lower = lower
        self.upper = upper
        self.max_condition = max_condition
        self.assume_centered = assume_centered
        self.solver = solver
        self.tol = tol

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the covariance of the rows of `X`."""
        X = validate_data(self, X, ensure_min_samples=2)
        known = {name: getattr(self, name) for name in ("l1", "latent", "zeros", "lower", "upper", "max_condition")}
        fit = self._solved(covariance(self._named(X), mean=0 if self.assume_centered else None, **known))
        self.solution_ = fit
        self.covariance_ = fit.covariance
        self.precision_ = fit.precision
        self.location_ = fit.mean
        return self
