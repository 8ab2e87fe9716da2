"""What a fit keeps of its rows, for figures that are worked out on first use."""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Generic, Self, TypeVar

import numpy as np
import pandas as pd

from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.assumptions.check import Check
from cvxstat.inference.reports.goodness import Goodness
from cvxstat.linalg.arrays import Weights
from cvxstat.rows.spread import Spread

Value = TypeVar("Value")

UNSETTLED = (
    "The search for the strengths of the smooth and pooled terms did not settle, so the fit is certified at the last "
    "ones that it tried. Unless the time limit stopped it, the data may be separated or fitted exactly: give s(x) a "
    "strength, or use fewer terms."
)


class Later(Generic[Value]):
    """A `value` that is worked out when it is first read, after which the data behind it are let go."""

    def __init__(self, work: Callable[[], Value] | None) -> None:
        self._work = work

    @classmethod
    def known(cls, value: Value) -> Self:
        later = cls(None)
        later.value = value
        return later

    @cached_property
    def value(self) -> Value:
        work = self._work
        if work is None:  # another thread has just done it
            return vars(self)["value"]
        with np.errstate(all="ignore"):  # an answer that is not certified can be anything
            vars(self)["value"] = work()
        self._work = None
        return vars(self)["value"]


@record
class Smoothing:
    """The `table` of the smooth and pooled terms, the whole mean's `edf`, and the parameters that AIC counts.

    The penalties are on the coefficients over their `unit`, which is the noise's scale in a censored model.
    """

    table: pd.DataFrame
    edf: float
    n_params: float | None
    is_settled: bool
    unit: float


@record
class Sample:
    """The fitted rows' `weights` and `offset`, and how well they are fitted.

    Attributes
    ----------
    size : float
        The number of rows, or the sum of their frequencies.
    residuals : Later
        None if the rows are in Dask.
    mean_weight : float
        That of the rows, where a frequency does not count as a weight.
    n_estimated : int or None
        The parameters of the mean that no binding constraint fixes; None under a prior.
    n_free : int or None
        Those of them that are not absorbed.
    entries : float
        The numbers in the model matrix, if the rows can be pickled.
    are_rows_fixed : bool
        Whether averages speak of these rows alone, as they do under ``errors="model"``.
    rescaled_loglik : Later
        The log-likelihood with the weights scaled to a mean of 1; None unless their size has no meaning.
    spread : Later
        The noise's variance as a function of the model's columns, up to a factor; None if it is even.
    checks : Later
        The tests of the model's assumptions.
    """

    size: float
    residuals: Later[Floats | None]
    loglik: Later[float | None]
    goodness: Later[Goodness] = field(default_factory=lambda: Later.known(Goodness()))
    weights: Weights = 1.0
    offset: Weights = 0.0
    mean_weight: float = 1.0
    n_estimated: int | None = None
    n_free: int | None = None
    entries: float = float("inf")
    counts_rows: bool = False
    clusters: tuple[Indices, ...] = ()
    are_rows_fixed: bool = False
    rescaled_loglik: Later[float | None] = field(default_factory=lambda: Later.known(None))
    spread: Later[Spread | None] = field(default_factory=lambda: Later.known(None))
    checks: Later[tuple[Check, ...]] = field(default_factory=lambda: Later.known(()))
    smoothing: Later[Smoothing | None] = field(default_factory=lambda: Later.known(None))

    def without_rows(self) -> Self:
        return replace(
            self,
            residuals=Later.known(self.residuals.value),
            loglik=Later.known(self.loglik.value),
            goodness=Later.known(self.goodness.value),
            rescaled_loglik=Later.known(self.rescaled_loglik.value),
            spread=Later.known(self.spread.value),
            checks=Later.known(self.checks.value),
            smoothing=Later.known(self.smoothing.value),
        )
