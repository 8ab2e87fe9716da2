"""A logistic or multinomial regression as an estimator."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from cvxstat.core.errors import InputError
from cvxstat.core.types import Array, Floats
from cvxstat.linear import logistic, multinomial
from cvxstat.problems.problem import Problem
from cvxstat.sklearn.base import WEAK_LOG_RATIO, LinearEstimator, read_weights


class Classifier(ClassifierMixin, LinearEstimator):
    """`cvxstat.logistic` as an estimator, or `cvxstat.multinomial` where there are more than two classes.

    Constraints then act on a matrix of columns × classes. X may be sparse, and a search may vary ``prior__scale``.

    Parameters
    ----------
    prior : Distribution, None or "auto"
        "auto" is no prior where an estimate exists. Elsewhere it warns, and gives each coefficient a Gaussian prior
        of deviation ``2.5 / sd(column)``, so that one separated fold does not end a search.
    constraints, formula, fit_intercept, solver, tol
        As in `Regressor`.

    Attributes
    ----------
    classes_ : ndarray
    coef_, intercept_ : ndarray
        Of shapes (classes, n) and (classes,), or (1, n) and (1,) for two classes, as in ``LogisticRegression``.
    solution_ : Fit
        The whole result, with its certificate and standard errors.

    Examples
    --------
    >>> from cvxstat.sklearn import Classifier
    >>> model = Classifier(constraints=lambda b: b <= 1).fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"])
    >>> model.coef_, model.predict([[1.4], [1.6]]).tolist()
    (array([[1.]]), ['no', 'yes'])
    """

    def __init__(
        self,
        prior: Any = "auto",
        constraints: Any = None,
        *,
        formula: str | None = None,
        fit_intercept: bool = True,
        solver: str | None = None,
        tol: float = 1e-6,
    ) -> None:
        self.prior = prior
        self.constraints = constraints
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.solver = solver
        self.tol = tol

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model to the rows of `X`. A class whose rows all have weight 0 is left out."""
        X, y = self._validated(X, y, y_numeric=False)
        check_classification_targets(y)
        weights = read_weights(sample_weight, len(y))
        self.classes_ = np.unique(y if weights is None else y[weights != 0])
        if len(self.classes_) < 2:
            raise InputError("y holds only one class with a weight above zero, and a classifier needs two.")
        options = self._options(weights)

        def state(prior: Any) -> Problem:
            if len(self.classes_) == 2:
                return logistic(*self._data(X, y == self.classes_[1]), prior=prior, **options)
            return multinomial(*self._data(X, pd.Categorical(y, np.unique(y))), prior=prior, **options)

        self.solution_ = self._fitted(state, lambda: state(self._weak_prior(WEAK_LOG_RATIO, X, weights)))
        self.coef_ = np.atleast_2d(self.solution_.coef.T)
        self.intercept_ = np.full(len(self.coef_), self.solution_.intercept)
        return self

    def decision_function(self, X: Any) -> Floats:
        """The log odds of ``classes_[1]``; or with more classes, each one's log probability up to a constant."""
        return self._predictor(X)

    def _scores(self, X: Any) -> Floats:
        eta = self._predictor(X)
        return np.outer(eta, [0, 1]) if eta.ndim == 1 else eta

    def predict_proba(self, X: Any) -> Floats:
        """The probability of each class, in a column each."""
        return special.softmax(self._scores(X), axis=1)

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`."""
        return special.log_softmax(self._scores(X), axis=1)

    def predict(self, X: Any) -> Array:
        """The likeliest class."""
        likeliest = self._scores(X).argmax(axis=1)
        return self.classes_[likeliest]
