"""The structure of a formula, from formulaic's parser: its response, its terms and its absorbed factors."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term, Token

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError

# The parser takes a column labelled 1 for the intercept, so it sees that column under another name.
_COLUMN_ONE = "\0one"
_BYTES_PER_PRODUCT = 1000  # of terms, as the parser forms them
_HIGHEST_POWER = 40  # which is already far too much, and cannot overflow
_STRING_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")


@dataclass(frozen=True)
class Source:
    """What stands between a formula's operators: a bare name, or Python code such as ``log(x)``."""

    text: str
    is_name: bool

    def tree(self) -> tuple[ast.expr, dict[str, str]]:
        """The code's syntax tree, and the name that each of its stand-ins replaces, as in `` `dose mg` ``."""
        stand_ins: dict[str, str] = {}

        def stand_in(name: str) -> str:
            key = next((key for key, known in stand_ins.items() if known == name), f"_quoted_{len(stand_ins)}")
            stand_ins[key] = name
            return key

        class PatsyQuotes(ast.NodeTransformer):
            def visit_Call(self, node: ast.Call) -> ast.AST:
                match node:
                    case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
                        return ast.Name(stand_in(name), ast.Load())
                return self.generic_visit(node)

        if self.is_name:
            return ast.Name(stand_in(self.text), ast.Load()), stand_ins
        code = _STRING_OR_BACKTICKS.sub(lambda found: found[1] or stand_in(found[2]), self.text)
        return PatsyQuotes().visit(ast.parse(code.strip(), mode="eval").body), stand_ins

    def names(self) -> list[str]:
        """The names whose values the code looks up. The functions that it calls are not among them."""
        tree, stand_ins = self.tree()
        return list(dict.fromkeys(stand_ins.get(node.id, node.id) for node in value_nodes(tree)))


def value_nodes(tree: ast.expr) -> list[ast.Name]:
    """The places where code looks up a value from outside itself."""
    nodes = list(ast.walk(tree))
    called = {node.func for node in nodes if isinstance(node, ast.Call)}
    names = [node for node in nodes if isinstance(node, ast.Name) and node not in called]
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}  # of a lambda
    own |= {node.id for node in names if isinstance(node.ctx, ast.Store)}  # of a comprehension
    return [node for node in names if node.id not in own]


@dataclass(frozen=True)
class Product:
    """A term of a formula, such as ``a:log(x)``. The intercept has no sources."""

    sources: tuple[Source, ...]
    scale: float = 1.0

    @classmethod
    def of(cls, term: Term) -> Self:
        scale = 1.0
        sources = []
        for factor in term.factors:
            if factor.eval_method is Factor.EvalMethod.LITERAL:
                scale *= float(factor.expr)
            else:
                text = "1" if factor.expr == _COLUMN_ONE else factor.expr
                sources.append(Source(text, factor.eval_method is Factor.EvalMethod.LOOKUP))
        return cls(tuple(sources), scale)

    @property
    def name(self) -> str:
        return ":".join(source.text for source in self.sources)


@dataclass(frozen=True)
class Syntax:
    """``response ~ terms | absorbed``. The terms are in the order of their columns, and hold no intercept."""

    response: tuple[Product, ...] | None
    terms: tuple[Product, ...]
    has_intercept: bool
    absorbed: tuple[Product, ...]


def sources_of(*groups: Iterable[Product]) -> list[Source]:
    """The distinct sources of some terms, in order."""
    return list(dict.fromkeys(source for group in groups for term in group for source in term.sources))


@lru_cache(maxsize=128)
def parse_formula(formula: str, available: tuple[str, ...]) -> Syntax:
    """Parse a formula, whose dot stands for the `available` columns that are neither the response nor absorbed."""
    parser = DefaultFormulaParser()
    context: MutableMapping[str, Any] = {}
    try:
        tokens = list(parser.get_tokens_from_formula(formula, context=context))
        taken = set(_names_outside_terms(tokens))
        for token in tokens:
            if token.kind is Token.Kind.NAME and token.token == "1":
                token.token = _COLUMN_ONE
        dot = [_COLUMN_ONE if name == "1" else name for name in available if name not in taken]
        context["__formulaic_variables_available__"] = dot
        tree = parser.get_ast_from_tokens(tokens, context=context)
        _require_operators_meant(tree, context)
        parsed = parser.get_terms_from_ast(tree, context=context)
    except (FormulaicError, SyntaxError) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error))  # terminal colours
        raise InputError(f"The formula {formula!r} cannot be read: {reason}") from error
    left = getattr(parsed, "lhs", None)
    right = parsed.root if left is None else parsed.rhs
    right, *absorbed = right if isinstance(right, tuple) else (right,)
    if len(absorbed) > 1 or isinstance(left, tuple):
        raise InputError(f"The formula {formula!r} may have one '|', before its absorbed factors: 'y ~ x | a + b'.")
    terms = sorted(map(Product.of, right), key=lambda term: len(term.sources))
    return Syntax(
        None if left is None else tuple(map(Product.of, left)),
        tuple(term for term in terms if term.sources),
        any(not term.sources for term in terms),
        tuple(term for part in absorbed for term in map(Product.of, part) if term.sources),
    )


def _names_outside_terms(tokens: Sequence[Token]) -> Iterator[str]:
    """The names before the ``~`` and after the ``|``."""
    operators = [token.token if token.kind is Token.Kind.OPERATOR else "" for token in tokens]
    start = next((place for place, symbol in enumerate(operators) if "~" in symbol), 0)
    end = next((place for place, symbol in enumerate(operators) if "|" in symbol), len(tokens))
    for token in (*tokens[:start], *tokens[end:]):
        if token.kind in (Token.Kind.NAME, Token.Kind.PYTHON):
            yield from Source(token.token, token.kind is Token.Kind.NAME).names()


def _require_operators_meant(node: ASTNode | Token | None, context: Mapping[str, Any]) -> None:
    """Refuse arithmetic that a formula would read as something else: ``x**2``, ``x*x`` and ``1/x`` are all just x."""
    if not isinstance(node, ASTNode):
        return
    for argument in node.args:
        _require_operators_meant(argument, context)
    symbol = node.operator.symbol
    if symbol not in ("**", "^", "*", ":", "/"):
        return
    left, right = (list(argument.to_terms(context=context)) for argument in node.args)
    if not left or not right:
        return
    base, other = _code(left[0]), _code(right[0])
    is_power = symbol in ("**", "^")
    if symbol == "/":
        if len(left) == len(right) == 1 and not left[0].degree:
            raise InputError(f"In a formula, / nests terms and does not divide. Write I({base}/{other}).")
    elif len(left) == 1 and (is_power or left == right):
        advice = f"Write I({base}**{other if is_power else 2}) for a power"
        if is_power and right[0].degree:
            advice += f", or {base}:{other} for an interaction"
        raise InputError(
            f"In a formula, {base}{symbol}{other} is an interaction with itself, and adds nothing. {advice}."
        )
    elif is_power and other.isdecimal():
        n_products = float(len(left)) ** min(int(other), _HIGHEST_POWER)
        require_memory(_BYTES_PER_PRODUCT * n_products, f"Interactions of order {other}", "List those that you need.")


def _code(term: Term) -> str:
    """A term as Python code."""
    sources = Product.of(term).sources
    code = "*".join(f"`{s.text}`" if s.is_name and not s.text.isidentifier() else s.text for s in sources)
    return f"({code})" if len(sources) > 1 else code or str(term)
