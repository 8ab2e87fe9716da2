"""Reading a Dask frame or array where it lies. Only summaries reach this process."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError
from cvxstat.core.parts import Outcome, Part, Parts, added
from cvxstat.core.records import record
from cvxstat.core.types import Array, Mask, Missing
from cvxstat.data.calibrated import CalibratedWeights
from cvxstat.data.columns import Columns
from cvxstat.data.dask.graphs import Share, persisted, reduced, scheduler, shares_of, tasks
from cvxstat.data.dask.readers import RESPONSE, FormulaReader, PartitionReader, TableReader, require_row_wise
from cvxstat.data.dask.survey import Survey
from cvxstat.data.dask.transforms import Request, fit_transforms, needs_compute
from cvxstat.data.formulas.reading import Formula
from cvxstat.data.formulas.sources import sources_of
from cvxstat.data.formulas.terms import frame_of
from cvxstat.data.frames import is_dask, plain_column
from cvxstat.data.levels import require_levels_meant
from cvxstat.data.model_data import ModelData, offset_record, read_model, require_estimable
from cvxstat.data.responses import ResponseKind, read_response
from cvxstat.data.row_values import groupings
from cvxstat.data.tables import require_enough_left


@record
class Scattered(Parts[Part]):
    """Parts that are worked out where their `shares` lie, by applying each of the `steps` in turn.

    Nothing is kept between passes, so memory holds a few partitions at a time, and a lost worker costs only its tasks.
    """

    shares: tuple[Share, ...]
    steps: tuple[Callable[..., Any], ...]

    def map(self, function: Callable[[Part], Outcome]) -> "Scattered[Outcome]":
        return Scattered(self.shares, (*self.steps, function))

    def total(
        self, function: Callable[[Part], Outcome], combine: Callable[[Outcome, Outcome], Outcome] = added
    ) -> Outcome:
        outcomes = tasks(partial(_in_turn, (*self.steps, function)), self.shares)
        return reduced(partial(_combined, combine), outcomes)

    def first(self) -> "Scattered[Part]":
        return Scattered(self.shares[:1], self.steps)

    def kept(self) -> "Kept[Part]":
        """The same parts, worked out once, which must fit in memory."""
        results = persisted(tasks(partial(_in_turn, self.steps), self.shares))
        return Kept(Scattered(tuple((result,) for result in results), (_itself,)), self, scheduler())


@record
class Kept(Parts[Part]):
    """Parts that a `keeper` holds. Under another scheduler, or once pickled, they are worked out from the `source`."""

    held: Scattered[Part]
    source: Scattered[Part]
    keeper: object

    def __reduce__(self) -> tuple[type, tuple]:
        return Scattered, (self.source.shares, self.source.steps)

    def map(self, function: Callable[[Part], Outcome]) -> "Kept[Outcome]":
        return Kept(self.held.map(function), self.source.map(function), self.keeper)

    def total(
        self, function: Callable[[Part], Outcome], combine: Callable[[Outcome, Outcome], Outcome] = added
    ) -> Outcome:
        return (self.held if scheduler() == self.keeper else self.source).total(function, combine)


def _itself(part: Part) -> Part:
    return part


def _in_turn(steps: Sequence[Callable[..., Any]], *share: Any) -> Any:
    outcome = steps[0](*share)
    with np.errstate(all="ignore"):  # a step of Newton's method may leave the domain
        for step in steps[1:]:
            outcome = step(outcome)
    return outcome


def _combined(combine: Callable[[Outcome, Outcome], Outcome], *outcomes: Outcome) -> Outcome:
    with np.errstate(all="ignore"):
        return reduce(combine, outcomes)


@dataclass(frozen=True)
class Partitions:
    """Rows that stay in Dask. Each of the `parts` is a `ModelData` with so many rows as `sizes` says.

    Partitions that keep no row are left out. All parts have the same columns and `classes`.
    """

    columns: Columns
    parts: Scattered[ModelData]
    sizes: tuple[int, ...]
    classes: tuple[Hashable, ...] | None
    n_given: int
    is_weighted: bool

    def supported(self, supports: Callable[[Array], Mask], demand: str) -> "Partitions":
        """As `ModelData.supported`. The next pass over the rows makes the check."""
        return replace(self, parts=self.parts.map(partial(ModelData.supported, supports=supports, demand=demand)))

    @property
    def n_rows(self) -> int:
        return sum(self.sizes)

    @property
    def n_dropped(self) -> int:
        return self.n_given - self.n_rows


def read_rows(X: Any, y: Any, **options: Any) -> ModelData | Partitions:
    """A linear model's data, left where they lie. Those in memory may be a view of the user's array."""
    if is_dask(y if isinstance(X, str) else X):
        return read_partitions(X, y, **options)
    return read_model(X, y, absorb=True, penalize=True, copy=False, **options)


def read_partitions(
    X: Any,
    y: Any,
    *,
    intercept: bool | None = None,
    missing: Missing = "raise",
    weights: Any = None,
    offset: Any = None,
    cluster: Any = None,
    strata: Any = None,
    time: Any = None,
    lags: Any = None,
    response: ResponseKind = "numbers",
    argument: str = "X",
) -> Partitions:
    """As `read_model`, for a formula and a Dask frame, or for a Dask array or frame X.

    It passes over the rows once, and again for each stage of what the formula's transforms must learn.
    """
    choice(intercept, "intercept", (None, True, False))
    choice(missing, "missing", ("raise", "drop"))
    if cluster is not None:
        raise needs_compute("Clustered errors cannot be worked out")
    if groupings(cluster, strata, time, lags) or isinstance(weights, CalibratedWeights):
        raise needs_compute("Errors for a time series or a survey cannot be worked out")
    if not isinstance(X, str):
        shares = shares_of(X, argument, y=y, weights=weights, offset=offset)
        reader: PartitionReader = TableReader(missing, response, None, intercept, argument)
        survey = _survey(reader, shares, argument)
        assert survey.columns is not None
        columns = survey.columns
    else:
        reserved = [value for value in (weights, offset) if isinstance(value, str)]
        formula = _formula(X, y, response, intercept, reserved)
        needed = {*formula.variables, *reserved}
        frame = y[[label for label in y.columns if str(label) in needed]]
        shares = shares_of(frame, "data", y=None, weights=weights, offset=offset)
        reader, survey, columns = _learn_formula(formula, shares, missing, response)
        columns = replace(columns, offset=offset_record(offset))
    if weights is None:
        require_enough_left(sum(survey.sizes), survey.n_given)
    if response not in ("numbers", "bounds"):
        reader = replace(reader, classes=read_response(survey.factor(RESPONSE), response).on(None)[1])
    kept = [share for share, size in zip(shares, survey.sizes, strict=True) if size]
    sizes = tuple(size for size in survey.sizes if size)
    parts = Scattered(tuple(kept), (reader.read,))
    return Partitions(columns, parts, sizes, reader.classes, survey.n_given, weights is not None)


def _formula(text: str, data: Any, response: ResponseKind, intercept: bool | None, reserved: Sequence[str]) -> Formula:
    if not hasattr(data, "columns"):
        raise InputError(f"With a formula, data must be a frame, not {type(data).__name__}.")
    labels = [str(label) for label in data.columns]
    n_responses = 2 if response == "bounds" else 1
    formula = Formula.of(
        text,
        labels,
        "data",
        n_responses=n_responses,
        intercept=intercept,
        absorb=True,
        penalize=True,
        reserved=reserved,
    )
    if formula.syntax.pooled:
        raise needs_compute("Levels cannot be pooled")
    if formula.syntax.absorbed:
        raise needs_compute("Factors cannot be absorbed", "Write them as C(...) terms. ")
    return replace(formula, copies=False)


def _learn_formula(
    formula: Formula, shares: Sequence[Share], missing: Missing, response: ResponseKind
) -> tuple[FormulaReader, Survey, Columns]:
    learning = [source for source, expression in formula.expressions.items() if any(expression.learners())]
    reader = FormulaReader(missing, response, None, formula, learning)
    _fit_all_transforms(reader, shares)
    fitted = {source: set(expression.state) for source, expression in formula.expressions.items()}
    survey = _survey(reader, shares, "data")
    assert survey.examples is not None
    for source in sources_of(formula.syntax.terms):
        if source.text in survey.counts:
            require_levels_meant(source.text, survey.counts[source.text], "data")
    variables = {name: plain_column(survey.examples[name], f"Column {name!r} of data") for name in formula.variables}
    examples = frame_of(variables, len(survey.examples))
    terms, _ = formula.learn(examples, formula.values(examples, formula.expressions))
    for source, expression in formula.expressions.items():
        # A transform that was not fitted here would learn afresh in each partition.
        require_row_wise(source.text, expression not in terms.tied and set(expression.state) == fitted[source])
    name = " + ".join(source.text for source in formula.syntax.response)
    columns = Columns(terms.names, terms.has_intercept, True, terms, response=name)
    require_estimable(columns, "data")
    return replace(reader, terms=terms), survey, columns


def _fit_all_transforms(reader: FormulaReader, shares: Sequence[Share]) -> None:
    """Answer the transforms' requests for summaries. One pass over the rows serves all the terms."""
    fits = [fit_transforms(reader.formula.expressions[source]) for source in reader.learning]
    answers: list[Any] | None = [None] * len(fits)
    while answers:
        requests = {}
        for fit, answer in zip(fits, answers, strict=True):
            try:
                requests[fit] = fit.send(answer)
            except StopIteration:
                continue
        if not requests:
            return
        fits = list(requests)
        asked = list(requests.values())
        answers = reduced(partial(_merged_summaries, asked), tasks(partial(reader.summaries, asked), shares))
    if answers is None:
        raise InputError("data has no complete row of positive weight.")


def _merged_summaries(requests: Sequence[Request], *answers: list[Any] | None) -> list[Any] | None:
    given = [answer for answer in answers if answer is not None]
    if not given:
        return None
    return [reduce(request.summary.merge, parts) for request, *parts in zip(requests, *given, strict=True)]


def _survey(reader: PartitionReader, shares: Sequence[Share], argument: str) -> Survey:
    survey = reduced(Survey.merged, tasks(reader.survey, shares))
    if not any(survey.sizes):
        raise InputError(f"{argument} has no complete row of positive weight.")
    return survey
