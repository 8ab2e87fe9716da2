"""Linear models: a likelihood of a linear predictor, with priors and constraints on its coefficients."""

from cvxstat.linear.factories.classes import multinomial, ordinal
from cvxstat.linear.factories.cox import cox
from cvxstat.linear.factories.glm import glm, logistic, poisson
from cvxstat.linear.factories.interval import interval_regression
from cvxstat.linear.factories.quantiles import quantiles
from cvxstat.linear.factories.regression import perfect_measurements, regression
from cvxstat.linear.problem import LinearProblem
from cvxstat.linear.responses.result import ResponsesFit

__all__ = [
    "LinearProblem",
    "ResponsesFit",
    "cox",
    "glm",
    "interval_regression",
    "logistic",
    "multinomial",
    "ordinal",
    "perfect_measurements",
    "poisson",
    "quantiles",
    "regression",
]
