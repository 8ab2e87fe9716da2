"""The condition that says which settings of a region are allowed."""

import ast
import io
import re
import tokenize
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from types import CodeType
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Mask

FUNCTIONS = {name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "log10", "minimum", "maximum")}
QUOTED = re.compile("`([^`]*)`")
WORDS = {"&": "and", "|": "or", "~": "not"}  # these bind as loosely as the words do, as in pandas' query


@dataclass(frozen=True)
class Condition:
    """Comparisons of the `factors`, joined by ``and``, ``or`` and ``not``."""

    text: str
    factors: tuple[str, ...]

    @classmethod
    def read(cls, text: object, ranges: Collection[str], levels: Mapping[str, list[object]]) -> Self:
        if not isinstance(text, str):
            raise InputError(f"where must be text, such as 'a + b <= 1', not {type(text).__name__}.")
        nodes = list(ast.walk(_parsed(text)))
        used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name))
        unknown = [name for name in used if name not in (*ranges, *levels, *FUNCTIONS)]
        if unknown:
            raise InputError(f"where uses {listed(unknown)}, but the factors are {listed([*ranges, *levels], 30)}.")
        if any(isinstance(node, ast.BitXor) for node in nodes):
            raise InputError(f"where={text!r} uses ^. Write a power as a**2.")
        for node in nodes:
            if isinstance(node, ast.Compare):
                _require_meaningful(node, ranges, levels)
        return cls(text, tuple(name for name in used if name in ranges or name in levels))

    def holds(self, columns: Mapping[str, NDArray[np.generic]]) -> Mask:
        try:
            with np.errstate(all="ignore"):
                found = np.asarray(
                    eval(_compiled(self.text), {"__builtins__": {}}, {**FUNCTIONS, "_np": np, **columns})
                )
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            raise InputError(f"where={self.text!r} cannot be evaluated: {error}") from error
        if found.dtype != bool or not found.ndim:
            raise InputError(f"where={self.text!r} must compare the factors, as 'a + b <= 1' does.")
        return found


def _require_meaningful(comparison: ast.Compare, ranges: Collection[str], levels: Mapping[str, list[object]]) -> None:
    nodes = list(ast.walk(comparison))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    if names & set(ranges) and any(isinstance(operator, ast.Eq | ast.In) for operator in comparison.ops):
        raise InputError(
            f"where holds {ast.unparse(comparison)!r}, an equality in a range, which leaves no volume to search. "
            "Give that factor a list of levels, or for a mixture use candidates(mixture=)."
        )
    known = [level for name in names if name in levels for level in levels[name]]
    labels = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    if unknown := [label for label in labels if label not in known]:
        raise InputError(f"where names {listed(unknown)}, which is no level of {listed(sorted(names))}.")


def _parsed(text: str) -> ast.Expression:
    """A name in backticks may be any text."""
    aliases = {name: f"_quoted{j}" for j, name in enumerate(QUOTED.findall(text))}
    try:
        plain = QUOTED.sub(lambda found: aliases[found[1]], text)
        tokens = tokenize.generate_tokens(io.StringIO(f"({plain}\n)").readline)
        tree = ast.parse(" ".join(WORDS.get(token.string, token.string) for token in tokens), mode="eval")
    except (SyntaxError, tokenize.TokenError) as error:
        raise InputError(f"where={text!r} is not a Python expression: {error.args[0]}.") from None
    names = {alias: name for name, alias in aliases.items()}
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
    return tree


@cache
def _compiled(text: str) -> CodeType:
    return compile(ast.fix_missing_locations(_Elementwise().visit(_parsed(text))), "where", "eval")


class _Elementwise(ast.NodeTransformer):
    """Python's logic, rewritten for arrays."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        operator = ast.BitAnd() if isinstance(node.op, ast.And) else ast.BitOr()
        return reduce(lambda left, right: ast.BinOp(left, operator, right), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return ast.UnaryOp(ast.Invert() if isinstance(node.op, ast.Not) else node.op, self.visit(node.operand))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        sides = pairwise(map(self.visit, [node.left, *node.comparators]))
        parts = [_compared(left, operator, right) for operator, (left, right) in zip(node.ops, sides, strict=True)]
        return reduce(lambda left, right: ast.BinOp(left, ast.BitAnd(), right), parts)


def _compared(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    if not isinstance(operator, ast.In | ast.NotIn):
        return ast.Compare(left, [operator], [right])
    members = ast.List(right.elts, ast.Load()) if isinstance(right, ast.Set) else right
    is_in = ast.Call(ast.Attribute(ast.Name("_np", ast.Load()), "isin", ast.Load()), [left, members], [])
    return is_in if isinstance(operator, ast.In) else ast.UnaryOp(ast.Invert(), is_in)
