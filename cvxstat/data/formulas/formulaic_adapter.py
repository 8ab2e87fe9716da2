"""All that reading a formula takes from formulaic, some of which its documentation does not promise.

It supplies the tokens, the transforms, the contrasts and the rule for full rank. tests/data/test_formulaic_adapter.py
checks each assumption, and pyproject.toml says which versions pass.
"""

import ast
import re
from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import pandas as pd
from formulaic import SimpleFormula, transforms
from formulaic.errors import FormulaicError
from formulaic.materializers.types import FactorValues
from formulaic.parser.algos.sanitize_tokens import sanitize_tokens
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import Factor, Term
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, SumContrasts, TreatmentContrasts
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from cvxstat.core.types import Floats

__all__ = ["Contrasts", "CustomContrasts", "SumContrasts", "TreatmentContrasts", "stateful_transform"]

TRANSFORMS: dict[str, Any] = transforms.TRANSFORMS
State = dict[str, Any]  # what one call of a transform has learnt from the rows
_TERMINAL_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_ONE_SYMBOL = re.compile(r"\*\*|\|\||.")


class Token(NamedTuple):
    """A word of a formula: a name, Python code, a literal value, or a symbol such as ``+`` or ``(``."""

    text: str
    kind: Literal["name", "code", "value", "symbol"]


def tokens_of(formula: str) -> list[Token]:
    """The words of a formula, with its code in a standard spelling. Raises `SyntaxError`."""
    try:
        found = list(sanitize_tokens(tokenize(formula)))
    except FormulaicError as error:
        raise SyntaxError(_TERMINAL_COLOURS.sub("", str(error))) from error
    tokens = []
    for token in found:
        kind = token.kind.value if token.kind else "operator"
        if kind in ("name", "python", "value"):
            tokens.append(Token(token.token, "code" if kind == "python" else kind))
        elif token.token.isidentifier():  # it has lost its percent signs
            tokens.append(Token(f"%{token.token}%", "symbol"))
        else:  # neighbouring symbols come as one
            tokens += [Token(symbol, "symbol") for symbol in _ONE_SYMBOL.findall(token.token)]
    return tokens


def evaluate(code: str, names: Mapping[str, object], states: dict[str, State]) -> Any:
    """The value of some code. Each call of a transform keeps what it learns in `states`, under its `state_key`."""
    return stateful_eval(code, names, None, states, None)


def state_key(call: ast.Call) -> str:
    return ast.unparse(call).replace("\n", " ")


def is_stateful(function: object) -> bool:
    """Whether a function is a transform that learns from the rows."""
    return getattr(function, "__is_stateful_transform__", False)


def basis(columns: Mapping[int, Floats], spans_intercept: bool) -> FactorValues:
    """Numbered columns as the value of a transform. If they span the constant, the column 0 can go."""
    return FactorValues(dict(columns), kind="numerical", spans_intercept=spans_intercept, drop_field=0)


def unwrapped(value: Any) -> tuple[Any, Hashable | None]:
    """The value of some code as one column or a dict of them, and the key of a column that an intercept replaces."""
    columns = as_columns(value)
    metadata = getattr(columns, "__formulaic_metadata__", None)
    redundant = metadata.drop_field if metadata and metadata.spans_intercept else None
    if isinstance(columns, Mapping):
        return {key: column for key, column in columns.items() if not str(key).startswith("__")}, redundant
    return columns.__wrapped__ if isinstance(columns, FactorValues) else columns, None


@lru_cache(maxsize=128)
def full_rank_layout(
    terms: tuple[tuple[int, ...], ...], spans_intercept: tuple[bool, ...], has_constant: bool
) -> list[list[list[tuple[int, bool]]]]:
    """For each term its blocks, and for each of those its expressions and whether they are reduced.

    The rule is patsy's, which formulaic applies here to a frame of two rows with the same kinds of columns.
    """
    with_factors = [term for term in terms if any(spans_intercept[index] for index in term)]
    if all(has_constant and len(term) == 1 for term in with_factors):  # each factor then just loses its constant
        return [[[(index, spans_intercept[index]) for index in term]] for term in terms]
    frame = pd.DataFrame(
        {f"v{index}": ["a", "b"] if spans else [0.0, 1.0] for index, spans in enumerate(spans_intercept)}
    )
    constant = [Term([Factor("1", eval_method="literal")])] if has_constant else []
    others = [Term([Factor(f"v{index}", eval_method="lookup") for index in term]) for term in terms]
    spec = SimpleFormula([*constant, *others], _ordering="none").get_model_matrix(frame, output="numpy").model_spec
    assert spec is not None
    assert spec.structure is not None
    return [
        [[(int(part.factor.expr[1:]), part.reduced) for part in block.factors] for block in term.scoped_terms]
        for term in spec.structure[len(constant) :]
    ]
