"""What every distribution provides."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import optimize

from cvxstat.conic.form import ConicForm
from cvxstat.conic.modeling.compiling import compile_form
from cvxstat.core.arguments import generator
from cvxstat.core.canvas import Plottable
from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats, Indices, Mask, Seed
from cvxstat.data.tables import read_array, require_aligned
from cvxstat.linalg.arrays import Weights

ONE = np.broadcast_to(1.0, ())  # read-only
SCALE_TOLERANCE = 1e-10  # in the logarithm of a fitted scale

Arguments = dict[str, Floats | float | str | None]  # of a law, by keyword


class Distribution(ABC):
    """Anything that can serve as noise or as a prior: a convex penalty on a vector.

    Examples
    --------
    >>> import cvxstat as cs
    >>> isinstance(cs.Laplace(), cs.Distribution), isinstance(cs.Penalty(lambda v: v**4), cs.Distribution)
    (True, True)
    """

    @abstractmethod
    def cvxpy_penalty(
        self, v: cp.Expression, weights: Floats | None = None
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The weighted sum of the penalties of the entries of `v`, and the constraints that keep it finite."""

    def frozen_on(self, v: cp.Variable) -> Self:
        """The distribution as a problem in `v` keeps it, safe from the user's later changes."""
        return self

    def conic_form(self, shape: int | tuple[int, ...], weights: Weights = 1.0) -> ConicForm:
        """The conic form of the penalty on an array of this shape, flattened by rows."""
        flat = cp.Variable(int(np.prod(shape)))
        v = flat if np.size(shape) == 1 else cp.reshape(flat, shape, order="C")
        objective, constraints = self.cvxpy_penalty(v, weights if isinstance(weights, np.ndarray) else None)
        return compile_form(flat, constraints, objective).form

    def total_penalty(self, v: Floats, weights: Floats | float = 1.0) -> float:
        """The penalty at a vector, by cvxpy's own arithmetic. It need not be finite outside the domain."""
        with np.errstate(all="ignore"):
            penalty, _ = self.cvxpy_penalty(cp.Constant(v), np.asarray(weights) if np.ndim(weights) else None)
            return float(np.asarray(penalty.value))


class Law(Distribution, Plottable):
    """A log-concave law, whose density is proportional to ``exp(-φ(z))`` with ``z = (v - loc) / scale``.

    A subclass supplies φ, which is convex with minimum ``φ(0) = 0``, through the private methods below. `loc` and
    `scale` broadcast. A law without a scale has it estimated when it is the noise, and otherwise acts as at scale 1.

    Examples
    --------
    >>> import cvxstat as cs
    >>> isinstance(cs.Huber(), cs.Law)
    True
    """

    _arrays: ClassVar[tuple[str, ...]] = ("loc", "scale")  # the parameters that broadcast
    scale_name: ClassVar[str] = "scale"
    scale_moves_estimate: ClassVar[bool] = True  # False where the scale only multiplies the objective
    is_robust: ClassVar[bool] = False  # whether the law is chosen for robustness, not believed
    support: tuple[float, float] = (-np.inf, np.inf)  # of z
    _slope_range: tuple[float, float] = (-np.inf, np.inf)  # of φ', and so the domain of φ*

    def __init__(self, *, loc: Any = 0.0, scale: Any = None) -> None:
        self._labels: dict[str, pd.Index] = {}
        self.loc = self._read(loc, "loc")
        self.scale = None if scale is None else self._read(scale, "scale", size=True)
        self._check_shapes()

    @abstractmethod
    def _phi(self, z: Floats) -> Floats:
        """φ on its support, continued finitely beyond it."""

    @abstractmethod
    def _expression(self, z: cp.Expression) -> cp.Expression:
        """`_phi` in cvxpy, entry by entry."""

    @abstractmethod
    def _derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        """φ' and φ''."""

    @abstractmethod
    def _log_mass(self) -> Floats | float:
        """The logarithm of the integral of ``exp(-φ)``."""

    @abstractmethod
    def _draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
        """Values of z."""

    def _cumulants(self, u: Floats) -> Sequence[Floats | float]:
        """``k(u) = log E exp(u z)`` and its first four derivatives, for u strictly inside `_slope_range`.

        With this method a law can serve in approximate maximum likelihood. `u` is a matrix, and is left unchanged.
        """
        raise InputError(
            f"{type(self).__name__} has no cumulant function, which the saddle-point approximation and "
            "Chernoff's bound need. Use Gaussian, Uniform, Laplace, Exponential or Quantile."
        )

    def penalty(self, z: Floats) -> Floats:
        """φ at standardised values. Beyond the `support` it is continued finitely."""
        return self._phi(z)

    def expression(self, z: cp.Expression) -> cp.Expression:
        """`penalty` in cvxpy, entry by entry."""
        return self._expression(z)

    def derivatives(self, z: Floats) -> tuple[Floats, Floats]:
        """φ' and φ'' at standardised values."""
        return self._derivatives(z)

    def cumulants(self, u: Floats) -> Sequence[Floats | float]:
        """The cumulant function of z and its first four derivatives, for u strictly inside `slope_range`."""
        return self._cumulants(u)

    def log_mass(self) -> Floats | float:
        """The logarithm of the integral of ``exp(-φ)``."""
        return self._log_mass()

    @property
    def slope_range(self) -> tuple[float, float]:
        """The least and the greatest slope of φ."""
        return self._slope_range

    def fitted_scale(self, residuals: Floats, weights: Floats) -> float:
        """The scale that suits these residuals, whose `weights` count rows: by default, the likeliest."""
        size = np.abs(residuals - self.loc).max()
        if size == 0:
            return 0.0

        def cost(log_scale: float) -> float:
            return -weights @ self.with_scale(size * np.exp(log_scale)).logpdf(residuals)

        best = optimize.minimize_scalar(cost, bounds=(-40, 10), method="bounded", options={"xatol": SCALE_TOLERANCE})
        return float(size * np.exp(best.x))

    def harmless_shift(self, z: Floats) -> float:
        """What to subtract from standardised values so that none lies where φ grows exponentially."""
        return 0.0

    def at_zero_scale(self) -> "Law | None":
        """The law to fit with when the scale moves the estimate and its fitted value is 0."""
        return None

    def loglik_at_zero_scale(self, weights: Floats) -> float:
        """The limit of the log-likelihood of an exact fit as the scale falls."""
        return np.inf

    def logpdf(self, v: Any) -> Any:
        """The logarithm of the density at `v`, with all its constants; ``-inf`` outside the support."""
        if not np.all(np.isfinite(self.unit) & (self.unit != 0)):
            raise InputError(f"{self!r} has no density where its {self.scale_name} is 0 or infinite.")
        z = self.standardized(read_array(v, "v", finite=False))
        outside = (z < self.support[0]) | (z > self.support[1]) | np.isinf(z)
        value = -self._phi(np.where(outside, 0.0, z)) - self._log_mass() - np.log(np.abs(self.unit))
        return np.where(outside, -np.inf, value)[()]

    def sample(self, size: int | Sequence[int] | None = None, rng: Seed = None) -> Any:
        """Random values in an array of shape `size`, by default that of the parameters."""
        shape = self.shape if size is None else tuple(np.atleast_1d(size))
        self.broadcast_to(shape, "size")
        return (self.loc + self.unit * self._draw(generator(rng), shape))[()]

    def cvxpy_penalty(
        self, v: cp.Expression, weights: Floats | None = None
    ) -> tuple[cp.Expression, list[cp.Constraint]]:
        z, (low, high) = self.standardized_expression(v), self.support
        terms = self._expression(z)
        bounds = []
        if low > -np.inf:
            bounds.append(z >= low)
        if high < np.inf:
            bounds.append(z <= high)
        return cp.sum(terms) if weights is None else weights @ terms, bounds

    @property
    def unit(self) -> Floats:
        return ONE if self.scale is None else self.scale

    @property
    def shape(self) -> tuple[int, ...]:
        shapes = [value.shape for name in self._arrays if (value := getattr(self, name, None)) is not None]
        return np.broadcast_shapes(*shapes) if any(shapes) else ()

    def standardized(self, v: Floats) -> Floats:
        return (v - self.loc) / self.unit

    def standardized_expression(self, v: cp.Expression) -> cp.Expression:
        return cp.multiply(np.broadcast_to(1 / self.unit, v.shape), v - np.broadcast_to(self.loc, v.shape))

    def __copy__(self) -> Self:
        law = object.__new__(type(self))  # several times quicker than the default, which small fits feel
        law.__dict__.update(self.__dict__)
        return law

    def with_scale(self, scale: Any) -> Self:
        law = copy.copy(self)
        law.scale = np.asarray(scale, float)
        return law

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that make this law again. One that is None was left at its default."""
        arguments: dict[str, Any] = self._arguments()
        for name, labels in self._labels.items():
            name = self.scale_name if name == "scale" else name
            if np.shape(arguments.get(name, ())) == labels.shape:
                arguments[name] = pd.Series(arguments[name], labels)
        return arguments

    def mapped(self, change: Callable[[Floats], Floats]) -> Self:
        """A copy with `change` applied to each parameter that has more than one entry."""
        law = copy.copy(self)
        law._labels = {}
        for name in self._arrays:
            if np.size(value := getattr(self, name)) > 1:
                setattr(law, name, change(value))
        return law

    def take(self, entries: Indices | Mask | slice) -> Self:
        """The law of some entries of a vector."""
        return self.mapped(lambda value: value[entries])

    def broadcast_to(self, shape: tuple[int, ...], role: str, names: Sequence[str] | None = None) -> Self:
        """The law, checked to broadcast to `shape`. Labelled parameters are ordered as `names`, on the last axis."""
        law = copy.copy(self) if self._labels else self
        for name, labels in self._labels.items() if names is not None else ():
            assert names is not None
            order = labels.astype(str).get_indexer(list(names)) if labels.is_unique else np.full(len(names), -1)
            if len(labels) == len(names) and (order >= 0).all():
                setattr(law, name, getattr(self, name)[..., order])
            elif not labels.equals(pd.RangeIndex(len(labels))):
                raise InputError(f"The {name} of {role} is labelled {listed(labels)}, not {listed(names)}.")
        own = self.shape
        pairs = zip(own[::-1], shape[::-1], strict=False)
        if own and (len(own) > len(shape) or any(a not in (1, b) for a, b in pairs)):
            raise InputError(f"The parameters of {role} have shape {own}, which does not broadcast to {shape}.")
        return law

    def on_columns(self, names: Sequence[str], terms: Sequence[str]) -> tuple[Indices, Self]:
        """As a prior: the columns that it covers, and its law on them. `terms` has each column's term.

        A label names a column or a whole term. A column is free if its scale is infinite, or if the labels leave it
        out: those of the scale if it has any, and else those of the other parameters.
        """
        law = copy.copy(self)
        law._labels = {}
        named = {}
        for name, labels in self._labels.items():
            order = _matched(labels, names, terms, f"The {self.scale_name if name == 'scale' else name} of the prior")
            if order is not None:
                named[name] = order >= 0
                setattr(law, name, np.where(order >= 0, getattr(self, name)[..., order], 0.0))
        law = law.broadcast_to((len(names),), "the prior")
        is_covered = named.get("scale", np.any(list(named.values()), axis=0) if named else True)
        covered = np.flatnonzero(np.broadcast_to(is_covered & np.isfinite(law.unit), len(names)))
        return covered, law if len(covered) == len(names) else law.take(covered)

    def require_rows(self, index: pd.Index | None, role: str) -> None:
        """Check that labelled parameters, with an entry for each row of the data, are in the order of its `index`."""
        for name, labels in self._labels.items():
            if index is not None and len(labels) > 1:
                require_aligned(
                    labels, f"the {self.scale_name if name == 'scale' else name} of {role}", index, "the data"
                )

    def _read(self, value: Any, name: str, *, size: bool = False, signed: bool = False) -> Floats:
        """A parameter as a read-only array. A `size` may be 0 (an exact entry) or infinite (a flat prior)."""
        value = pd.Series(value) if isinstance(value, dict) else value
        if isinstance(value, pd.Series | pd.DataFrame):
            self._labels[name] = value.axes[-1]
        argument = f"{self.scale_name if name == 'scale' else name} of {type(self).__name__}"
        array = read_array(value, f"The {argument}", finite=not size)
        if np.isnan(array).any() or (size and not signed and (array < 0).any()):
            raise InputError(f"The {argument} must not be {'NaN' if np.isnan(array).any() else 'negative'}.")
        array.flags.writeable = False
        return array

    def _check_shapes(self) -> None:
        try:
            self.shape  # noqa: B018
        except ValueError as error:
            raise InputError(f"The parameters of {type(self).__name__} do not broadcast together.") from error

    def _arguments(self) -> Arguments:
        return {"loc": self.loc if self.loc.any() else None, self.scale_name: self.scale}

    def __repr__(self) -> str:
        shown = (f"{name}={_shown(value)}" for name, value in self._arguments().items() if value is not None)
        return f"{type(self).__name__}({', '.join(shown)})"


def _shown(value: Floats | float | str) -> str:
    if isinstance(value, str):
        return repr(value)
    return f"<array {np.shape(value)}>" if np.ndim(value) else format(float(value), "g")


def _matched(labels: pd.Index, names: Sequence[str], terms: Sequence[str], subject: str) -> Indices | None:
    """For each column, the position of its own label or else its term's, or -1. None if the labels only count."""
    keys = labels.astype(str)
    unknown = keys.difference([*names, *terms], sort=False)
    if len(unknown) and labels.equals(pd.RangeIndex(len(labels))):
        return None
    if len(unknown) or keys.has_duplicates:
        wrong = unknown if len(unknown) else keys[keys.duplicated()]
        raise InputError(f"{subject} is labelled {listed(wrong)}. Name each of {listed(names)} at most once.")
    order = keys.get_indexer(list(names))
    return np.where(order >= 0, order, keys.get_indexer(list(terms)))
