"""A mean function that is Python code, with derivatives by central differences of fourth order."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import EPSILON

FIRST_STEP = 2.0**-9  # relative to the guess: near the best for a function that varies on that scale
GOOD = 1e-10  # a relative error at which the search for a step ends
WORST = 1e-4  # and one beyond which the derivative is refused
CONFIRMED_WITHIN = 100  # times its estimated error, within which a derivative counts as confirmed
STEP_POWERS = (0, -2, -4, 4, -7, -10, 10, -14, -18, 18, -23, -28, 28, -34, -40, 40)  # of 2, in the order tried


@dataclass(frozen=True)
class MeanFunction:
    """A function of the `factors` and the parameters, which it takes by name.

    Its `steps`, by guess and parameter, are chosen on the candidates, where they leave a relative `error` at most.
    """

    call: Callable[..., Any]
    factors: tuple[str, ...]
    steps: dict[tuple[tuple[float, ...], str], float] = field(default_factory=dict)
    error: float = 0.0

    @classmethod
    def read(cls, call: Callable[..., Any], columns: Collection[str], parameters: Collection[str]) -> Self:
        arguments = inspect.signature(call).parameters.values()
        named = [one for one in arguments if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
        unknown = [one.name for one in named if one.default is one.empty and one.name not in (*columns, *parameters)]
        if unknown:
            raise InputError(
                f"The model takes {listed(unknown)}, but the candidates have the columns {listed(columns)}, and at= "
                f"has guesses for {listed(parameters)}."
            )
        takes_any = any(one.kind is one.VAR_KEYWORD for one in arguments)
        taken = (*columns, *parameters) if takes_any else [one.name for one in named]
        unused = [name for name in parameters if name not in taken]
        if unused:
            raise InputError(f"at= has a guess for {listed(unused)}, which the model does not take by name.")
        return cls(call, tuple(name for name in columns if name in taken and isinstance(name, str)))

    @classmethod
    def of_parameters(cls, call: Callable[..., Any], parameters: Collection[str]) -> Self:
        """A target, which need not take them all."""
        arguments = inspect.signature(call).parameters
        takes_any = any(one.kind is one.VAR_KEYWORD for one in arguments.values())
        taken = [name for name in parameters if takes_any or name in arguments]
        return cls(lambda **guess: call(**{name: guess[name] for name in taken}), ())

    def tuned(self, factors: Mapping[str, Floats], guesses: list[dict[str, float]]) -> Self:
        """With the best step found for each parameter at each guess."""
        steps, worst = {}, 0.0
        for guess in guesses:
            value = self._at(factors, guess)
            for name in guess:
                step, error = self._best_step(factors, guess, name, float(np.abs(value).max()))
                if error > WORST and np.isfinite(value).all():
                    raise InputError(
                        f"The model's derivative in {name!r} cannot be found at {guess}: its differences do not "
                        "settle. Make the function smooth and defined on both sides of the guess, tighten any solver "
                        "inside it, or write it as an expression."
                    )
                steps[tuple(guess.values()), name] = step
                worst = max(worst, error)
        return replace(self, steps=steps, error=worst)

    def linearised(self, factors: Mapping[str, Floats], guess: Mapping[str, float]) -> tuple[Floats, list[Floats]]:
        """The value, and its derivative in each parameter."""
        derivatives = []
        for name in guess:
            step = self.steps[tuple(guess.values()), name]
            derivatives.append(_extrapolated(*(self._slope(factors, guess, name, h) for h in (step, 2 * step))))
        return self._at(factors, guess), derivatives

    def _at(self, factors: Mapping[str, Floats], guess: Mapping[str, float]) -> Floats:
        own = {name: column.copy() for name, column in factors.items()}  # the function may work in place
        return np.asarray(self.call(**own, **guess)).astype(float, casting="same_kind")

    def _slope(self, factors: Mapping[str, Floats], guess: Mapping[str, float], name: str, step: float) -> Floats:
        above, below = guess[name] + step, guess[name] - step
        return (self._at(factors, {**guess, name: above}) - self._at(factors, {**guess, name: below})) / (above - below)

    def _best_step(
        self, factors: Mapping[str, Floats], guess: Mapping[str, float], name: str, size: float
    ) -> tuple[float, float]:
        """A step and its relative error, from rounding in a function of this `size` and from halving the step.

        A guess need not show the scale on which the function varies: it may be 0, or a location far from 0.
        """
        slope = cache(lambda step: self._slope(factors, guess, name, step))
        first = FIRST_STEP * (abs(guess[name]) or 1.0)
        best, least = first, np.inf
        derivative = np.zeros(())
        is_constant = True
        for power in STEP_POWERS:
            step = first * 2.0**power
            try:
                fine = _extrapolated(slope(step), slope(2 * step))
                coarse = _extrapolated(slope(2 * step), slope(4 * step))
            except (ArithmeticError, ValueError):  # the step has left the function's domain
                is_constant = False
                continue
            is_constant &= not fine.any()
            error = (np.abs(fine - coarse).max() / 15 + EPSILON * size / step) / np.abs(fine).max()
            # A longer step may settle on the slope of a distant asymptote, so it must confirm what a shorter one found.
            confirms = (
                step < best
                or least > 1
                or np.abs(fine - derivative).max() <= CONFIRMED_WITHIN * least * np.abs(derivative).max()
            )
            if error < least and confirms:
                best, least = step, float(error)
                derivative = fine
            if least <= GOOD:
                break
        return best, 0.0 if is_constant else least


def _extrapolated(fine: Floats, coarse: Floats) -> Floats:
    """Richardson's extrapolation of central differences at a step and at twice that step."""
    return (4 * fine - coarse) / 3
