"""How the linear predictor differs between values of one variable: a rating table, or a dose-response table."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.columns import Columns
from cvxstat.data.formulas.penalized import Penalized, compared_levels
from cvxstat.data.shapes.shape import Shape
from cvxstat.inference.inference import Inference
from cvxstat.inference.intervals.simultaneous import pointwise_level
from cvxstat.inference.reports.shaped import ShapedBand
from cvxstat.linalg.arrays import compact

MOST_VALUES = 11  # of a number, by default
TIED_DIGITS = 9  # digits to which quantiles that touch agree, so that rounding does not swap them


def compared_values(columns: Columns, name: str, at: Any, base: Any) -> tuple[list[Hashable], Hashable]:
    """The arguments `at` and `base`, or their defaults."""
    covariate = columns.covariate(name)
    if base is not None and np.ndim(base):
        raise InputError(f"base must be one value of {name!r}, not {base!r}.")
    if covariate.kind != "number":
        seen = list(covariate.levels)
    elif len(distinct := np.unique(columns.values(name))) <= MOST_VALUES:
        seen = distinct.tolist()
    else:
        seen = np.linspace(covariate.low, covariate.high, MOST_VALUES).tolist()
    values = seen if at is None else list(at) if np.ndim(at) == 1 else [at]
    if not values or np.ndim(at) > 1:
        raise InputError(f"at must be a value of {name!r}, or a list of one or more.")
    base = seen[0] if base is None else base
    if any(pd.isna(value) or value in (np.inf, -np.inf) for value in (base, *values)):
        raise InputError(f"at and base must be values of {name!r}, and not missing or infinite.")
    return values, base


def contrast_limits(
    inference: Inference,
    columns: Columns,
    shapes: tuple[Shape, ...],
    n_outputs: int,
    is_sorted: bool,
    scales: Callable[[Penalized], float],
    name: str,
    values: list[Hashable],
    base: Hashable,
    level: float,
    simultaneous: bool,
) -> dict[str, Floats]:
    """For each of the values and each output in turn, η there less η at `base`.

    `is_sorted` if predictions put the outputs in order, as they do with quantiles. `scales` gives each pooled term's.
    """
    pooled = [term for term in columns.penalized if term.kind == "pooled"]
    X, squares = compared_levels(columns.typical(name, [base, *values]), pooled, name, [base, *values])
    rows = sparse.csr_array(X.explicit())  # a pooled factor can be very wide
    slopes = sparse.kron(rows, np.eye(n_outputs))
    n_intercepts = len(inference.params) - slopes.shape[1]
    intercepts = sparse.kron(np.ones((rows.shape[0], 1)), sparse.eye_array(n_outputs, n_intercepts))
    predictors = sparse.csr_array(sparse.hstack([intercepts, slopes]))
    lines = np.arange(predictors.shape[0]).reshape(-1, n_outputs)
    if is_sorted:
        etas = (predictors @ inference.params)[lines]
        rounded = (etas / (np.abs(etas).max() or 1.0)).round(TIED_DIGITS)
        lines = np.take_along_axis(lines, np.argsort(rounded, kind="stable"), axis=1)
    differs = np.array([value != base for value in values])
    at_values, at_base = lines[differs * np.arange(1, len(values) + 1)], lines[0 * differs]
    contrasts = compact(predictors[at_values.ravel()] - predictors[at_base.ravel()])
    unseen = sum(scales(term) ** 2 * each[1:] for term, each in zip(pooled, squares, strict=True) if each.any())
    unseen = np.repeat(differs * unseen, n_outputs)
    if simultaneous:
        level = level ** (1 / len(unseen)) if unseen.any() else pointwise_level(inference.law, [contrasts], level)
    found = inference.of_contrasts(contrasts, level, variances=unseen)
    band = ShapedBand.of(shapes, columns, pd.DataFrame({name: values}))
    table = {"estimate": contrasts @ inference.params}
    for heading, limits, side in (("low", found.low, -1), ("high", found.high, 1)):
        by_output = limits.reshape(-1, n_outputs).T
        table[heading] = np.transpose([band.conformed(each, side, simultaneous) for each in by_output]).ravel()
    return table
