"""A model of real data, stated in two ways."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

import cvxstat as cs
from benchmarks.outcomes import Outcome, Verdict, strictly
from benchmarks.sweep import terms
from benchmarks.sweep.existence import Estimate
from benchmarks.sweep.families import FAMILIES, LINEAR_PROGRAMS, draw_model
from benchmarks.sweep.judge import FURTHEST
from benchmarks.sweep.model import Model, Reference

SAME_VALUE = 1e-5  # relative, for objectives
SAME_ERROR = 1e-2  # relative, for standard errors
ROUNDING = 1e-6  # of the largest term of the linear predictor
PLAIN = frozenset({"weights", "offset"})
SMOOTH = [family for family in FAMILIES if family not in LINEAR_PROGRAMS]


@dataclass(frozen=True)
class Pair:
    """A model and a `restated` problem, whose first coefficients are the model's own.

    With `is_same_table`, the names and the standard errors must agree too.
    """

    way: str
    model: Model
    restated: Callable[[], cs.Problem]
    is_same_table: bool = True
    original: Callable[[], cs.Problem] | None = None

    @property
    def description(self) -> str:
        return f"{self.way}: {self.model}"

    def judge(self) -> Verdict:
        first, second = _solved(self.original or self.model.problem), _solved(self.restated)
        if isinstance(first, Exception) or isinstance(second, Exception):
            evidence = f"first {_summary(first)}; restated {_summary(second)}"
            if type(first) is type(second):
                return Outcome.REFUSED, evidence
            estimate = Reference(self.model).estimate()
            outcome = Outcome.UNDECIDED if estimate is Estimate.MARGINAL else Outcome.DISAGREEMENT
            return outcome, f"{estimate.value}; {evidence}"
        if {first.status, second.status} != {"optimal"}:
            return Outcome.INACCURATE, f"first {_summary(first)}; restated {_summary(second)}"
        difference = self._difference(first, second)
        return (Outcome.DISAGREEMENT, difference) if difference else (Outcome.OPTIMAL, _summary(second))

    def _difference(self, first: Any, second: Any) -> str | None:
        if self.is_same_table and first.names != second.names:
            return f"the names are {first.names}, and restated {second.names}"
        if not self.model.response.is_strictly_convex:  # the estimates may then differ
            rounding = ROUNDING * self.model.response.unit * len(self.model.X)
            is_same = np.isclose(first.primal_value, second.primal_value, SAME_VALUE, rounding)
            return None if is_same else f"the objective is {first.primal_value}, and restated {second.primal_value}"

        lengths = np.linalg.norm(self.model.X, axis=0)
        coef, restated = first.coef.T, second.coef[: len(lengths)].T
        rounding = ROUNDING * max(np.abs(coef * lengths).max(), self.model.response.unit) / lengths
        is_close = np.abs(coef - restated) <= rounding
        if is_close.all() and (self.model.shapes or not self.is_same_table):
            return None
        errors = _errors(first)
        if not (is_close | (np.abs(coef - restated) <= FURTHEST * errors)).all():
            return f"the coefficients are {coef}, and restated {restated}"
        if self.is_same_table and not self.model.shapes:
            others = _errors(second)
            if not np.isclose(errors, others, SAME_ERROR, rounding, equal_nan=True).all():
                return f"the standard errors are {errors}, and restated {others}"
        return None


def _solved(state: Callable[[], cs.Problem]) -> Any:
    try:
        with strictly():
            return state().solve(progress=False)
    except cs.CvxstatError as error:
        return error


def _errors(fit: Any) -> np.ndarray:
    """The standard errors of the coefficients, which come last among the parameters."""
    return np.sqrt(np.diag(fit.cov_params))[-fit.coef.size :].reshape(fit.coef.shape).T


def _summary(result: Any) -> str:
    if isinstance(result, Exception):
        return f"{type(result).__name__}: {result}"
    return f"{result.status} by {result.method}"


def _polars(frame: pd.DataFrame) -> pl.DataFrame:
    factors = frame.select_dtypes("category")
    enums = {name: pl.Enum(list(factors[name].cat.categories)) for name in factors}
    return pl.from_pandas(frame.astype(dict.fromkeys(factors, str))).cast(enums)


FRAMES: dict[str, Callable[[pd.DataFrame], Any]] = {
    "a dict of series": dict,
    "a dict of arrays": lambda frame: {name: column.values for name, column in frame.items()},
    # pandas tries the infinite ends of intervals as integers.
    "nullable columns": np.errstate(invalid="ignore")(pd.DataFrame.convert_dtypes),
    "a frame with repeated labels": lambda frame: frame.set_axis(np.arange(len(frame))[::-1] // 2),
    "a polars frame": _polars,
    "a dict of polars series": lambda frame: _polars(frame).to_dict(),
    "an Arrow table": pa.Table.from_pandas,
    "a dict of Arrow arrays": lambda frame: {name: pa.array(column) for name, column in frame.items()},
}
MATRICES: dict[str, Callable[[np.ndarray], Any]] = {
    "an array": np.asarray,
    "a Fortran array": np.asfortranarray,
    "a sparse array": sparse.csr_array,
    "a sparse matrix": sparse.csc_matrix,
    "a pandas frame of columns": lambda X: pd.DataFrame(X).add_prefix("x"),
    "a polars frame of columns": lambda X: pl.from_numpy(X, orient="row"),
}


def containers(rng: np.random.Generator) -> Pair:
    """The frame in another container, or the formula's columns as a matrix."""
    model = draw_model(rng, str(rng.choice(list(FAMILIES))), PLAIN | {"absorbed"})
    way = str(rng.choice([*FRAMES, *FRAMES, *MATRICES]))
    if way in FRAMES:
        return Pair(way, model, lambda: model.problem(FRAMES[way](model.frame)))
    plain = replace(model, shapes={}, absorbed={})
    options = {name: getattr(plain, name) for name in plain.options}
    return Pair(way, plain, lambda: plain.response.factory(MATRICES[way](plain.X), plain.response.y, **options), False)


def shuffled(rng: np.random.Generator) -> Pair:
    """The rows in another order."""
    model = draw_model(rng, str(rng.choice(list(FAMILIES))), PLAIN | {"absorbed"})
    order = rng.permutation(len(model.X))
    return Pair("shuffled", model, lambda: model.problem(model.frame.iloc[order]))


def repeated(rng: np.random.Generator) -> Pair:
    """Rows with frequencies, and the same rows repeated. Knots at quantiles would differ, so there are none."""

    def suits(model: Model) -> bool:
        return model.weights is None and "weights" in model.response.takes and "df=" not in model.formula

    model = draw_model(rng, str(rng.choice(list(FAMILIES))), frozenset({"offset"}), suits)
    counts = rng.integers(1, 4, len(model.X))
    rows = model.frame.iloc[np.repeat(np.arange(len(counts)), counts)]
    grouped = replace(model, weights=1.0 * counts)
    return Pair(
        "repeated", grouped, lambda: model.problem(rows), original=lambda: grouped.problem(weight_type="frequency")
    )


def absorbed(rng: np.random.Generator) -> Pair:
    """Absorbed factors as terms, where those terms have an estimate."""

    def with_dummies(model: Model) -> Model:
        factors = [terms.factor(name, column) for name, column in model.absorbed.items()]
        return replace(model, terms=model.terms + factors, absorbed={})

    def suits(model: Model) -> bool:
        if not model.absorbed or ":" in model.formula or not Reference(model).is_kept.all():
            return False  # an interaction would follow the dummies, and rows that are left out can move an estimated θ
        return Reference(with_dummies(model)).estimate() is Estimate.EXISTS

    family = str(rng.choice(["gaussian", "robust", "binomial", "counts", "amounts"]))
    model = draw_model(rng, family, PLAIN | {"absorbed"}, suits)
    return Pair("as dummies", model, with_dummies(model).problem, is_same_table=False)


def on_dask(rng: np.random.Generator) -> Pair:
    """The frame in partitions."""
    model = draw_model(rng, str(rng.choice(SMOOTH)), PLAIN, lambda model: "dask" in model.response.takes)
    count = int(rng.integers(1, 5))
    return Pair(f"{count} partitions", model, lambda: model.problem(dd.from_pandas(model.frame, npartitions=count)))
