"""The default routes: when each applies, and the order in which they are tried until one is certified.

Each starts from the best point so far, and so states the problem on the scale of the answer.
"""

from collections.abc import Callable
from functools import partial

from cvxstat.core.clock import OutOfTime
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.linalg.arrays import LARGE
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.active_set import by_active_set
from cvxstat.linear.routes.groups import by_group_newton
from cvxstat.linear.routes.hinged.simplex import can_pivot
from cvxstat.linear.routes.hinged.working_set import capacity
from cvxstat.linear.routes.multipliers import by_multipliers, coupling_rows
from cvxstat.linear.routes.newton import MOST_STEPS
from cvxstat.linear.routes.range_space import by_range_space, has_few_normals
from cvxstat.linear.routes.subproblems import by_conic_newton, by_simplex, by_working_set
from cvxstat.linear.terms.conic import ConicTerm
from cvxstat.linear.terms.groups import GroupTerm
from cvxstat.linear.terms.hinges import HingeTerm
from cvxstat.linear.terms.kinks import KinkTerm
from cvxstat.linear.terms.smooth import Smooth
from cvxstat.problems.run import Run


@record
class Route:
    """An algorithm, with the `name` that a fit shows as its method, and the `conditions` under which it applies."""

    name: str
    conditions: tuple[Callable[[Prepared], bool], ...]
    algorithm: Callable[[Prepared, Floats | None, Run, int], Candidate]

    def applies(self, prepared: Prepared) -> bool:
        return all(condition(prepared) for condition in self.conditions)

    def propose(self, prepared: Prepared, start: Floats | None, run: Run, most_steps: int = MOST_STEPS) -> Candidate:
        """Its answer, from `start` if a good point is known, in at most so many Newton steps."""
        try:
            return self.algorithm(prepared, start, run, most_steps)
        except OutOfTime:
            return Candidate(prepared.objective.start if start is None else start, is_finished=False)


def _smooth_loss(prepared: Prepared) -> bool:
    return prepared.objective.is_smooth


def _hinged_loss(prepared: Prepared) -> bool:
    return not prepared.objective.is_smooth and prepared.hinges is not None


def _conic_loss(prepared: Prepared) -> bool:
    return not prepared.objective.is_smooth and prepared.hinges is None


def _least_squares(prepared: Prepared) -> bool:
    return prepared.has_only(Smooth) and prepared.smooth.is_quadratic


def _by_products(prepared: Prepared) -> bool:
    return prepared.objective.reference_hessian.is_implicit


def _by_factors(prepared: Prepared) -> bool:
    return not _by_products(prepared)


def _only_smooth(prepared: Prepared) -> bool:
    return prepared.has_only(Smooth) and not prepared.smooth.is_quadratic


def _more_than_smooth(prepared: Prepared) -> bool:
    return not prepared.has_only(Smooth)


def _only_kinks(prepared: Prepared) -> bool:
    return prepared.has_only(Smooth, KinkTerm)


def _groups_may_vanish(prepared: Prepared) -> bool:
    groups = prepared.groups
    is_separable = prepared.has_only(Smooth, KinkTerm, GroupTerm)
    return is_separable and groups is not None and bool(prepared.may_vanish[groups.positions].all())


def _ridge_and_few_normals(prepared: Prepared) -> bool:
    if prepared.smooth.ridge is None or prepared.kinked_priors or prepared.hinges is not None:
        return False
    return prepared.form is not None and has_few_normals(prepared.form)


def _prior_and_few_coupling_rows(prepared: Prepared) -> bool:
    has_prior = prepared.smooth.ridge is not None or prepared.prior_kinks is not None
    return has_prior and prepared.has_only(Smooth, KinkTerm, ConicTerm) and coupling_rows(prepared) is not None


def _few_plain_hinges(prepared: Prepared) -> bool:
    hinges = prepared.hinges
    if hinges is None or not prepared.has_only(HingeTerm):
        return False
    is_small = len(hinges) <= capacity(prepared.size) and can_pivot(hinges, prepared.size)
    return is_small and prepared.objective.reference_hessian.root is None


def _not_separable(prepared: Prepared) -> bool:
    return not _only_kinks(prepared) and not _groups_may_vanish(prepared)


def _few_parameters(prepared: Prepared) -> bool:
    return prepared.size**2 <= LARGE


ROUTES = (
    Route("QR", (_least_squares, _by_factors), by_active_set),
    Route("conjugate gradients", (_least_squares, _by_products), by_active_set),
    Route("Newton", (_only_smooth,), by_active_set),
    Route("active set", (_smooth_loss, _more_than_smooth, _only_kinks), by_active_set),
    Route("conjugate gradients", (_only_kinks, _by_products), partial(by_active_set, to_rounding=True)),
    Route("range space", (_smooth_loss, _by_products, _ridge_and_few_normals), by_range_space),
    Route("multipliers", (_smooth_loss, _by_products, _prior_and_few_coupling_rows), by_multipliers),
    Route("group Newton", (_smooth_loss, _groups_may_vanish), by_group_newton),
    Route("constrained Newton", (_smooth_loss, _more_than_smooth), by_conic_newton),
    Route("constrained Newton", (_smooth_loss, _not_separable, _few_parameters), partial(by_conic_newton, whiten=True)),
    Route("simplex", (_few_plain_hinges,), by_simplex),
    Route("working set", (_hinged_loss,), partial(by_working_set, may_pivot=True)),
    Route("working set", (_hinged_loss,), by_working_set),
    Route("working set", (_hinged_loss, _few_parameters), partial(by_working_set, whiten=True)),
    Route("conic", (_conic_loss,), by_working_set),
    Route("conic", (_conic_loss, _few_parameters), partial(by_working_set, whiten=True)),
)


def main_route(prepared: Prepared) -> Route:
    """The first route that applies."""
    return next(route for route in ROUTES if route.applies(prepared))
