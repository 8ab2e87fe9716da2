"""The factory of optimal designs for nonlinear models."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.errors import InputError, NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates, read_frame
from cvxstat.design.factories.region import DesignRegion
from cvxstat.design.nonlinear.model import NonlinearModel
from cvxstat.design.nonlinear.problem import RangeDesignProblem
from cvxstat.design.nonlinear.scenarios import read_probabilities, read_ranges, read_scenarios, uniform_prior
from cvxstat.design.problem import DesignProblem
from cvxstat.likelihoods.binomial import Binomial
from cvxstat.likelihoods.family import Family

POLE_SHARE = 0.7  # of the mean variance, on two nodes: beside a pole of the lowest order they have 8 / π² or more


def nonlinear_design(
    model: str | Callable[..., Any],
    candidates: Any,
    /,
    *,
    at: Any,
    family: Family | None = None,
    robust: str = "mean",
    weights: Any = None,
    criterion: str = "D",
    target: Any = None,
    terms: Any = None,
    over: Any = None,
    prior_information: Any = None,
    n_runs: int | None = None,
) -> DesignProblem:
    """Choose the experiments from which a nonlinear or generalised linear model is estimated best.

    A run at x has the Fisher information ``v vᵀ``, where v is the gradient of the mean in the parameters, over the
    standard deviation of the response. That depends on the parameters, so they must be guessed (Chernoff, 1953). From
    there on the problem is that of `optimal_design`, with the parameters as its terms.

    With several guesses, or *scenarios*, ``robust="mean"`` minimises the mean of the criterion over them.
    ``robust="worst"`` maximises the least efficiency, where each scenario's is against the best allowed design for it
    alone; its ``primal_value`` is the reciprocal of that efficiency.

    Parameters
    ----------
    model : str or callable
        The mean, or with a `family` the linear predictor η. An expression is Python's arithmetic on the columns and
        the parameters, with functions such as ``exp``, ``log``, ``sqrt``, ``expit`` and ``where``. It is code, so take
        none from a source that you do not trust. A function gets the columns, as arrays, and the parameters by name.
        It returns a number for each row, or a row of numbers if a run has several responses.
    candidates : frame or DesignRegion
        The factors of each candidate, as `candidates` makes them, or a `region`.
    at : dict or frame
        A guess at each parameter. Lists of guesses are crossed, the last one varying fastest. A frame has a row for
        each scenario. A tuple ``(low, high)`` is a range: the worst case is sought in all of it, and the mean is
        taken uniformly over it.
    family : Family, optional
        The response's law and link, such as ``Binomial()``. By default the noise has one variance everywhere.
    robust : {"mean", "worst"}
    weights : array, optional
        For ``robust="mean"``, a positive weight for each scenario.
    target : str, callable, array or dict, optional
        For criterion c, a function of the parameters, written like the model, or a combination of them. The criterion
        is the variance of its estimate by the delta method.
    criterion, terms, over, prior_information, n_runs
        As in `optimal_design`. Criterion I is the mean variance of the fitted mean, not of η.

    Raises
    ------
    InputError
        If the model, or a derivative, is undefined at a candidate.
    NoEstimateError
        If a variance has no mean over a range.

    Examples
    --------
    >>> import cvxstat as cs
    >>> doses = cs.candidates(dose=(0, 150, 601))
    >>> emax = "e0 + emax * dose / (ed50 + dose)"
    >>> cs.nonlinear_design(emax, doses, at={"e0": 0, "emax": 1, "ed50": 25}).solve().to_frame().round(4)
           dose  weight
    0      0.00  0.3333
    75    18.75  0.3333
    600  150.00  0.3333
    >>> problem = cs.nonlinear_design(emax, doses, at={"e0": 0, "emax": 1, "ed50": [5, 25, 100]}, robust="worst")
    >>> problem.solve().efficiencies.round(3)
    array([0.884, 0.884, 0.884])
    """
    if weights is not None and robust == "worst":
        raise InputError("weights are for robust='mean'. The worst case finds its own, as least_favourable.")
    if family is not None and not isinstance(family, Family):
        raise InputError(f"family must be a family of glm, such as cs.Binomial(), not {family!r}.")
    factors = (
        candidates.frame(candidates.sample)
        if isinstance(candidates, DesignRegion)
        else read_frame(candidates, "candidates").copy()
    )
    if factors.empty:
        raise InputError("candidates has no rows.")
    region = candidates if isinstance(candidates, DesignRegion) else None
    aim_of = copy.deepcopy(partial(Aim.read, criterion=criterion, target=target, terms=terms, over=over))
    problem_at = partial(
        _problem, model, factors, region, family, aim_of, copy.deepcopy(prior_information), n_runs, robust
    )
    ranges = read_ranges(at)
    if ranges is None:
        scenarios = read_scenarios(at)
        return problem_at(scenarios, read_probabilities(weights, scenarios))
    if weights is not None:
        raise InputError("weights are for listed guesses. In a range, every guess counts alike.")
    if robust == "worst":
        return RangeDesignProblem(ranges, problem_at)
    if criterion != "D":  # whose logarithm has a finite mean even over a pole
        for name in ranges.names:
            _require_no_pole(problem_at(*uniform_prior(at, ranges, refined=name)), name)
    return problem_at(*uniform_prior(at, ranges))


def _require_no_pole(refined: DesignProblem, name: str) -> None:
    """A variance with a pole has no mean. A quadrature gives one all the same, nearly all from the nodes beside it."""
    model = refined._statement.model(1)
    candidates = model.candidates
    assert candidates.scenarios is not None
    shares = model.pooling.shares(
        model.losses(np.arange(len(candidates)), np.full(len(candidates), 1 / len(candidates)))
    )
    if pd.Series(shares).groupby(candidates.scenarios[name].to_numpy()).sum().nlargest(2).sum() > POLE_SHARE:
        raise NoEstimateError(
            f"The variance has no mean over the range of {name!r}, or one that a tiny part of the range decides, as "
            "near a guess at which the target is infinite or a parameter has no effect. Narrow the range, or use "
            "robust='worst'."
        )


def _problem(
    model: str | Callable[..., Any],
    factors: pd.DataFrame,
    region: DesignRegion | None,
    family: Family | None,
    aim_of: Callable[[Candidates], Aim],
    prior_information: Any,
    n_runs: int | None,
    robust: str,
    scenarios: pd.DataFrame,
    probabilities: Floats | None = None,
) -> DesignProblem:
    if region is not None and robust == "worst" and len(scenarios) > 1:
        raise InputError(
            "robust='worst' needs each scenario's proved optimum, so it takes candidates and not a region."
        )
    response = NonlinearModel.read(model, factors, scenarios, family)
    read = Candidates(
        response.points(factors, "candidates"),
        tuple(scenarios.columns),
        factors,
        labelled=True,
        model=response,
        scenarios=scenarios,
        probabilities=read_probabilities(None, scenarios) if probabilities is None else probabilities,
        collinear=response.collinear,
        has_known_variance=family is not None and not family.has_dispersion,
        has_sandwich_errors=family is not None and not isinstance(family, Binomial),
        region=region,
    )
    return DesignProblem(read, aim_of(read), prior_information, n_runs, robust)
