"""How an uncertain variable enters the model matrix, so that its error follows it into every term."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.columns import Columns
from cvxstat.data.formulas.blocks import ColumnBlock, dense_matrix
from cvxstat.data.formulas.codings import Coding, Numbers, Numeric, value_of
from cvxstat.data.formulas.terms import Terms, read_codings

LINEAR = 1e-9  # a term may stray from a line by this share of its size, which rounding error explains
PROBES = (1.0, -0.618)  # moves of a variable, in standard deviations, at which a linear term must stay on its line


@dataclass(frozen=True)
class Transform:
    """A formula's function of one variable, such as ``log(income)``."""

    coding: Coding

    @property
    def term(self) -> str:
        return self.coding.expression.text

    def __call__(self, values: Floats) -> Floats:
        """Its values, which need not be finite."""
        frame = pd.DataFrame({self.coding.expression.variables[0]: values.ravel()})
        return _evaluated(self.coding, frame).reshape(values.shape)

    def monotone_on(self, values: Floats) -> Floats:
        """Its values at points that rise along the last axis, where it must be finite and keep one direction."""
        result = self(values)
        if not np.isfinite(result).all():
            raise InputError(
                f"The term {self.term!r} has no value at {values[~np.isfinite(result)].max():g}, which the operator "
                "allows as a true value. Give it bounds, or edges, within which the term is defined."
            )
        steps = np.diff(result)[np.diff(values) > 0]
        spans = (result[..., -1] - result[..., 0])[values[..., -1] > values[..., 0]]
        if not any((sign * steps >= 0).all() and (sign * spans > 0).all() for sign in (1, -1)):
            raise _unfollowed([self.term], self.coding.expression.variables[0])
        return result


@record
class Variable:
    """An uncertain variable. An error e in it adds ``loads * e`` to the columns of these `positions` in θ.

    `loads` has a row for each position, and is None for a variable that is one plain column. With a `transform`, e is
    the error of the transformed variable.
    """

    name: str
    positions: Indices
    loads: Floats | None = None
    transform: Transform | None = None

    def slopes(self, theta: Floats) -> Floats:
        """The slope of each row's response in the variable, or one for all."""
        return theta[self.positions] if self.loads is None else theta[self.positions] @ self.loads

    def move(self, design: Floats, error: Floats) -> None:
        """Add an error to the transposed model matrix."""
        if self.loads is None:
            design[self.positions[0]] += error
        else:
            design[self.positions] += self.loads * error


def numeric_variables(columns: Columns) -> list[str]:
    """What one operator for the whole model describes: an array's columns, or a formula's numeric variables."""
    if columns.terms is None:
        return list(columns.names)
    return [name for name in columns.covariate_names if columns.covariate(name).kind == "number"]


def named_by(keys: Iterable[Hashable], names: Sequence[str], argument: str, others: Sequence[str] = ()) -> list[str]:
    """The names of columns that are given by name or index. `others` may be named too."""
    found: list[str] = []
    for key in keys:
        is_index = isinstance(key, int | np.integer) and not isinstance(key, bool) and -len(names) <= key < len(names)
        if str(key) in names or str(key) in others:
            name = str(key)
        elif is_index:
            name = names[int(key)]
        else:
            known = listed(list(dict.fromkeys([*others, *names])))
            raise InputError(f"{argument} refers to the column {key!r}, but the columns are {known}.")
        if name in found:
            raise InputError(f"{argument} refers to the column {name!r} twice.")
        found.append(name)
    return found


def recorded_values(columns: Columns, H: Floats, names: Sequence[str]) -> Floats:
    """These variables, or columns of H, as they were recorded: rows × names."""
    if columns.terms is None and len(names) == H.shape[1] and tuple(names) == columns.names:
        return H
    values = np.empty((len(H), len(names)), order="F")
    for j, name in enumerate(names):
        if columns.terms is None or name not in columns.covariate_names:
            values[:, j] = H[:, columns.names.index(name)]
        elif columns.covariate(name).kind == "factor":
            raise InputError(f"operator describes {name!r}, which the formula takes as a factor. It needs numbers.")
        else:
            values[:, j] = columns.values(name).to_numpy(float)
    return values


def follow(columns: Columns, names: Sequence[str]) -> dict[str, Variable]:
    """How these uncertain variables enter the model. A term that is not linear in their errors is refused."""
    first = int(columns.has_intercept)
    positions = {name: np.array([first + j]) for j, name in enumerate(columns.names)}
    if columns.terms is None:
        return {name: Variable(name, positions[name]) for name in names}
    terms = columns.terms
    frame = pd.DataFrame({name: columns.values(name).reset_index(drop=True) for name in terms.columns})
    holders = {name: _holders(terms, name) for name in names}
    _require_separate(terms, holders)
    variables = {}
    for name, codings in holders.items():
        if not codings or _is_plain(terms, name, codings):
            variables[name] = Variable(name, positions[name])
            continue
        slopes, transform = _slopes(name, codings, frame, [other for other in names if other in frame])
        readings = read_codings(terms.codings, frame, "data")
        blocks = [block for block in terms.blocks if _codings(block) & slopes.keys()]
        loads = dense_matrix(blocks, readings | slopes, len(frame)).T
        places = np.concatenate([positions[column] for block in blocks for column in block.names])
        is_one_column = len(places) == 1 and (loads == 1).all()
        variables[name] = Variable(name, places, None if is_one_column else loads, transform)
    return variables


def _codings(block: ColumnBlock) -> set[Coding]:
    return {part.coding for part in block.parts}


def _holders(terms: Terms, name: str) -> list[Coding]:
    """The expressions that hold a variable. A key such as ``"log(area)"`` makes that expression itself the variable."""
    return [coding for coding in terms.codings if name in coding.expression.variables or name == coding.expression.text]


def _is_plain(terms: Terms, name: str, codings: Sequence[Coding]) -> bool:
    return [block.names for block in terms.blocks if _codings(block) & set(codings)] == [(name,)]


def _require_separate(terms: Terms, holders: Mapping[str, Sequence[Coding]]) -> None:
    """Refuse a product of errors, and a column whose error is described both by itself and through its variable."""
    for block in terms.blocks:
        uncertain = [[name for name in holders if part.coding in holders[name]] for part in block.parts]
        involved = list(dict.fromkeys(name for names in uncertain for name in names))
        if sum(map(bool, uncertain)) > 1:
            raise _product(block.term, involved)
        described = [name for name in block.names if name in holders and name not in terms.columns]
        if described and set(involved) - set(described):
            raise InputError(f"operator describes {described[0]!r} twice: by itself, and as a term in {involved[0]!r}.")


def _slopes(
    name: str, codings: Sequence[Coding], frame: pd.DataFrame, uncertain: Sequence[str]
) -> tuple[dict[Coding, Floats], Transform | None]:
    """The slope of each expression in the variable; or 1 for a single one that is not linear, and its transform."""
    texts = [coding.expression.text for coding in codings]
    wide = [coding.expression.text for coding in codings if not isinstance(coding, Numeric) or len(coding.names) > 1]
    if wide:
        raise _unfollowed(wide, name)
    ones = np.ones((len(frame), 1))
    if name not in frame:
        return dict.fromkeys(codings, ones), None
    slopes = {coding: _linear_slope(coding, frame, name) for coding in codings}
    linear = {coding: slope[:, None] for coding, slope in slopes.items() if slope is not None}
    if len(linear) < len(codings):
        if len(codings) > 1 or len(codings[0].expression.variables) > 1:
            raise _unfollowed([text for text, coding in zip(texts, codings, strict=True) if coding not in linear], name)
        return dict.fromkeys(codings, ones), Transform(codings[0])
    for coding, slope in linear.items():
        for other in set(coding.expression.variables) & set(uncertain) - {name}:
            moved = _linear_slope(coding, frame.assign(**{other: frame[other] + _spread(frame[other])}), name)
            if moved is None or np.abs(moved - slope[:, 0]).max() > np.sqrt(LINEAR) * np.abs(slope).max():
                raise _product(coding.expression.text, [name, other])
    return linear, None


def _linear_slope(coding: Coding, frame: pd.DataFrame, name: str) -> Floats | None:
    """Each row's slope of an expression in a variable; None if it is not linear in it."""
    if coding.expression.is_column:
        return np.ones(len(frame))
    values = frame[name].to_numpy(float)
    moves = [np.full(len(values), probe * _spread(frame[name])) for probe in PROBES]
    moves.append(values.min() + values.max() - 2 * values)  # to the other end of the range
    recorded = _evaluated(coding, frame)
    changes = np.array([_evaluated(coding, frame.assign(**{name: values + move})) for move in moves]) - recorded
    if not np.isfinite(changes).all():
        return None
    slope = changes[0] / moves[0]
    size = np.abs(recorded).max() + np.abs(changes).max()
    return slope if np.abs(changes - slope * moves).max() <= LINEAR * size else None


def _spread(values: pd.Series) -> float:
    return float(values.to_numpy(float).std()) or 1.0


def _evaluated(coding: Coding, frame: pd.DataFrame) -> Floats:
    with np.errstate(all="ignore"):
        value = value_of(coding.expression, frame, "the values that the operator allows")
    return value.values[:, 0] if isinstance(value, Numbers) else np.full(len(frame), np.nan)


def _unfollowed(terms: Sequence[str], name: str) -> InputError:
    return InputError(
        f"The error of {name!r} cannot be followed into {listed(terms)}. An uncertain variable may enter linearly, as "
        f"in '{name} * z', or else through one monotone function alone, as in 'log({name}) * z'."
    )


def _product(term: str, names: Sequence[str]) -> InputError:
    return InputError(
        f"The term {term!r} multiplies the errors of {listed(names)}, and their product has no law here. "
        "An uncertain variable may interact only with exact ones."
    )
