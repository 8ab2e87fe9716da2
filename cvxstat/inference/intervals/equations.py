"""Reading a hypothesis: linear equations in the parameters' names, as people write them."""

import ast
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices
from cvxstat.data.tables import read_array

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
SYMBOL = r"[-+*/(),]|==?"


def read_hypothesis(hypothesis: Any, positions: Mapping[str, Indices], size: int) -> tuple[Floats, Floats]:
    """The R and q of ``R @ params = q``. `positions` has those of each name, which may stand for several parameters."""
    if isinstance(hypothesis, list | tuple) and hypothesis and all(isinstance(one, str) for one in hypothesis):
        hypothesis = ", ".join(hypothesis)
    if isinstance(hypothesis, str):
        rows = _Equations(hypothesis, positions, size).rows()
        matrix, values = rows[:, :-1], -rows[:, -1]
    else:
        matrix, values = _read_pair(hypothesis, size)
    if not (matrix.size and matrix.any(axis=1).all() and np.isfinite(matrix).all() and np.isfinite(values).all()):
        raise InputError(f"Each equation of the hypothesis {hypothesis!r} must hold a parameter, and finite numbers.")
    return matrix, values


def _read_pair(hypothesis: Any, size: int) -> tuple[Floats, Floats]:
    if not (isinstance(hypothesis, tuple) and len(hypothesis) == 2):
        raise InputError("The hypothesis must be equations such as 'a = 0, b - c = 1', or a tuple (R, q) of arrays.")
    matrix = np.atleast_2d(read_array(hypothesis[0], "The hypothesis' R"))
    values = read_array(hypothesis[1], "The hypothesis' q")
    if matrix.shape[1:] != (size,) or values.shape not in ((), (len(matrix),)):
        raise InputError(
            f"In the hypothesis (R, q), R must have {size} columns and q an entry for each row of R, but their shapes "
            f"are {matrix.shape} and {values.shape}."
        )
    return matrix, np.broadcast_to(values, len(matrix))


class _Equations:
    """An expression's value is a matrix: a row for each parameter of a term, with the constant in the last column."""

    def __init__(self, text: str, positions: Mapping[str, Indices], size: int) -> None:
        self._text = text
        self._positions = positions
        self._size = size
        self._named: list[Indices] = []

    def rows(self) -> Floats:
        """Each says ``row @ [params, 1] = 0``."""
        try:
            tree = ast.parse(self._as_python(), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise self._refusal("it is not well formed") from error
        equations = tree.elts if isinstance(tree, ast.Tuple) else [tree]
        with np.errstate(all="ignore"):  # what is not finite is refused later
            return np.vstack([np.zeros((0, self._size + 1)), *map(self._equation, equations)])

    def _as_python(self) -> str:
        """The text with its names replaced, since they may hold operators themselves. The longest name wins."""
        present = sorted((name for name in self._positions if name in self._text), key=len, reverse=True)
        names = "|".join(re.escape(name) for name in present if not re.fullmatch(NUMBER, name)) or "(?!)"
        token = re.compile(rf"\s*(?:`([^`]*)`|({names})(?![\w.\[])|({NUMBER})(?!\w)|({SYMBOL})|([<>!]=?)|([^\s,=]+))")
        words = []
        for quoted, name, number, symbol, inequality, unknown in token.findall(self._text):
            if inequality:
                raise self._refusal("an inequality is tested by stating it as a constraint, and then test_constraint")
            if number or symbol:
                words.append(repr(float(number)) if number else "==" if symbol == "=" else symbol)
            elif (quoted or name) in self._positions:
                words.append(f"p{len(self._named)}")
                self._named.append(self._positions[quoted or name])
            else:
                known = listed(list(self._positions), 30)
                raise self._refusal(f"{quoted or unknown!r} is not among the model's names, which are {known}")
        return " ".join(words)

    def _equation(self, node: ast.expr) -> Floats:
        if not isinstance(node, ast.Compare):
            return self._value(node)
        sides = [self._value(side) for side in (node.left, *node.comparators)]
        common = next(filter(_is_number, sides), sides[0])
        return np.vstack([self._sum(side, -common) for side in sides if side is not common])

    def _value(self, node: ast.expr) -> Floats:
        match node:
            case ast.Constant(float(number)):
                return number * np.eye(1, self._size + 1, self._size)
            case ast.Name(name) if name != "inf":
                return 1.0 * (self._named[int(name[1:])][:, None] == np.arange(self._size + 1))
            case ast.UnaryOp(sign, operand):
                return (-1 if isinstance(sign, ast.USub) else 1) * self._value(operand)
            case ast.BinOp(left, ast.Add() | ast.Sub() as sign, right):
                return self._sum(self._value(left), (-1 if isinstance(sign, ast.Sub) else 1) * self._value(right))
            case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
                first, second = self._value(left), self._value(right)
                if _is_number(second):
                    return first * second[0, -1] if isinstance(operator, ast.Mult) else first / second[0, -1]
                if _is_number(first) and isinstance(operator, ast.Mult):
                    return first[0, -1] * second
        raise self._refusal("it is not linear")

    def _sum(self, left: Floats, right: Floats) -> Floats:
        if max(len(left), len(right)) > 1 and not (_is_number(left) or _is_number(right)):
            raise self._refusal("a term with several coefficients can be set equal only to a number")
        return left + right

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The hypothesis {self._text!r} must be linear equations, such as 'a = b = 0, 2 * c = -1', but {reason}."
        )


def _is_number(value: Floats) -> bool:
    return not value[:, :-1].any()
