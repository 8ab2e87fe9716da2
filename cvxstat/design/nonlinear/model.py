"""A nonlinear model's regressors: the gradient of its mean at a guess, over the response's standard deviation."""

from collections.abc import Collection, Generator, Hashable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import CvxstatError, InputError, listed
from cvxstat.core.types import Floats
from cvxstat.design.factories.inputs import assignments, read_frame
from cvxstat.design.information.points import Points
from cvxstat.design.nonlinear.expression import MeanExpression
from cvxstat.design.nonlinear.function import MeanFunction
from cvxstat.likelihoods.family import Family
from cvxstat.linalg.factor import COLLINEAR

ERROR_MARGIN = 10  # singular values within this multiple of the derivatives' error are that error


@dataclass(frozen=True)
class NonlinearModel:
    """A `mean` function, which with a `family` is η, at each of the `guesses`."""

    mean: MeanExpression | MeanFunction
    guesses: list[dict[str, float]]
    family: Family | None

    @classmethod
    def read(cls, mean: Any, settings: pd.DataFrame, scenarios: pd.DataFrame, family: Family | None) -> Self:
        parameters, columns = list(scenarios.columns), list(settings.columns)
        both = [name for name in parameters if name in columns]
        if both:
            raise InputError(f"{listed(both)} is both a column of the candidates and a parameter. Rename one of them.")
        guesses = [dict(zip(parameters, row, strict=True)) for row in scenarios.to_numpy().tolist()]
        if isinstance(mean, str):
            return cls(MeanExpression.read(mean, columns, parameters), guesses, family)
        if not callable(mean):
            raise InputError(f"The model must be an expression or a function, not {type(mean).__name__}.")
        function = MeanFunction.read(mean, columns, parameters)
        model = cls(function, guesses, family)
        with _explained("The model", "candidates, whose columns it gets as arrays"):
            return replace(model, mean=function.tuned(model._factors(settings, "candidates"), guesses))

    @property
    def columns_by_term(self) -> dict[str, list[int]]:
        return {}

    @property
    def factors_by_column(self) -> list[tuple[str, ...]]:
        return [self.mean.factors] * len(self.guesses[0])

    @property
    def level_codings(self) -> dict[str, tuple[list[Hashable], Floats]]:
        return {}

    def degrees(self, variables: Collection[str]) -> None:
        return None

    def gradients(self, target: Any) -> Floats:
        """Scenarios × parameters, of a function of the parameters alone."""
        with _explained("The target", "the guesses"):
            if isinstance(target, str):
                function = MeanExpression.of_parameters(target, self.guesses[0])
            else:
                function = MeanFunction.of_parameters(target, self.guesses[0]).tuned({}, self.guesses)
            found = [function.linearised({}, guess) for guess in self.guesses]
        for guess, (value, derivatives) in zip(self.guesses, found, strict=True):
            if np.ndim(value):
                raise InputError(f"The target must be one number, not an array of shape {np.shape(value)}.")
            if not np.isfinite([value, *derivatives]).all():
                raise InputError(f"The target, or its derivative, is undefined where {assignments(guess)}.")
        return np.array([derivatives for _, derivatives in found], float)

    @property
    def collinear(self) -> float:
        return max(COLLINEAR, ERROR_MARGIN * self.mean.error) if isinstance(self.mean, MeanFunction) else COLLINEAR

    def points(self, settings: Any, argument: str) -> Points:
        frame = read_frame(settings, argument)
        factors = self._factors(frame, argument)
        shape = len(self.guesses), len(frame), len(self.guesses[0])
        require_memory(24.0 * np.prod(shape, dtype=float), "The gradients", "Use fewer candidates or scenarios.")
        points = None
        for scenario, guess in enumerate(self.guesses):
            with _explained("The model", f"{argument}, whose columns it gets as arrays"):
                value, derivatives = self.mean.linearised(factors, guess)
            value = _by_response(value, len(frame))
            points = points or self._empty(*value.shape)
            regressors = points.regressors[scenario]
            for j, derivative in enumerate(derivatives):
                regressors[..., j] = _by_response(derivative, len(frame))
            self._require_defined(frame, argument, guess, value, regressors)
            if self.family is not None:
                assert points.root_weights is not None
                assert points.deviations is not None
                with np.errstate(all="ignore"):
                    weights, slopes = self.family.information(value), self.family.mean_slope(value)
                    roots = np.sqrt(weights)[..., None]
                    regressors *= roots
                self._require_defined(frame, argument, guess, roots[..., 0], regressors, " for its family")
                points.root_weights[scenario] = roots
                points.deviations[scenario] = slopes[..., None] / np.where(roots > 0, roots, np.inf)
        assert points is not None
        return points

    def _empty(self, m: int, responses: int) -> Points:
        shape = len(self.guesses), m, responses
        # Stored term by term, in which order they are written, and passes read them fastest.
        regressors = np.moveaxis(np.empty((shape[0], len(self.guesses[0]), m, responses)), 1, -1)
        return Points(regressors) if self.family is None else Points(regressors, *np.empty((2, *shape, 1)))

    def _factors(self, frame: pd.DataFrame, argument: str) -> dict[str, Floats]:
        """The columns that the model uses. Numbers become floats, since powers of integers overflow."""
        absent = [name for name in self.mean.factors if name not in frame.columns]
        if absent:
            raise InputError(f"{argument} lacks the column{'s' * (len(absent) > 1)} {listed(absent)}.")
        factors = {}
        for name in self.mean.factors:
            if list(frame.columns).count(name) > 1:
                raise InputError(f"{argument} has more than one column named {name!r}.")
            if frame[name].isna().any():
                raise InputError(
                    f"{argument} has a missing value in column {name!r}, row {frame[name].isna().idxmax()}."
                )
            column = np.asarray(frame[name])
            factors[name] = column.astype(float) if column.dtype.kind in "iuf" else column
        return factors

    def _require_defined(
        self,
        frame: pd.DataFrame,
        argument: str,
        guess: dict[str, float],
        value: Floats,
        gradient: Floats,
        also: str = "",
    ) -> None:
        if np.isfinite(value).all() and np.isfinite(gradient).all():
            return
        defined = np.all(np.isfinite(np.dstack([value, gradient])), axis=1)
        row, column = np.argwhere(~defined)[0]
        subject = f"The model's derivative in {list(guess)[column - 1]!r}" if column else "The model"
        setting = {name: frame[name].iloc[row] for name in self.mean.factors}
        n_others = np.count_nonzero(~defined.all(axis=1)) - 1
        raise InputError(
            f"{subject} is undefined{also} at row {frame.index[row]} of {argument} ({assignments(setting)})"
            f"{f' and {n_others} more' if n_others else ''}, where {assignments(guess)}. Drop such rows, or change "
            "the model or the guess."
        )


def _by_response(values: Floats, m: int) -> Floats:
    """Settings × responses."""
    values = np.asarray(values)
    if values.ndim > 2 or (values.ndim and len(values) != m):
        raise InputError(
            f"The model must give a number, or a row of them, for each of {m} rows, not shape {values.shape}."
        )
    return values if values.ndim == 2 else np.broadcast_to(values, (m,))[:, None]


@contextmanager
def _explained(subject: str, where: str) -> Generator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (CvxstatError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{subject} cannot be evaluated on {where}: {error}") from error
