"""Forward-mode automatic differentiation of NumPy expressions (Griewank and Walther, Evaluating Derivatives, 2008)."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from scipy import special

from cvxstat.core.records import record
from cvxstat.core.types import Floats

# For each argument of a function, its partial derivative from the function's value y and the arguments.
SLOPES: dict[np.ufunc, tuple[Callable[..., Floats | float], ...]] = {
    np.add: (lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    np.subtract: (lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    np.multiply: (lambda y, a, b: b, lambda y, a, b: a),
    np.divide: (lambda y, a, b: np.divide(1.0, b), lambda y, a, b: -y / b),
    np.power: (lambda y, a, b: _times(b, np.power(a, b - 1.0)), lambda y, a, b: _times(y, np.log(a))),
    np.maximum: (lambda y, a, b: 1.0 * (a >= b), lambda y, a, b: 1.0 * (a < b)),
    np.minimum: (lambda y, a, b: 1.0 * (a <= b), lambda y, a, b: 1.0 * (a > b)),
    np.logaddexp: (lambda y, a, b: np.exp(a - y), lambda y, a, b: np.exp(b - y)),
    np.negative: (lambda y, x: -1.0,),
    np.positive: (lambda y, x: 1.0,),
    np.absolute: (lambda y, x: np.sign(x),),
    np.square: (lambda y, x: 2 * x,),
    np.sqrt: (lambda y, x: 0.5 / y,),
    np.exp: (lambda y, x: y,),
    np.expm1: (lambda y, x: np.exp(x),),
    np.log: (lambda y, x: 1 / x,),
    np.log1p: (lambda y, x: 1 / (1 + x),),
    np.log2: (lambda y, x: 1 / (np.log(2) * x),),
    np.log10: (lambda y, x: 1 / (np.log(10) * x),),
    np.sin: (lambda y, x: np.cos(x),),
    np.cos: (lambda y, x: -np.sin(x),),
    np.tan: (lambda y, x: 1 + y**2,),
    np.arcsin: (lambda y, x: 1 / np.sqrt(1 - x**2),),
    np.arccos: (lambda y, x: -1 / np.sqrt(1 - x**2),),
    np.arctan: (lambda y, x: 1 / (1 + x**2),),
    np.sinh: (lambda y, x: np.cosh(x),),
    np.cosh: (lambda y, x: np.sinh(x),),
    np.tanh: (lambda y, x: np.cosh(x) ** -2.0,),
    special.expit: (lambda y, x: y * special.expit(-x),),
    special.logit: (lambda y, x: 1 / (x * (1 - x)),),
    special.erf: (lambda y, x: 2 * np.exp(-(x**2)) / np.sqrt(np.pi),),
    special.ndtr: (lambda y, x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),),
}
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal)


@record
class DualNumber(NDArrayOperatorsMixin):
    """A `value`, with its derivative in each parameter that it depends on."""

    value: Floats
    derivatives: dict[str, Floats]

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        values = [_value(one) for one in inputs]
        if function in COMPARISONS:
            return function(*values)
        if function not in SLOPES or method != "__call__" or options:
            raise TypeError(f"{function.__name__} cannot be differentiated here; pass the model as a function")
        value = function(*values)
        derivatives: dict[str, Floats] = {}
        for one, slope_at in zip(inputs, SLOPES[function], strict=True):
            if isinstance(one, DualNumber):
                slope = slope_at(value, *values)
                for name, derivative in one.derivatives.items():
                    part = _times(slope, derivative)
                    derivatives[name] = derivatives[name] + part if name in derivatives else part
        return DualNumber(value, derivatives)

    def __array_function__(self, function: FunctionType, types: Any, arguments: Any, options: Any) -> Any:
        if function is not np.where or len(arguments) != 3:
            raise TypeError(f"{function.__name__} cannot be differentiated here; pass the model as a function")
        condition = _value(arguments[0])
        first, second = (one.derivatives if isinstance(one, DualNumber) else {} for one in arguments[1:])
        derivatives = {
            name: np.where(condition, first.get(name, 0.0), second.get(name, 0.0)) for name in first | second
        }
        return DualNumber(np.where(condition, *map(_value, arguments[1:])), derivatives)


def _value(operand: DualNumber | Floats) -> Floats:
    return operand.value if isinstance(operand, DualNumber) else operand


def _times(first: Floats | float, second: Floats | float) -> Floats:
    """The product, in which 0 times anything is 0. That gives a power of a dose of 0 its limiting derivative."""
    for one, other in ((first, second), (second, first)):
        if np.ndim(one) == 0 and one == 1:
            return np.asarray(other)
    product = np.multiply(first, second)
    if np.isnan(product.sum()):
        return np.where((first == 0) | (second == 0), 0.0, product)
    return product
