"""The factory of optimal designs for nonlinear models."""

from collections.abc import Callable
from typing import Any

from cvxstat.core.errors import InputError
from cvxstat.design.factories.aim import Aim
from cvxstat.design.factories.inputs import Candidates, read_frame
from cvxstat.design.nonlinear.model import NonlinearModel
from cvxstat.design.nonlinear.scenarios import read_probabilities, read_scenarios
from cvxstat.design.problem import DesignProblem
from cvxstat.likelihoods.family import Family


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
    candidates : frame
        The factors of each candidate, as `candidates` makes them.
    at : dict or frame
        A guess at each parameter. Lists of guesses are crossed, the last one varying fastest. A frame has a row for
        each scenario.
    family : Family, optional
        The response's law and link, such as ``Binomial()``. By default the noise has one variance everywhere.
    robust : {"mean", "worst"}
    weights : array, optional
        For ``robust="mean"``, a positive weight for each scenario.
    criterion, target, terms, over, prior_information, n_runs
        As in `optimal_design`. Criterion I is the mean variance of the fitted mean, not of η.

    Raises
    ------
    InputError
        If the model, or a derivative, is undefined at a candidate.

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
    factors = read_frame(candidates, "candidates").copy()
    if factors.empty:
        raise InputError("candidates has no rows.")
    scenarios = read_scenarios(at)
    probabilities = read_probabilities(weights, scenarios)
    response = NonlinearModel.read(model, factors, scenarios, family)
    read = Candidates(
        response.points(factors, "candidates"),
        tuple(scenarios.columns),
        factors,
        labelled=True,
        model=response,
        scenarios=scenarios,
        probabilities=probabilities,
        collinear=response.collinear,
        has_known_variance=family is not None and not family.has_dispersion,
    )
    return DesignProblem(read, Aim.read(read, criterion, target, terms, over), prior_information, n_runs, robust)
