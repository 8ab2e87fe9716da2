"""Judging parameters that were found elsewhere."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, listed
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.checking import Estimate
from cvxstat.linear.model import Model
from cvxstat.linear.primal import DEFAULT_TOL, evaluate
from cvxstat.problems.run import GIVEN_POINT


def read_variables(point: Any, model: Model) -> Floats:
    """From values ordered as ``fit.params``, or labelled as its table is, to the variables of the model's layout."""
    layout, columns = model.layout, model.columns
    names = columns.with_intercept[: columns.has_intercept + columns.n_ordinary]
    if isinstance(point, dict):
        point = pd.Series(point)
    is_labelled = isinstance(point, pd.Series | pd.DataFrame) and not isinstance(point.index, pd.RangeIndex)
    if is_labelled and len(point) == len(names):
        point = point.rename(index=str).rename(index={"const": "Intercept", "(Intercept)": "Intercept"})
        if set(point.index) != set(names):
            raise InputError(f"point is labelled {listed(point.index)}, but the parameters are {listed(names)}.")
        point = point.loc[list(names)]
    values = read_array(point, "point")
    shapes = [(model.n_shown,), (len(names), *layout.coefficients.shape[1:])]
    if values.shape not in shapes or values.size != model.n_shown:
        raise InputError(
            f"point must hold the {model.n_shown} values of fit.params, with any intercept first, but it has "
            f"shape {values.shape}."
        )
    return layout.from_params(np.pad(values.ravel(), (0, layout.n_variables - model.n_shown)))


def judged(variables: Floats, best: Estimate) -> Estimate:
    """The estimate at these variables, with the lower bound of the `best` one, and its smooth and pooled terms."""
    prepared = best.prepared
    model = prepared.model
    hidden = model.layout.order[model.n_shown :]
    variables = variables.copy()
    variables[hidden] = model.layout.variables(best.theta)[hidden]
    with np.errstate(all="ignore"):
        candidate = Candidate(prepared.objective.profiled(model.layout.parameters(variables, like=best.theta)))
        primal = evaluate(prepared, candidate)
        certificate = best.bound.certificate(prepared, candidate, primal)
    if certificate.error <= best.certificate.error + DEFAULT_TOL:  # every optimum has the same multipliers
        candidate = replace(best.candidate, theta=candidate.theta)
    return replace(
        best, candidate=candidate, certificate=certificate, constraints=primal.constraints, method=GIVEN_POINT
    )
