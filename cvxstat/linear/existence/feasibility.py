"""Whether the constraints can hold, alone and with the supports of the noise and the priors."""

from functools import partial

import numpy as np
from scipy import sparse

from cvxstat.conic.form import ConicForm
from cvxstat.core.clock import none_if_out_of_time
from cvxstat.core.types import Floats, Indices
from cvxstat.linear.existence.margins import ChosenMargins, least_of_both
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.hinged.working_set import Held, HeldHinges
from cvxstat.problems.run import Run
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations

DOMAIN_MARGIN = 1e-7  # of the way from the edge of the loss's domain to the start
MOST_EDGES = 20_000  # of that domain; a proof from some of them holds for all


@none_if_out_of_time
def require_feasible(prepared: Prepared, held: Indices | None, run: Run) -> None:
    """Raise InfeasibleError if there is a proof that no point is feasible. Only the `held` hinges are suspected."""
    coordinates = Coordinates.about(prepared, prepared.objective.start)
    limits = _supports(prepared, coordinates, held)
    # The fewer are tried together, the more the message says.
    trials = [[], *([name] for name in limits)]
    if len(limits) > 1:
        trials.append(list(limits))
    for chosen in trials if prepared.constraints else trials[1:]:
        forms = [form for name in chosen for form in limits[name]]
        within = partial(_within, prepared, coordinates, forms)
        prepared.constraints.require_feasible(within, " and ".join(chosen), time_limit=run.remaining)


def _within(prepared: Prepared, coordinates: Coordinates, limits: list[ConicForm], form: ConicForm) -> ConicForm:
    layout = prepared.model.layout
    restated = layout.restated(form)
    if layout.is_perspective:  # a cone holds 0, which is no fit, so 1/σ is fixed
        last = np.eye(1, layout.size, layout.size - 1)
        restated = ConicForm.stack(restated, ConicForm.equalities(last, coordinates.origin[-1:]))
    return ConicForm.stack(coordinates.form(restated), *limits).times(0.0)


def _supports(prepared: Prepared, coordinates: Coordinates, held: Indices | None) -> dict[str, list[ConicForm]]:
    """The sets to which the priors and the likelihood confine x, by their descriptions."""
    limits = {}
    if priors := prepared.kinked_priors + prepared.conic_priors:
        limits["the support of the prior"] = [coordinates.form(prior.form()) for prior in priors]
    if prepared.objective.conic_form is not None:
        limits["the domain of the noise's penalty"] = [coordinates.form(prepared.objective.conic_form)]
    own = _domain(prepared, coordinates) if prepared.constraints or limits else []
    if prepared.hinges is not None and prepared.hinges.restricts:
        own.append(_restrictions(prepared.hinges, coordinates, held))
    if own:
        limits[prepared.model.likelihood.existence.restriction] = own
    return limits


def _domain(prepared: Prepared, coordinates: Coordinates) -> list[ConicForm]:
    """Where the loss is finite, as it is at the origin. That set is open, so its edge is moved in by a hair."""
    edges = prepared.model.observations.parts.total(partial(_edges, coordinates.origin), _nearest_edges)
    if edges is None:
        return []
    rows = sparse.diags_array(1 / edges.ranks) @ coordinates.rows(edges.rows)
    return [ConicForm.inequalities(-rows, np.full(len(edges), 1 - DOMAIN_MARGIN))]


def _edges(theta: Floats, data: Observations) -> ChosenMargins | None:
    domain = data.likelihood.existence.domain(data)
    return None if domain is None else ChosenMargins.least(domain, domain.z(theta), MOST_EDGES)


def _nearest_edges(first: ChosenMargins | None, second: ChosenMargins | None) -> ChosenMargins | None:
    return first or second if first is None or second is None else least_of_both(MOST_EDGES, first, second)


def _restrictions(hinges: Hinges, coordinates: Coordinates, held: Indices | None) -> ConicForm:
    chosen = np.arange(len(hinges)) if held is None else held
    chosen = chosen[np.isinf(hinges.up - hinges.down)[chosen]]
    return HeldHinges(hinges, Held(chosen, np.zeros(len(hinges))), coordinates, hinges.z(coordinates.origin)).form()
