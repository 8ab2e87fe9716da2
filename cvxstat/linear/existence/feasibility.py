"""Whether the constraints can hold, alone and with the supports of the noise and the priors."""

from functools import partial

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.types import Array
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.routes.coordinates import Coordinates
from cvxstat.linear.routes.working_set import Held, HeldHinges
from cvxstat.problems.run import Run
from cvxstat.rows.hinges import Hinges


def require_feasible(prepared: Prepared, held: Array | None, run: Run) -> None:
    """Raise InfeasibleError if there is a proof that no point is feasible. Only the `held` hinges are suspected."""
    coordinates = Coordinates.about(prepared, prepared.objective.start)
    limits = _supports(prepared, coordinates, held)
    # The fewer are tried together, the more the message says.
    trials = [[], *([name] for name in limits), *[list(limits)] * (len(limits) > 1)]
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


def _supports(prepared: Prepared, coordinates: Coordinates, held: Array | None) -> dict[str, list[ConicForm]]:
    """The sets to which the priors and the likelihood confine x, by their descriptions."""
    limits = {}
    if priors := prepared.kinked_priors + prepared.conic_priors:
        limits["the support of the prior"] = [coordinates.form(prior.form()) for prior in priors]
    if prepared.objective.conic_form is not None:
        limits["the domain of the noise's penalty"] = [coordinates.form(prepared.objective.conic_form)]
    if prepared.hinges is not None and prepared.hinges.restricts:
        limits[prepared.model.likelihood.existence.restriction] = [_restrictions(prepared.hinges, coordinates, held)]
    return limits


def _restrictions(hinges: Hinges, coordinates: Coordinates, held: Array | None) -> ConicForm:
    chosen = np.arange(len(hinges)) if held is None else held
    chosen = chosen[np.isinf(hinges.up - hinges.down)[chosen]]
    return HeldHinges(hinges, Held(chosen, np.zeros(len(hinges))), coordinates, hinges.z(coordinates.origin)).form()
