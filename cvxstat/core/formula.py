"""Model formulas, through formulaic."""

import ast
import inspect
import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names

from cvxstat.core.errors import InputError, listed
from cvxstat.core.tables import Table, as_frame, complete_rows, pandas_index, read_array, require_aligned
from cvxstat.core.types import Array, Missing

INTERCEPT = "Intercept"
_NUMERIC = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")
_HINTS = {  # for the habits of R
    "name 'offset'": "Pass an offset as offset=.",
    "name 'factor'": "Write C(x) for a factor.",
    "'xor'": "Write a power as x**2.",
}
_STATISTIC = re.compile(r"(?<!contr\.)\b(nan)?(mean|median|std|var|min|max|sum|quantile|percentile|rank|zscore)\(")
_NEEDS_EVERY_ROW = re.compile(
    r"(?<!contr\.)\b(lag|shift|roll|rolling|expanding|ewm|diff|pct_change|cum(sum|prod|min|max|count)"
    r"|fillna|[fb]fill|interpolate|nan_to_num|isnan|(is|not)(na|null))\("
)


@dataclass(frozen=True)
class _Module:
    """A module in a formula's context, by name, since modules do not pickle."""

    name: str


@dataclass(frozen=True)
class Terms:
    """The right side of a formula, with the levels and transforms that it learnt from its data.

    `statistic` is a term that new rows would define anew, such as ``I(x - x.mean())``, and the hash of its data.
    """

    spec: Any
    columns: tuple[str, ...]
    context: Mapping[str, Any]
    statistic: tuple[str, int] | None = None

    @property
    def has_intercept(self) -> bool:
        return any(term.degree == 0 for term in self.spec.formula)

    @property
    def is_numeric(self) -> bool:
        """Whether the terms can be evaluated between the values that they have seen."""
        is_tied = self.statistic or any(np.ndim(value) for value in self.context.values())
        return not self.spec.factor_contrasts and not is_tied

    def table(self, data: Any, argument: str = "X") -> Table:
        """The model matrix of new rows, without the intercept's column."""
        frame = _formula_frame(data, argument)
        absent = [name for name in self.columns if name not in frame.columns]
        if absent:
            raise InputError(f"{argument} lacks the column{'s' * (len(absent) > 1)} {listed(absent)}.")
        complete_rows({argument: _presence(frame[list(self.columns)], pandas_index(data))}, None)
        frame = _plain(frame[list(self.columns)], argument, _levels(self.spec.formula))
        if self.statistic and _fingerprint(frame) != self.statistic[1]:
            raise InputError(
                f"The term {self.statistic[0]!r} would take its statistic from the rows of {argument}, not from those "
                "of the fit. Use center(x) or scale(x), which remember theirs, or write the number."
            )
        with _explained(argument), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            try:
                table = self._table(self._evaluate(self.spec, frame), pandas_index(data))
            except DataMismatchWarning:
                raise self._unseen_level(frame, argument) from None
        complete_rows({argument: table}, None)
        return table

    def _evaluate(self, spec: Any, frame: pd.DataFrame) -> pd.DataFrame:
        return spec.get_model_matrix(frame, context=_live(self.context), na_action="raise")

    def _table(self, matrix: pd.DataFrame, index: pd.Index | None) -> Table:
        columns = pd.DataFrame(matrix).iloc[:, int(self.has_intercept) :]
        return Table(read_array(columns, "the formula", finite=False), tuple(columns.columns), index, labelled=True)

    def _unseen_level(self, frame: pd.DataFrame, argument: str) -> InputError:
        for term in self.spec.formula:
            try:
                self._evaluate(self.spec.subset([term]), frame)
            except DataMismatchWarning as warning:
                levels = _odd_levels(warning)
                return InputError(f"{argument} has a level of {str(term)!r} that the model has not seen: {levels}.")
        return InputError(f"{argument} has a level that the model has not seen.")


@dataclass(frozen=True)
class Evaluated:
    """A formula on a frame. `matrix` (without the intercept) and `response` hold the frame's `rows`, by position."""

    terms: Terms
    matrix: Table
    response: pd.Series | None
    rows: Array


def evaluate_formula(
    formula: str,
    data: Any,
    argument: str,
    *,
    response: bool,
    intercept: bool | None = None,
    missing: Missing | None = None,
    reserved: Collection[str] = (),
    wanted: Array | None = None,
) -> Evaluated:
    """Evaluate `formula` on the frame `data`, or on its `wanted` rows. A dot stands for no `reserved` column.

    Names that are not columns are looked up where the user called cvxstat from, and count as columns if they hold a
    value for each row. Incomplete rows go before any transform or level is learnt.
    """
    frame, index = _formula_frame(data, argument), pandas_index(data)
    with _explained(argument):
        available = {"__formulaic_variables_available__": [name for name in frame.columns if name not in reserved]}
        parsed = Formula(formula + {None: "", True: " + 1", False: " - 1"}[intercept], _context=available)
    left, right = getattr(parsed, "lhs", None), getattr(parsed, "rhs", parsed)
    if (left is not None) != response or isinstance(right, tuple) or (response and len(left or ()) != 1):
        shape = "one response, as in 'y ~ a + b'" if response else "no response, as in '~ a + b'"
        raise InputError(f"The formula {formula!r} must have {shape}.")
    factors = [factor for term in (*(left or ()), *right) for factor in term.factors]
    names = _looked_up(factors)
    context = _caller_values((names - set(frame.columns) | _looked_up(factors, called=True)) - set(TRANSFORMS))
    vectors = _take_vectors(context, len(frame), index, argument)
    used = frame[[name for name in frame.columns if name in names]].assign(**vectors)
    keep = complete_rows({argument: _presence(used, index)}, missing)
    rows = np.flatnonzero(
        np.ones(len(frame), bool) & (True if keep is None else keep) & (True if wanted is None else wanted)
    )
    while True:
        if len(rows) < len(frame):
            _require_row_by_row(factors)
        clean = _plain(used.iloc[rows], argument, _levels(right))
        with _explained(argument), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)  # such rows would join the reference level
            options = {"context": _live(context), "na_action": "drop" if missing == "drop" else "raise"}
            matrix = right.get_model_matrix(clean, **options)
            outcome = None if left is None else _response(left, clean, context, argument)
        if len(matrix) == len(rows):
            break
        rows = rows[matrix.index]
        if not len(rows):
            raise InputError(f"{argument} has no row without missing values.")
    on_right = _looked_up(factor for term in right for factor in term.factors)
    columns = [name for name in used.columns if name in on_right]
    terms = Terms(matrix.model_spec, tuple(columns), context, _statistic(right, clean, columns))
    labels = pd.Index(rows) if index is None else index[rows]
    return Evaluated(terms, terms._table(matrix, labels), None if outcome is None else outcome.set_axis(labels), rows)


def _take_vectors(context: dict[str, Any], n_rows: int, index: pd.Index | None, argument: str) -> dict[str, Any]:
    """Remove from the context, and return, the values that are columns in all but place."""
    vectors = {}
    for name, value in list(context.items()):
        if not isinstance(value, pd.Series | pd.Categorical | np.ndarray) or value.shape != (n_rows,):
            continue
        if isinstance(value, pd.Series) and index is not None:
            require_aligned(value.index, name, index, argument)
        vectors[name] = value.array if isinstance(value, pd.Series) else value
        del context[name]
    return vectors


def _require_row_by_row(factors: Iterable[Any]) -> None:
    """Refuse the terms whose meaning changes when rows are dropped before they are evaluated."""
    for factor in factors:
        if factor.eval_method.value == "python" and _NEEDS_EVERY_ROW.search(factor.expr):
            raise InputError(
                f"The term {factor.expr!r} looks at other rows or at missing values, but rows are dropped before a "
                "formula is evaluated. Make it a column of the frame first."
            )


def _statistic(terms: Iterable[Any], frame: pd.DataFrame, columns: list[str]) -> tuple[str, int] | None:
    for factor in (factor for term in terms for factor in term.factors):
        code = factor.expr if factor.eval_method.value == "python" else ""
        if _STATISTIC.search(code) and "axis" not in code and _looked_up([factor]).intersection(columns):
            return code, _fingerprint(frame[columns])
    return None


def _fingerprint(frame: pd.DataFrame) -> int:
    """The same for the same rows, in any order."""
    return int(pd.util.hash_pandas_object(frame, index=False).sum())


def _response(left: Any, frame: pd.DataFrame, context: Mapping[str, Any], argument: str) -> pd.Series:
    name = left[0].factors[0].expr
    if name in frame.columns and len(left[0].factors) == 1:
        return frame[name]
    matrix = pd.DataFrame(left.get_model_matrix(frame, context=_live(context), na_action="ignore"))
    if matrix.shape[1] != 1:
        raise InputError(f"The response {str(left)!r} must be one column of {argument}, not {matrix.shape[1]}.")
    return matrix.iloc[:, 0]


def _odd_levels(warning: DataMismatchWarning) -> str:
    return str(warning).partition("{")[2].rpartition("}")[0]


def _formula_frame(data: Any, argument: str) -> pd.DataFrame:
    frame = as_frame(data, argument)
    if frame is None:
        raise InputError(f"With a formula, {argument} must be a frame, not {type(data).__name__}.")
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        raise InputError(
            f"{argument} has more than one column named {listed(frame.columns[frame.columns.duplicated()])}."
        )
    return frame


def _levels(terms: Collection[Any]) -> set[str]:
    """The names that the terms declare to be categorical, and do no arithmetic on."""
    factors = [factor for term in terms for factor in term.factors]
    declared = [factor for factor in factors if factor.expr.startswith("C(")]
    return _looked_up(declared) - _looked_up(factor for factor in factors if factor not in declared)


def _looked_up(factors: Iterable[Any], called: bool = False) -> set[str]:
    """The names that the factors look up as values, or else those that they call.

    formulaic's own list misses the arguments of transforms that learn from the data, such as ``bs(x)``.
    """
    names = set()
    for factor in factors:
        if factor.eval_method.value != "python":
            names |= set() if called else {factor.expr}
            continue
        aliases: dict[str, str] = {}
        nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases).strip())))
        functions = {node.func for node in nodes if isinstance(node, ast.Call)}
        names |= {aliases.get(n.id, n.id) for n in nodes if isinstance(n, ast.Name) and (n in functions) == called}
        names |= set() if called else {quoted for _, quoted in re.findall(r"""Q\((['"])(.*?)\1\)""", factor.expr)}
    return names


def _caller_values(names: Iterable[str]) -> dict[str, Any]:
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").startswith("cvxstat.") and _is_ours(frame):
        frame = frame.f_back
    scope = frame.f_globals | dict(frame.f_locals) if frame else {}
    found = {name: scope[name] for name in names if name in scope}
    return {name: _Module(v.__name__) if isinstance(v, ModuleType) else v for name, v in found.items()}


def _is_ours(frame: Any) -> bool:
    return frame.f_code.co_filename == frame.f_globals.get("__file__")  # a doctest borrows its module's globals


def _live(context: Mapping[str, Any]) -> dict[str, Any]:
    return {name: import_module(v.name) if isinstance(v, _Module) else v for name, v in context.items()}


def _presence(frame: pd.DataFrame, index: pd.Index | None) -> Table:
    """A stand-in for the frame that keeps only what is missing or infinite."""
    values = np.where(frame.isna().to_numpy(bool), np.nan, 0.0)
    for j, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "f":
            values[:, j] = column.to_numpy(float, na_value=np.nan)
    return Table(values, tuple(frame.columns), index, labelled=True)


def _plain(frame: pd.DataFrame, argument: str, levels: Collection[str]) -> pd.DataFrame:
    """Complete columns in the types that formulaic reads as meant: it takes objects as levels, strings as numbers."""
    columns = {}
    for name, column in frame.reset_index(drop=True).items():
        kind = pd.api.types.infer_dtype(column)
        if kind == "categorical":
            columns[name] = column.cat.remove_unused_categories()
        elif kind == "boolean":
            columns[name] = column.astype(bool)
        elif kind in _NUMERIC:
            # Powers and products of integers would overflow silently, but levels should stay whole.
            columns[name] = column.astype(np.int64 if kind == "integer" and name in levels else float)
        elif kind.startswith("mixed"):
            text = next((cell for cell in column if isinstance(cell, str)), column.iloc[0])
            raise InputError(f"Column {name!r} of {argument} mixes values of different types, such as {text!r}.")
        else:
            columns[name] = column.astype(object) if kind == "string" else column
    return pd.DataFrame(columns, index=range(len(frame)))


@contextmanager
def _explained(argument: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):  # what is not finite is reported by column
            yield
    except InputError:
        raise
    except DataMismatchWarning as warning:
        raise InputError(f"{argument} has a level that the formula does not list: {_odd_levels(warning)}.") from None
    except (FormulaicError, SyntaxError, TypeError, ValueError) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # terminal colours
        advice = "".join(f" {hint}" for sign, hint in _HINTS.items() if sign in reason)
        raise InputError(f"The formula cannot be evaluated on {argument}: {reason}{advice}") from error
