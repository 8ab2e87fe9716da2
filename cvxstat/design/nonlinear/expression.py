"""A mean function that is written as text, with derivatives that are accurate to rounding."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.design.nonlinear.dual_numbers import SLOPES, DualNumber

BUILT_IN: dict[str, object] = {
    **{function.__name__: function for function in SLOPES},
    "abs": np.abs,
    "where": np.where,
    "pi": np.pi,
    "np": np,
    "numpy": np,
}


@dataclass(frozen=True)
class MeanExpression:
    """Python's arithmetic on the `factors` and the parameters."""

    text: str
    factors: tuple[str, ...]

    @classmethod
    def read(cls, text: str, columns: Collection[str], parameters: Collection[str]) -> Self:
        text, used = _with_names(text, "The model")
        unknown = [name for name in used if name not in (*columns, *parameters, *BUILT_IN)]
        if unknown:
            raise InputError(
                f"The model uses {listed(unknown)}, but the candidates have the columns {listed(columns)}, and at= "
                f"has guesses for {listed(parameters)}."
            )
        unused = [name for name in parameters if name not in used]
        if unused:
            raise InputError(f"at= has a guess for {listed(unused)}, which the model does not use.")
        return cls(text, tuple(name for name in used if name in columns))

    @classmethod
    def of_parameters(cls, text: str, parameters: Collection[str]) -> Self:
        """A target, which need not use them all."""
        text, used = _with_names(text, "The target")
        if unknown := [name for name in used if name not in (*parameters, *BUILT_IN)]:
            raise InputError(f"The target uses {listed(unknown)}, but the parameters are {listed(parameters)}.")
        return cls(text, ())

    def linearised(self, factors: Mapping[str, Floats], guess: Mapping[str, float]) -> tuple[Floats, list[Floats]]:
        """The value, and its derivative in each parameter."""
        parameters = {name: DualNumber(np.array(value), {name: np.ones(())}) for name, value in guess.items()}
        result = eval(self.text, {"__builtins__": {}}, {**BUILT_IN, **factors, **parameters})
        if not isinstance(result, DualNumber):
            raise TypeError("its value is not a number that varies with the parameters")
        return result.value, [result.derivatives.get(name, np.zeros(())) for name in guess]


def _with_names(text: str, subject: str) -> tuple[str, list[str]]:
    """The text on one line, and the names in it."""
    text = " ".join(line.strip() for line in text.strip().splitlines())
    try:
        nodes = list(ast.walk(ast.parse(text, mode="eval")))
    except SyntaxError as error:
        hint = " Leave out the response and the ~." if "~" in text else ""
        raise InputError(f"{subject} {text!r} is not a Python expression: {error.msg}.{hint}") from None
    if any(isinstance(node, ast.BitXor) for node in nodes):
        raise InputError(f"{subject} {text!r} uses ^. Write a power as dose**h.")
    return text, list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)))
