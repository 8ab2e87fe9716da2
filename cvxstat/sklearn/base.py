"""What the estimators share: reading their input, constraints, searchable laws and the stand-in prior."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_array, column_or_1d
from sklearn.utils.sparsefuncs import mean_variance_axis
from sklearn.utils.validation import check_is_fitted, validate_data

from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.types import Array, Floats
from cvxstat.data.formulas.syntax import parse_formula
from cvxstat.data.frames import as_frame
from cvxstat.data.model_data import read_model
from cvxstat.data.tables import numbered_names
from cvxstat.distributions import Gaussian, Law
from cvxstat.inference.fit import Fit
from cvxstat.linalg.arrays import Explicit, dense
from cvxstat.problems.problem import Problem, Result

WEAK_LOG_RATIO = 2.5  # and for the logarithm of an odds ratio or a rate ratio (Gelman and others, 2008)
CONSTANT_COLUMN = 1e-14  # of a column's mean: a smaller deviation is rounding error


class CertifiedEstimator(BaseEstimator):
    """What the estimators share: named columns, constraints and the solve."""

    constraints: Any
    solver: str | None
    tol: float
    feature_names_in_: Array

    def _named(self, X: Explicit) -> Explicit | pd.DataFrame:
        if not hasattr(self, "feature_names_in_"):
            return X
        return pd.DataFrame(dense(X), columns=self.feature_names_in_)

    def _solved(self, problem: Problem[Result]) -> Result:
        named = self.constraints
        if named is not None and not isinstance(named, Mapping):
            named = {"constraints": named}
        return problem.subject_to(named).solve(solver=self.solver, tol=self.tol)


class LinearEstimator(CertifiedEstimator):
    """What the regressor and the classifier share: formulas, sparse input, searchable laws and the stand-in prior."""

    prior: Any
    formula: str | None
    fit_intercept: bool
    solution_: Fit

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.formula is None
        tags.input_tags.categorical = tags.input_tags.string = self.formula is not None
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters, with those of a law or a family under names such as ``prior__scale``."""
        params = super().get_params(deep=False)
        if not deep:
            return params
        inner = {f"{name}__{key}": value for name in params for key, value in _arguments(params[name]).items()}
        return params | inner

    def set_params(self, **params: Any) -> Self:
        """Set parameters. ``prior__scale=2`` puts a new law in the prior's place, so a shared law never changes."""
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        changes: dict[str, dict[str, Any]] = {}
        for name, value in params.items():
            outer, is_nested, inner = name.partition("__")
            if is_nested:
                changes.setdefault(outer, {})[inner] = value
        for name, changed in changes.items():
            old = self.get_params(deep=False).get(name)
            known = _arguments(old)
            if unknown := [key for key in changed if key not in known]:
                advice = f"It has {listed(known)}." if known else "Give one that has, such as prior=Laplace(scale=1)."
                raise InputError(f"{name}={old!r} has no parameter {listed(unknown)}. {advice}")
            given = {key: value for key, value in (known | changed).items() if value is not None}
            setattr(self, name, type(old)(**given))
        return self

    def _validated(self, X: Any, y: Any, y_numeric: bool) -> tuple[Explicit | pd.DataFrame, Array]:
        """The training data. A formula's frame keeps its types, and its own reader checks it."""
        if self.formula is None:
            return validate_data(self, X, y, y_numeric=y_numeric, accept_sparse="csr")
        validate_data(self, X, y, skip_check_array=True)
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype="numeric" if y_numeric else None)
        frame = _frame(X)
        if len(y) != len(frame):
            raise InputError(f"y has {len(y)} rows, but X has {len(frame)}.")
        return frame, y

    def _data(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The first two arguments of a factory."""
        if self.formula is None:
            return self._named(X), y
        left, tilde, right = str(self.formula).partition("~")
        if left.strip() or not tilde:
            raise InputError(f"formula must start with '~', since fit is given the response, not {self.formula!r}.")
        response = "y"
        while response in X.columns:
            response += "_"
        syntax = parse_formula(self.formula, tuple(map(str, X.columns)))
        if any(response in source.names() for source in syntax.on_right):
            raise InputError(f"X has no column {response!r}, which the formula {self.formula!r} names.")
        return f"{response} ~ {right}", X.assign(**{response: y})

    def _options(self, weights: Floats | None) -> dict[str, Any]:
        """The keyword arguments of a factory. A formula may leave out the intercept itself."""
        return {"intercept": None if self.fit_intercept else False, "weights": weights, "weight_type": "frequency"}

    def _weak_prior(self, deviation: Any, X: Any, weights: Floats | None) -> Gaussian:
        """A prior of this `deviation` for a column of deviation 1. Columns under a penalty of their own get none."""
        if self.formula is None:
            return Gaussian(scale=deviation / deviations(X, weights))
        intercept = self._options(weights)["intercept"]
        data = read_model(*self._data(X, 0.0), intercept=intercept, weights=weights, absorb=True, penalize=True)
        scales = deviation / deviations(data.X.explicit(), data.weights)
        for term in data.columns.penalized:
            scales[term.ridge] = np.inf
        return Gaussian(scale=scales)

    def _fitted(self, state: Callable[[Any], Problem], stand_in: Callable[[], Problem | None]) -> Any:
        """Solve ``state(prior)``. Where ``prior="auto"`` and no estimate exists, solve the stand-in."""
        if not isinstance(self.prior, str) or self.prior != "auto":
            return self._solved(state(self.prior))
        try:
            return self._solved(state(None))
        except NoEstimateError as error:
            if (problem := stand_in()) is None:
                raise
            message = f"{error} With prior='auto', a weak Gaussian prior decides it; prior=None makes this an error."
            warnings.warn(message, stacklevel=3)
            return self._solved(problem)

    def _predictor(self, X: Any) -> Floats:
        check_is_fitted(self)
        fit = self.solution_
        if self.formula is None:
            return validate_data(self, X, reset=False, accept_sparse="csr") @ fit.coef + fit.intercept
        matrix, absorbed = fit._read(_frame(X), None)
        return matrix.times(fit._all_coef) + fit.intercept + absorbed


def _frame(X: Any) -> pd.DataFrame:
    """A formula's data. The columns of an array are x0, x1 and so on."""
    frame = as_frame(X, "X")
    if frame is not None:
        return frame
    cells = check_array(X, dtype=None, ensure_all_finite=False)
    return pd.DataFrame(cells, columns=pd.Index(numbered_names(cells.shape[1])))


def _arguments(value: Any) -> dict[str, object]:
    """The keyword arguments of a law, a group prior or a family. Anything else has none."""
    if isinstance(value, Law):
        return value.arguments()
    is_record = is_dataclass(value) and not isinstance(value, type)
    return {field.name: getattr(value, field.name) for field in fields(value)} if is_record else {}


def read_weights(sample_weight: Any, n_rows: int) -> Floats | None:
    """A weight for each row. One number stands for them all."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, float)
    if weights.shape not in ((), (n_rows,)):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    return np.full(n_rows, weights)


def deviations(values: Explicit, weights: Floats | None) -> Floats:
    """Of each column, with 1 in place of 0."""
    if isinstance(values, np.ndarray):
        means = np.average(values, axis=0, weights=weights)
        variances = np.average((values - means) ** 2, axis=0, weights=weights)
    else:
        means, variances = mean_variance_axis(sparse.csr_array(values, dtype=float), axis=0, weights=weights)
    deviations = np.sqrt(variances)
    return np.where(deviations > CONSTANT_COLUMN * np.abs(means), deviations, 1.0)
