"""Which route applies to which objective."""

from collections.abc import Callable
from typing import NamedTuple

from cvxstat.probability.constrained import ConstrainedModel, MassProposal
from cvxstat.probability.objectives import Distance, Expectation, MassObjective, MixtureLikelihood
from cvxstat.probability.routes.column_generation import by_column_generation
from cvxstat.probability.routes.dual_newton import by_dual_newton
from cvxstat.probability.routes.mixture_newton import by_mixture_newton
from cvxstat.problems.run import Run


class MassRoute(NamedTuple):
    """An algorithm for one kind of objective. It proposes None where it has proved that the constraints conflict."""

    name: str
    applies_to: type[MassObjective]
    propose: Callable[[ConstrainedModel, Run], MassProposal | None]


ROUTES = (
    MassRoute("dual Newton", Distance, by_dual_newton),
    MassRoute("column generation", Expectation, by_column_generation),
    MassRoute("Newton", MixtureLikelihood, by_mixture_newton),
)


def route_for(objective: MassObjective) -> MassRoute:
    """The route that applies."""
    return next(route for route in ROUTES if isinstance(objective, route.applies_to))
