"""The grammar of a formula. It takes the forms that the manual lists, and refuses the rest by name.

::

    formula   [response {+ response}] ~ summand {+|- summand} [| absorbed]
    summand   0, 1, terms, s(x, by=g), or a pooled term such as (1 | terms)
    terms     names and code, joined by + - * / : and ** in R's order of precedence (Wilkinson and Rogers, 1973)
"""

import ast
import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError
from cvxstat.data.formulas.formulaic_adapter import Token, tokens_of
from cvxstat.data.formulas.sources import Pooled, Product, Source, source_of, sources_of

_BYTES_PER_TERM = 1000
_SYMBOLS = ("~", "|", "||", "+", "-", "*", "/", ":", "**", "^", ".", "(", ")")
_INSTEAD = {"%in%": "Write a:b for a within b, or b/a for b as well."}
_OPEN, _CLOSE, _DOT = (Token(symbol, "symbol") for symbol in "().")
_INTERCEPTS: dict[tuple[Token, ...], bool] = {(Token("1", "value"),): True, (Token("0", "value"),): False}

Tokens = tuple[Token, ...]
# Terms in order, by their sources, since a:b is b:a.
TermSet = dict[frozenset[Source], Product]


@dataclass(frozen=True)
class Syntax:
    """``response ~ terms + pooled | absorbed``. The terms are in the order of their columns, and hold no intercept.

    `nests` are the sources before each ``/``, with what to write if it was meant to divide.
    """

    response: tuple[Source, ...]
    terms: tuple[Product, ...]
    has_intercept: bool
    pooled: tuple[Pooled, ...]
    absorbed: tuple[Product, ...]
    nests: tuple[tuple[tuple[Source, ...], str], ...]

    @property
    def on_right(self) -> list[Source]:
        return sources_of(self.terms, self.pooled, self.absorbed)


@lru_cache(maxsize=128)
def parse_formula(formula: str, columns: tuple[str, ...], reserved: tuple[str, ...] = ()) -> Syntax:
    """Parse a formula, whose dot stands for the `columns` that are not `reserved` and have no other part in it."""
    try:
        *left, right = _pieces(_checked_tokens(formula), "~")
        if len(left) > 1:
            raise SyntaxError(
                "it has a second '~'. Instruments, as in 'y ~ w | x ~ z', are not offered: "
                "only factors to absorb may follow the '|'."
            )
        right, *after_bar = _pieces(right, "|")
        if len(after_bar) > 1:
            raise SyntaxError("it may have one '|', before its absorbed factors: 'y ~ x | a + b'.")
        response = _response(left[0]) if left and left[0] else ()
        absorbed = _factors(after_bar[0], "+:*/") if after_bar else ()
        return _right_side(right, response, absorbed, columns, reserved)
    except SyntaxError as error:
        raise InputError(f"The formula {formula!r} cannot be read: {error}") from error


def _checked_tokens(formula: str) -> Tokens:
    tokens = tuple(tokens_of(formula))
    for text, kind in tokens:
        if kind == "symbol" and text not in _SYMBOLS:
            advice = _INSTEAD.get(text, "Put Python code inside I(...), and an unusual name inside backticks.")
            raise SyntaxError(f"{text!r} is not offered. {advice}")
    if tokens.count(_OPEN) != tokens.count(_CLOSE):
        raise SyntaxError("its parentheses do not match.")
    return tokens


def _response(tokens: Tokens) -> tuple[Source, ...]:
    parts = [_bare(part) for part in _pieces(_bare(tokens), "+")]
    if any(len(part) != 1 or part[0].kind not in ("name", "code") for part in parts):
        raise SyntaxError(f"operators do no arithmetic before the '~'. Write I({_code(tokens)}).")
    return tuple(Source(part[0].text, part[0].kind == "name") for part in parts)


def _factors(tokens: Tokens, operators: str) -> tuple[Product, ...]:
    """The factors after a bar: names or calls, joined by the `operators`."""
    for text, kind in tokens:
        if kind == "code" and isinstance(Source(text, False).tree()[0], ast.Subscript):
            raise SyntaxError(
                f"absorbed slopes such as {text} are not offered. Write the slopes before the '|', as in C(firm):t."
            )
        if kind == "value" or (kind == "symbol" and text not in (*operators, "(", ")")):
            raise SyntaxError(
                f"{text!r} is not offered after a '|'. Write a:b for the combinations of two factors, "
                "and a/b for a as well."
            )
    return _by_degree(_TermAlgebra().sum(tokens).values())


def _right_side(
    tokens: Tokens,
    response: tuple[Source, ...],
    absorbed: tuple[Product, ...],
    columns: Sequence[str],
    reserved: Collection[str],
) -> Syntax:
    has_intercept = True
    pooled: list[Pooled] = []
    curves: list[Product] = []
    plain = []
    for sign, summand in _summands(tokens):
        if summand in _INTERCEPTS:
            has_intercept = _INTERCEPTS[summand] == (sign == "+")
        elif sign == "+" and len(_pieces(_bare(summand), "|", "||")) > 1:
            pooled += _pooled(_bare(summand))
        elif sign == "+" and (curve := _curve(summand)):
            curves.append(curve)
        else:
            plain.append((sign, summand))
    elsewhere = {*reserved, *_names([*response, *sources_of(absorbed, curves, (term.group for term in pooled))])}
    dot = [name for name in columns if name not in elsewhere]
    expansion = _TermAlgebra(dot, columns if _DOT in tokens else ())
    terms = expansion.combined(plain) | _term_set(curves)
    # A curve is centred, so the variable of its by= needs a term of its own.
    for by in (curve.sources[1] for curve in curves if len(curve.sources) == 2):
        others = (*terms.values(), *absorbed, *(term.group for term in pooled if term.slope is None))
        if not any(len(term.sources) == 1 and term.sources[0].names() == by.names() for term in others):
            terms |= _term_set([Product((by,))])
    in_order = _by_degree(terms.values())
    return Syntax(response, in_order, has_intercept, tuple(dict.fromkeys(pooled)), absorbed, tuple(expansion.nests))


def _curve(tokens: Tokens) -> Product | None:
    """The term ``s(x)``; or ``s(x, by=g)``, as the product of ``s(x)`` and g; or None for any other."""
    if len(tokens) != 1 or tokens[0].kind != "code":
        return None
    written = Source(tokens[0].text, is_name=False)
    call, stand_ins = written.tree()
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id == "s"):
        return None
    by = [source_of(option.value, stand_ins) for option in call.keywords if option.arg == "by"]
    call.keywords = [option for option in call.keywords if option.arg != "by"]
    return Product((source_of(call, stand_ins), *by), written.text)


def _pooled(tokens: Tokens) -> list[Pooled]:
    """The independent terms that the inside of ``(... | ...)`` stands for."""
    (_, left), (bar, right), *more = _split(tokens, ("|", "||"))
    has_intercept = True
    slopes: list[Source | None] = []
    for sign, summand in _summands(left):
        if summand in _INTERCEPTS:
            has_intercept = _INTERCEPTS[summand] == (sign == "+")
        elif sign == "+" and len(summand) == 1 and summand[0].kind in ("name", "code"):
            slopes.append(Source(summand[0].text, summand[0].kind == "name"))
        else:
            raise SyntaxError(f"a pooled slope is that of one number, not of {_code(summand)}.")
    effects = [None, *slopes] if has_intercept else slopes
    if more or not effects:
        raise SyntaxError(f"({_code(tokens)}) is not offered. A pooled term is (1 | g) or (0 + x | g).")
    terms = [Pooled(group, slope) for group in _factors(right, ":/") for slope in effects]
    if len(effects) > 1 and bar == "|":
        raise SyntaxError(
            f"correlated slopes, as in ({_code(tokens)}), are not offered. "
            f"For independent ones write {' + '.join(term.name for term in terms)}."
        )
    return terms


@dataclass
class _TermAlgebra:
    """The terms that operators stand for. An operator that would change nothing was meant as arithmetic.

    `dot` are the columns of a ``.``. One of the `removable` columns may be taken out though it is not there.
    """

    dot: Sequence[str] = ()
    removable: Collection[str] = ()
    nests: list[tuple[tuple[Source, ...], str]] = field(default_factory=list)

    def sum(self, tokens: Tokens) -> TermSet:
        return self.combined(_summands(tokens))

    def combined(self, summands: Iterable[tuple[str, Tokens]]) -> TermSet:
        terms: TermSet = {}
        for sign, tokens in summands:
            others = self.crossed(tokens)
            if sign == "+":
                terms |= {key: term for key, term in others.items() if key not in terms}
                continue
            if terms.keys().isdisjoint(others) and not all(term.name in self.removable for term in others.values()):
                raise SyntaxError(
                    f"'-' takes a term out, and there is no {_code(tokens)} to take. Subtract inside I(...)."
                )
            terms = {key: term for key, term in terms.items() if key not in others}
        return terms

    def crossed(self, tokens: Tokens) -> TermSet:
        """``a * b`` is a, b and a:b. ``a / b`` is a and a:b."""
        (_, first), *rest = _split(tokens, ("*", "/"))
        terms = self.interacted(first, tokens)
        for symbol, operand in rest:
            others = self.interacted(operand, tokens)
            _require_other(terms, others, symbol)
            if symbol == "/":
                nest = tuple(sources_of(terms.values()))
                self.nests.append((nest, _code(tokens)))
                added = _products([Product(nest)], others.values())
            else:
                added = [*others.values(), *_products(terms.values(), others.values())]
            terms = _term_set([*terms.values(), *added])
        return terms

    def interacted(self, tokens: Tokens, whole: Tokens) -> TermSet:
        first, *rest = _pieces(tokens, ":")
        terms = self.raised(first, whole)
        for operand in rest:
            others = self.raised(operand, whole)
            _require_other(terms, others, ":")
            terms = _term_set(_products(terms.values(), others.values()))
        return terms

    def raised(self, tokens: Tokens, whole: Tokens) -> TermSet:
        """``(a + b + c)**2`` is all the interactions of up to two."""
        base, *exponents = _pieces(tokens, "**", "^")
        terms = single = self.operand(base, whole)
        if not exponents:
            return terms
        exponent = _code(exponents[0])
        if len(single) == 1 or len(exponents) > 1 or not exponent.isdecimal() or not int(exponent):
            is_number = all(token.kind != "name" for token in exponents[0])
            interaction = "" if is_number else f", or {_code(base)}:{exponent} for an interaction"
            raise SyntaxError(f"here a power means interactions. Write I({_code(tokens)}) for a power{interaction}.")
        order = min(int(exponent), len(single))
        n_terms = sum(math.comb(len(single), degree) for degree in range(order + 1))
        require_memory(_BYTES_PER_TERM * min(n_terms, 2**80), f"Interactions of order {order}", "List those you need.")
        for _ in range(order - 1):
            terms = _term_set(_products(terms.values(), single.values()))
        return terms

    def operand(self, tokens: Tokens, whole: Tokens) -> TermSet:
        if _bare(tokens) != tokens:
            if len(_pieces(_bare(tokens), "|", "||")) > 1:
                raise SyntaxError(f"a pooled term is added on its own, and cannot be part of {_code(whole)}.")
            return self.sum(_bare(tokens))
        if tokens == (_DOT,):
            return _term_set(Product((Source(name, True),)) for name in self.dot)
        if not tokens:
            raise SyntaxError("an operator lacks a term on one side.")
        if len(tokens) > 1:
            raise SyntaxError(f"{' '.join(token.text for token in tokens)!r} is not one term. Is a '+' missing?")
        if tokens[0].kind not in ("name", "code"):
            raise SyntaxError(
                f"{tokens[0].text} is not a term, and 0 and 1 belong in the outermost sum. "
                f"For arithmetic write I({_code(whole).replace(':', '*')}), and put an unusual name inside backticks."
            )
        return _term_set([Product((Source(tokens[0].text, tokens[0].kind == "name"),))])


def _require_other(terms: TermSet, others: TermSet, symbol: str) -> None:
    if len(terms) == 1 and terms.keys() == others.keys():
        code = "*".join(source.code for source in sources_of(terms.values()))
        raise SyntaxError(f"{code}{symbol}{code} is an interaction with itself. Write I({code}**2) for a power.")


def _products(left: Iterable[Product], right: Collection[Product]) -> list[Product]:
    return [Product(tuple(sources_of((first, second)))) for first in left for second in right]


def _term_set(terms: Iterable[Product]) -> TermSet:
    found: TermSet = {}
    for term in terms:
        found.setdefault(frozenset(term.sources), term)
    return found


def _by_degree(terms: Iterable[Product]) -> tuple[Product, ...]:
    return tuple(sorted((term for term in terms if term.sources), key=lambda term: len(term.sources)))


def _names(sources: Iterable[Source]) -> list[str]:
    return [name for source in sources for name in source.names()]


def _summands(tokens: Tokens) -> list[tuple[str, Tokens]]:
    """The pieces of a sum with their signs. A sign may open the sum, or follow a ``+``."""
    *others, last = [(sign or "+", piece) for sign, piece in _split(tokens, ("+", "-"))]
    return [*((sign, piece) for sign, piece in others if piece or sign == "-"), last]


def _split(tokens: Tokens, symbols: Collection[str]) -> list[tuple[str, Tokens]]:
    """The pieces between those of the `symbols` that are outside all parentheses, each with the symbol before it."""
    pieces = []
    symbol = ""
    start = depth = 0
    for place, token in enumerate(tokens):
        depth += (token == _OPEN) - (token == _CLOSE)
        if not depth and token.kind == "symbol" and token.text in symbols:
            pieces.append((symbol, tokens[start:place]))
            symbol, start = token.text, place + 1
    return [*pieces, (symbol, tokens[start:])]


def _pieces(tokens: Tokens, *symbols: str) -> list[Tokens]:
    return [piece for _, piece in _split(tokens, symbols)]


def _bare(tokens: Tokens) -> Tokens:
    """The tokens without any parentheses around them all."""
    while tokens[:1] == (_OPEN,) and _pieces(tokens, ")")[0] == tokens[:-1] and tokens[-1] == _CLOSE:
        tokens = tokens[1:-1]
    return tokens


def _code(tokens: Tokens) -> str:
    """Tokens as Python code."""
    spelt = {"^": "**", "+": " + ", "-": " - ", "|": " | "}
    words = (spelt.get(text, text) if kind == "symbol" else Source(text, kind == "name").code for text, kind in tokens)
    return "".join(words).strip()
