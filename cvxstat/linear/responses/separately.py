"""Solving and certifying each response alone, so that none can hide behind the others' objective."""

from dataclasses import replace

import numpy as np

from cvxstat.conic.constraints import Constraints, Prices
from cvxstat.core.errors import InfeasibleError, NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.arrays import column_squares, without_zeros
from cvxstat.linear.batches.routes import Pivoting
from cvxstat.linear.estimate import estimate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.responses.model import Responses
from cvxstat.linear.responses.splitting import OwnConstraints, SplitForm
from cvxstat.linear.routes.snapping import reported_variables
from cvxstat.problems.run import Certificate, Run


@record
class Answer:
    """The variables as constraints see them, with what is proved of them, and which responses are optimal."""

    variables: Floats
    certificate: Certificate
    prices: Prices
    is_optimal: Mask
    method: str


def separately(responses: Responses, constraints: Constraints, split: SplitForm, run: Run) -> Answer:
    """Each response's own optimum. One that is not proved puts the whole at an infinite distance."""
    found = _Gathering(responses, split, run)
    with np.errstate(all="ignore"):
        is_batched = found.in_batches()
        found.one_by_one()
        variables, auxiliary = np.split(found.point, [split.form.n])
        evaluation = constraints.evaluate(variables, auxiliary, _typical_sizes(responses)) if constraints else None
    value = float(found.values.sum())
    violations = {} if evaluation is None else evaluation.violations
    distance = float(found.distances.max()) if found.is_optimal.all() else np.inf
    # Each gap has met `tol` in its own unit, so their sum is not judged again.
    certificate = Certificate.of(value, float(found.bounds.sum()), np.inf, violations)
    prices = constraints.exact_prices(found.multipliers @ split.form.row_map, evaluation) if constraints else Prices()
    method = "batched pivoting" if is_batched else "each response alone"
    return Answer(variables, replace(certificate, distance=distance), prices, found.is_optimal, method)


def _typical_sizes(responses: Responses) -> Floats:
    """The size that each variable would have if its column alone explained its response."""
    layout = responses.first.layout
    inverse = 1 / without_zeros(np.sqrt(responses.data.predictor.indices[0].matrix.square_sums(1.0)))
    per_unit = np.append(inverse[layout.coefficients], abs(layout.intercepts) @ inverse)
    return np.outer(per_unit, without_zeros(np.sqrt(column_squares(responses.Y.T)))).ravel()


class _Gathering:
    """Gathers each response's answer, in the places that it has in the whole `split` form."""

    def __init__(self, responses: Responses, split: SplitForm, run: Run) -> None:
        self.responses = responses
        self.split = split
        self.run = run
        count = len(responses)
        self.point = np.zeros(split.form.n + split.form.n_auxiliary)
        self.multipliers = np.zeros(split.form.rows)
        self.values = np.full(count, np.inf)
        self.bounds = np.full(count, -np.inf)
        self.distances = np.full(count, np.inf)
        self.is_optimal = np.zeros(count, bool)

    def in_batches(self) -> bool:
        """Solve all the responses that the batched route can, and say whether it applies."""
        rows = self.split.shared_rows()
        shared = None if rows is None else self.responses.shared(self.split.own_form(0))
        if rows is None or shared is None or not Pivoting.applies(shared):
            return False
        route = Pivoting(shared)
        variables = self.point.reshape(-1, len(self.responses))
        for chosen in shared.blocks(len(self.responses), len(route.A) ** 2):
            if self.run.expired:
                break
            proofs = route.solve(self.responses.batch(shared, chosen, self.split.form.b[rows[chosen]]), self.run.tol)
            variables[:, chosen] = self.responses.variables(chosen, proofs.theta)
            self.multipliers[rows[chosen]] = proofs.multipliers
            self.values[chosen] = proofs.values
            self.bounds[chosen] = proofs.values - proofs.gaps
            self.distances[chosen] = proofs.distances
            self.is_optimal[chosen] = proofs.is_proved
            self.run.step()
        return True

    def one_by_one(self) -> None:
        """Solve the responses that are left, by the routes of a single regression."""
        for k in np.flatnonzero(~self.is_optimal).tolist():
            if self.run.expired:
                return
            form = self.split.own_form(k)
            try:
                found = estimate(Prepared.of(self.responses.alone(k), OwnConstraints(form.n, own=form)), self.run)
            except (InfeasibleError, NoEstimateError) as error:
                raise type(error)(f"For the response {self.responses.labels[k]!r}: {error}") from None
            candidate, certificate = found.candidate, found.certificate
            auxiliary = np.resize(candidate.auxiliary, form.n_auxiliary)
            self.point[self.split.columns(k)] = np.append(reported_variables(found.prepared, found.theta), auxiliary)
            self.multipliers[self.split.rows(k)] = np.resize(candidate.multipliers, form.rows)
            self.values[k] = certificate.primal_value
            self.bounds[k] = certificate.dual_value
            self.distances[k] = certificate.distance
            self.is_optimal[k] = certificate.meets(self.run.tol)
