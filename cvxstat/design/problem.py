"""The optimal design problem."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.core.arguments import choice, count, require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.problem import Problem
from cvxstat.core.run import Run
from cvxstat.core.types import Array
from cvxstat.core.variables import NamedVariable
from cvxstat.design.certificate import certify, prices
from cvxstat.design.inputs import Candidates
from cvxstat.design.model import Model
from cvxstat.design.result import Design, design_fields
from cvxstat.design.whitening import root_of
from cvxstat.design.working_set import relax


def optimal_design(
    V: Any,
    candidates: Any = None,
    /,
    *,
    criterion: str = "D",
    target: Any = None,
    prior_information: Any = None,
    n_runs: int | None = None,
) -> "DesignProblem":
    """Choose the experiments from which a linear model is estimated best.

    Weights λ ≥ 0 that sum to 1 give the information ``M = M₀ + Σ λ_k v_k v_kᵀ``. The dual is over ellipsoids W ⪰ 0
    with ``tr(W M) <= 1`` for all allowed weights: without constraints or a prior, those that hold every candidate.

    =========  ==============  ====================
    criterion  minimises       the dual maximises
    =========  ==============  ====================
    D          log det M⁻¹     log det W + n log n
    A          tr M⁻¹          (tr W^½)²
    E          λmax(M⁻¹)       tr W
    c          cᵀ M⁻ c         cᵀ W c
    I          tr Kᵀ M⁻¹ K     (tr (Kᵀ W K)^½)²
    =========  ==============  ====================

    Here K Kᵀ is the mean of ``v vᵀ`` over the candidates, so I is the mean variance of a prediction.

    Parameters
    ----------
    V : array, frame or str
        The regressors, candidates × terms or candidates × responses × terms, or a formula without a response. A
        formula is code, so take none from a source that you do not trust.
    candidates : frame, optional
        With a formula, the factors of each candidate, as `candidates` makes them.
    criterion : {"D", "A", "E", "c", "I"}
    target : array, str or dict, optional
        For criterion c, the combination of coefficients: a vector, a term's name, or numbers by name.
    prior_information : array or float, optional
        The total information already in hand, in units of the noise variance: ``XᵀX`` for earlier runs. A number s
        stands for sI.
    n_runs : int, optional
        The number of runs planned. `solve` needs it with a prior, since ``M₀ = prior_information / n_runs``.

    Examples
    --------
    >>> import cvxstat as cs
    >>> doses = cs.candidates(dose=(0, 10, 11))
    >>> problem = cs.optimal_design("~ dose", doses)
    >>> design = problem.subject_to(budget=lambda w: doses["dose"].to_numpy() @ w <= 2).solve()
    >>> design.to_frame().round(6)
        dose  weight
    0    0.0     0.8
    10  10.0     0.2
    >>> round(design.duals["budget"], 6)
    0.375
    """
    choice(criterion, "criterion", ("D", "A", "E", "c", "I"))
    if (criterion == "c") != (target is not None):
        raise InputError("criterion='c' needs a target, and no other criterion takes one.")
    if prior_information is not None and n_runs is None:
        raise InputError("prior_information is a total, so it needs n_runs, the number of runs that will add to it.")
    read = Candidates.read(V, candidates)
    return DesignProblem(
        read,
        criterion,
        None if target is None else read.target(target),
        np.zeros((0, len(read.names))) if prior_information is None else read.prior_root(prior_information),
        1 if n_runs is None else count(n_runs, "n_runs"),
    )


class DesignProblem(Problem[Design]):
    """What `optimal_design` returns. Constraints receive the weights.

    Examples
    --------
    >>> import cvxstat as cs
    >>> cs.optimal_design("~ a * b", cs.candidates(a=(0, 1), b=(0, 1)))
    <DesignProblem: D-optimal design, 25 candidates, 4 terms>
    """

    def __init__(self, candidates: Candidates, criterion: str, target: Array | None, prior: Array, n_runs: int) -> None:
        super().__init__(len(candidates))
        self._candidates, self._criterion, self._target = candidates, criterion, target
        self._prior, self._n_runs = prior, n_runs

    @property
    def names(self) -> tuple[str, ...]:
        """The model's terms, in the order of `target` and `prior_information`."""
        return self._candidates.names

    def _describe(self) -> str:
        return f"{self._criterion}-optimal design, {len(self._candidates):,} candidates, {len(self.names)} terms"

    def _variables(self) -> tuple[cp.Variable, ...]:
        index = self._candidates.factors.index
        return (NamedVariable(len(index), "weights", [None if index.dtype.kind in "iu" else index]),)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        (weights,), V, n = variables, self._candidates.regressors, len(self.names)
        require_memory(50.0 * len(V) * n**2, "The cvxpy form", "Call solve(), which does not build it.")
        outer = np.einsum("kri,krj->ijk", V, V).reshape(n * n, -1)
        M = cp.reshape(outer @ weights, (n, n), order="C") + self._prior.T @ self._prior / self._n_runs
        on_simplex = [weights >= 0, cp.sum(weights) == 1]
        if self._criterion == "D":
            return -cp.log_det(M), on_simplex
        if self._criterion == "I":
            K = root_of(outer.mean(axis=1).reshape(n, n))
        else:
            K = np.eye(n) if self._target is None else self._target[:, None]
        # A Schur complement bounds Kᵀ M⁻ K, even where M is singular.
        covariance = cp.Variable((K.shape[1],) * 2, symmetric=True, name="covariance")
        size = cp.lambda_max if self._criterion == "E" else cp.trace
        return size(covariance), [cp.bmat([[M, K], [K.T, covariance]]) >> 0, *on_simplex]

    def _standardised(self, prior: Array, n_runs: int) -> Model:
        return Model.of(self._candidates, self._criterion, self._target, prior / np.sqrt(n_runs), self._constraints)

    def _solve(self, run: Run) -> Design:
        model = self._standardised(self._prior, self._n_runs)
        proposal, dual = relax(model, run)
        certificate = certify(model, proposal.chosen, proposal.weights, dual, proposal.held)
        return Design(
            **run.conclude(certificate, "conic" if run.solver else "working set", prices(model, dual)),
            **design_fields(model, proposal.chosen, proposal.weights, dual, self._n_runs),
        )
