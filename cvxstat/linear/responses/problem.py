"""The problem that `regression` returns for a matrix of responses."""

from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.conic.constraints import Prices
from cvxstat.conic.form import ConicForm
from cvxstat.linear.batches.routes import across_responses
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
from cvxstat.problems.run import Certificate, Run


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
        answer = None
        if not run.solver and responses.are_joined:
            answer = self._under_group_lasso(run)
        elif not run.solver and (split := SplitForm.of(constraints.form, len(responses))):
            answer = separately(responses, constraints, split, run)
        return self._fit(answer or self._of_joint(self._jointly(run), run), run)

    def _under_group_lasso(self, run: Run) -> Answer | None:
        """The answer as one batch, if that applies and proves it, or if the time is out."""
        responses, everyone = self._responses, slice(None)
        form = ConicForm.everywhere(responses.first.layout.n_variables)
        with np.errstate(all="ignore"):
            if self._constraints or (shared := responses.shared(form)) is None:
                return None
            proofs = across_responses(responses.batch(shared, everyone, form.b), run)
        if not proofs.is_proved.all() and not run.expired:
            return None
        value, gap = proofs.values.item(), proofs.gaps.item()
        distance = proofs.distances.item() if proofs.is_proved.all() else np.inf
        certificate = Certificate(value, value - gap, 0.0, np.inf, distance=distance)  # the gap has met `tol` already
        prices = Prices({name: [] for name in self._constraints})
        variables = responses.variables(everyone, proofs.theta)
        return Answer(variables, certificate, prices, proofs.is_proved, "group Newton")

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
