"""The problem without its inequalities and its shrinkage, on which intervals are built."""

from dataclasses import replace

from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.types import Floats
from cvxstat.inference.intervals.region import as_constraints
from cvxstat.linear.estimate import estimate
from cvxstat.linear.model import Model
from cvxstat.linear.prepared import Prepared
from cvxstat.priors.base import Prior
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Rows


def relaxed(model: Model, equalities: ConicForm, priors: tuple[Prior, ...]) -> Prepared:
    """The model's data under these equalities and priors alone."""
    return Prepared.of(replace(model, priors=priors), as_constraints(equalities))


def relaxed_fit(model: Model, equalities: ConicForm, priors: tuple[Prior, ...]) -> tuple[Rows, Floats]:
    """Its observations and its certified θ."""
    run = Run(progress=False)
    found = estimate(relaxed(model, equalities, priors), run)
    if not found.certificate.meets(run.tol):
        raise NoEstimateError("The fit without the inequalities and the prior could not be certified.")
    return found.prepared.objective.settled(found.theta), found.theta
