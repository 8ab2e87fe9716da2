"""The Python code in a formula's terms: what its names refer to, and its value on some rows."""

import ast
import builtins
import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.data.formulas.formulaic_adapter import State, evaluate, is_stateful, state_key
from cvxstat.data.formulas.functions import FUNCTIONS
from cvxstat.data.formulas.scope import live
from cvxstat.data.formulas.sources import Source, source_of, value_nodes
from cvxstat.data.frames import holds_numbers, no_such_column

# A function imported from one of these, such as math.log or patsy.bs, is not meant to replace the formula's own.
_LIBRARIES = ("math", "cmath", "numpy", "mpmath", "sympy", "cvxpy", "patsy", "formulaic")
_RISING = ("log", "log1p", "log2", "log10", "sqrt")
_BYTES_PER_BASIS_VALUE = 24  # for the basis and its copies
_HINTS = {  # for the habits of R
    "name 'offset'": "Pass an offset as offset=.",
    "name 'factor'": "Write C(x) for a factor.",
    "name 'ns'": "Write cr(x, df=4, constraints='center') for a natural spline.",
    "name 'te'": "A surface in two variables is not offered.",
    "argument 'by'": "Add s(x, by=g) as a term of its own.",
    "name 'cbind'": "Pass a proportion as the response, and its number of trials as weights=.",
    "xor": "Write a power as I(x**2).",
}


@dataclass(frozen=True)
class Curve:
    """A call of ``s``, named without its options, and the strength that it fixes.

    Its argument may be a column, or some other function that plainly rises with one, such as ``log(x + 1)``.
    """

    name: str
    strength: float | None
    is_of_column: bool
    is_of_rising: bool


@dataclass(frozen=True)
class Learner:
    """A call of a transform that learns from the rows, such as ``bs(x, df=5)``. `state` is what it has learnt."""

    function: str
    call: ast.Call
    state: State


@record
class Expression:
    """A source whose names are resolved.

    In `code`, the keys of `columns` stand for columns of the frame, and those of `context` for the caller's values.
    The first evaluation fills `state` with what transforms learn, such as a mean or knots, and later ones use it.
    """

    text: str
    code: str
    columns: Mapping[str, str]
    context: Mapping[str, object]
    keeps_integers: bool
    state: dict[str, State] = field(default_factory=dict)

    @classmethod
    def of(cls, source: Source, columns: Collection[str], scope: Mapping[str, object], argument: str) -> Self:
        """A value is a column if there is one of its name, and else the caller's, or a transform."""
        if source.is_name and source.text in columns:
            return cls(source.text, "column", {"column": source.text}, {}, keeps_integers=True)
        tree, stand_ins = source.tree()
        called = called_names(tree)
        _require_backticks(tree, columns)
        context = {name: scope[name] for name in called if name in scope and _replaces(name, scope[name])}
        used = {}
        for node in value_nodes(tree):
            name = stand_ins.get(node.id, node.id)
            if name not in columns and (name not in scope or _is_vocabulary(name)):
                if node.id in stand_ins or not (_is_vocabulary(name) or name in vars(builtins)):
                    raise no_such_column(name, columns, f"The formula names {name!r}, but {argument}")
                continue
            if node.id in called:  # as in scale(scale)
                node.id = f"_value_{node.id}"
            if name in columns:
                used[node.id] = name
            else:
                context[node.id] = scope[name]
        _require_python_meant(source.text, tree, used, FUNCTIONS | live(context))
        keeps_integers = _keeps_integers(tree)
        return cls(source.text, ast.unparse(_counting_booleans(tree)), used, context, keeps_integers)

    @property
    def variables(self) -> tuple[str, ...]:
        """The columns that it reads."""
        return tuple(dict.fromkeys(self.columns.values()))

    @property
    def is_column(self) -> bool:
        return self.code in self.columns

    @cached_property
    def tree(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body

    @property
    def declared_column(self) -> str | None:
        """The column x, if this is ``C(x, ...)``."""
        match self.tree:
            case ast.Call(func=ast.Name(id="C" | "hashed"), args=[ast.Name(id=name), *_]):
                return self.columns.get(name)
        return None

    @cached_property
    def is_smooth(self) -> bool:
        """Whether it calls the formula's own ``s``."""
        return not self.is_column and any(learner.function == "s" for learner in self.learners())

    @property
    def curve(self) -> Curve | None:
        """If this is ``s(x, ...)`` and has been evaluated, what its penalty needs."""
        if not self.is_smooth:
            return None
        call, stand_ins = Source(self.text, is_name=False).tree()
        assert isinstance(call, ast.Call)
        *_, outermost = self.learners()
        variable = source_of(call.args[0], stand_ins)
        return Curve(f"s({variable.code})", outermost.state["strength"], variable.is_name, _rises(call.args[0]))

    def learners(self) -> Iterator[Learner]:
        """The calls of transforms that learn from the rows, each after those in its arguments."""
        functions = FUNCTIONS | live(self.context)
        for node in reversed(list(ast.walk(self.tree))):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
                function = functions.get(node.func.id)
                if is_stateful(function):
                    name = node.func.id if function is FUNCTIONS.get(node.func.id) else f"your own {node.func.id}"
                    yield Learner(name, node, self.state.setdefault(state_key(node), {}))

    def options(self, learner: Learner) -> dict[str, Any] | None:
        """A built-in transform's arguments after the first, with their defaults; None if they depend on the rows."""
        call = learner.call
        given = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        reads_rows = any(node.id in self.columns for option in given for node in value_nodes(option))
        if learner.function not in FUNCTIONS or reads_rows or not call.args:
            return None
        values = [
            option.value if isinstance(option, ast.Constant) else self.evaluate(pd.DataFrame(), "data", option)
            for option in given
        ]
        n_positional = len(call.args) - 1
        named = {str(keyword.arg): value for keyword, value in zip(call.keywords, values[n_positional:], strict=True)}
        try:
            bound = inspect.signature(FUNCTIONS[learner.function]).bind_partial(None, *values[:n_positional], **named)
        except TypeError as error:
            raise InputError(f"The term {self.text!r} has the wrong arguments: {error}.") from error
        bound.apply_defaults()
        return {name: value for name, value in list(bound.arguments.items())[1:] if name != "_state"}

    def require_memory_for(self, n_rows: int) -> None:
        """Refuse a spline or a polynomial with more columns than memory can hold."""
        for learner in () if self.is_column else self.learners():
            options = self.options(learner) or {}
            width = options.get("df") or options.get("degree") or options.get("k")
            if isinstance(width, Real):
                require_memory(
                    _BYTES_PER_BASIS_VALUE * n_rows * float(width), f"The term {self.text!r}", "Use fewer columns."
                )

    def evaluate(self, frame: pd.DataFrame, argument: str, part: ast.expr | None = None) -> Any:
        """The value on the rows of a plain frame: of the whole expression, or of a `part` of its tree."""
        if self.is_column:
            return frame[self.columns[self.code]]
        values = {key: self._operand(frame[name]) for key, name in self.columns.items() if name in frame}
        code = self.code if part is None else ast.unparse(part)
        try:
            with np.errstate(all="ignore"):  # what is not finite is reported by row
                return evaluate(code, FUNCTIONS | live(self.context) | values, self.state)
        except InputError as error:
            raise self.refusal(argument, error) from error
        except Exception as error:  # the user's own code may raise anything
            reason = f"{type(error).__name__}: {error}".rstrip(".")
            advice = "".join(f" {hint}" for sign, hint in _HINTS.items() if sign in reason)
            raise InputError(f"The term {self.text!r} cannot be evaluated on {argument} ({reason}).{advice}") from error

    def refusal(self, argument: str, reason: Exception) -> InputError:
        return InputError(f"The term {self.text!r} cannot be evaluated on {argument}: {str(reason).rstrip('.')}.")

    def _operand(self, column: pd.Series) -> pd.Series:
        if column.dtype.kind in "bf" or not holds_numbers(column):
            return column
        if not self.keeps_integers:
            return column.astype(float)
        return column.astype(np.int64) if column.to_numpy().itemsize < 8 else column


def called_names(tree: ast.expr) -> set[str]:
    """The names of the plain functions that some code calls."""
    return {n.func.id for n in ast.walk(tree) if isinstance(n, ast.Call) and isinstance(n.func, ast.Name)}


def _replaces(name: str, value: object) -> bool:
    """Whether a call of `name` means the caller's `value`. Only a function of their own replaces a transform."""
    if name not in FUNCTIONS:
        return True
    if not callable(value) or isinstance(value, type):
        return False
    library = (getattr(value, "__module__", None) or type(value).__module__).partition(".")[0]
    return not (library in _LIBRARIES and hasattr(value, "__name__"))


def _is_vocabulary(name: str) -> bool:
    """Whether a name that is not called belongs to formulas, as ``np``, ``contr`` and ``Sum`` do."""
    return name in ("np", "pd", "Treatment") or (name != "C" and isinstance(FUNCTIONS.get(name), type))


def _keeps_integers(tree: ast.expr) -> bool:
    """Powers and products of integers overflow in silence, but as floats large labels would merge."""
    nodes = list(ast.walk(tree))
    if called_names(tree) & {"C", "hashed", "interaction"}:
        return True
    compares = any(isinstance(node, ast.Compare) or getattr(node, "attr", "") in ("isin", "map") for node in nodes)
    computes = any(
        (isinstance(node, ast.BinOp) and value_nodes(node)) or getattr(node, "id", "") == "np" for node in nodes
    )
    return compares and not computes and called_names(tree) <= {"I"}


def _counting_booleans(tree: ast.expr) -> ast.expr:
    """The code with each boolean that is added or negated taken as 0 or 1."""

    def counted(operand: ast.expr) -> ast.expr:
        return ast.Call(ast.Name("_as_number", ast.Load()), [operand], []) if value_nodes(operand) else operand

    for node in list(ast.walk(tree)):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            node.left = counted(node.left)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            node.operand = counted(node.operand)
    return tree


def _require_python_meant(text: str, tree: ast.expr, columns: Collection[str], names: Mapping[str, object]) -> None:
    """Refuse code that Python would run, but not as R would."""

    def n_operands(function: ast.expr) -> float:
        match function:
            case ast.Name(id=name):
                found = names.get(name)
            case ast.Attribute(value=ast.Name(id=module), attr=name):
                found = getattr(names.get(module), name, None)
            case _:
                found = None
        return found.nin if isinstance(found, np.ufunc) else np.inf

    for node in ast.walk(tree):
        match node:
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Name(id=index)) if {name, index} <= set(columns):
                fault = "would pick rows by number. For a slope at each level, write an interaction such as C(firm):t"
            case ast.BinOp(op=ast.BitXor(), right=ast.Constant()):
                fault = "has a ^, which is not a power in Python. Write a power as I(x**2)"
            case ast.Call(func=function, args=operands) if len(operands) > n_operands(function):
                fault = f"gives {ast.unparse(function)} too many arguments: NumPy would store its result in the last"
            case _:
                continue
        raise InputError(f"The term {text!r} {fault}.")


def _require_backticks(tree: ast.expr, columns: Collection[str]) -> None:
    """Python reads ``Sepal.Length`` as an attribute."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and (name := ast.unparse(node)) in columns:
            written = ast.unparse(tree).replace(name, f"`{name}`")
            raise InputError(f"Inside a function, the column {name!r} needs backticks. Write {written}.")


def _rises(node: ast.expr) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[inner]) if name in _RISING:
            return _rises(inner)
        case ast.BinOp(left=inner, op=ast.Add() | ast.Sub() | ast.Div(), right=ast.Constant()):
            return _rises(inner)
    return isinstance(node, ast.Name)
