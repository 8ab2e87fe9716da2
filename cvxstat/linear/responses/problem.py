"""The problem that `regression` returns for a matrix of responses."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.linear.checking import Estimate
from cvxstat.linear.estimate import estimate
from cvxstat.linear.given_point import judged, read_variables
from cvxstat.linear.parameters import with_parameters_read
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.reporting.prices import prices_of
from cvxstat.linear.responses.model import Responses
from cvxstat.linear.responses.result import ResponsesFit
from cvxstat.linear.responses.separately import Answer, separately
from cvxstat.linear.responses.splitting import SplitForm
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.problems.problem import Problem
from cvxstat.problems.run import Run


class ResponsesProblem(Problem[ResponsesFit]):
    """Minimise the sum of each response's objective. Constraints receive ``b``, of shape (columns, responses)."""

    def __init__(self, responses: Responses, description: str) -> None:
        super().__init__(responses.first.layout.n_variables * len(responses))
        self._responses = responses
        self._description = description

    def _variables(self) -> tuple[cp.Variable, ...]:
        return self._responses.first.columns.variables(len(self._responses), self._responses.labels)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        return self._responses.joint().to_cvxpy(cp.hstack([cp.vec(variable, order="C") for variable in variables]))

    def _describe(self) -> str:
        return f"{self._description}, {len(self._responses.data)} rows, {len(self._responses)} responses"

    def _solve(self, run: Run) -> ResponsesFit:
        responses, constraints = self._responses, self._constraints
        split = None if run.solver or responses.join_responses else SplitForm.of(constraints.form, len(responses))
        if split is None:
            return self._fit(self._of_joint(self._jointly(run), run), run)
        return self._fit(separately(responses, constraints, split, run), run)

    def _certify(self, point: Any, run: Run) -> ResponsesFit:
        best = self._jointly(run)
        return self._fit(self._of_joint(judged(read_variables(point, best.prepared.model), best), run), run)

    def _jointly(self, run: Run) -> Estimate:
        model, _ = with_parameters_read(self._responses.joint())
        return estimate(Prepared.of(model, self._constraints), run)

    def _of_joint(self, found: Estimate, run: Run) -> Answer:
        is_optimal = np.full(len(self._responses), found.certificate.meets(run.tol))
        with np.errstate(all="ignore"):  # an answer that is not certified can be anything
            variables = reported_variables(found.prepared, found.theta)
            return Answer(variables, found.certificate, prices_of(found), is_optimal, found.method)

    def _fit(self, answer: Answer, run: Run) -> ResponsesFit:
        columns = self._responses.first.columns
        variables = answer.variables.reshape(-1, len(self._responses))
        return ResponsesFit(
            **run.conclude(answer.certificate, answer.method, answer.prices),
            coef=variables[: len(columns.names)],
            intercept=variables[len(columns.names) :].sum(axis=0),
            is_optimal=answer.is_optimal,
            _columns=columns,
            _labels=self._responses.labels,
        )
