"""The data's part of the objective: sums over rows, and nothing else."""

import math

from cvxstat.core.clock import Deadline
from cvxstat.likelihoods.joint.base import JointLikelihood
from cvxstat.linear.objectives.absorbing import Absorbing
from cvxstat.linear.objectives.base import Objective
from cvxstat.linear.objectives.in_memory import InMemory
from cvxstat.linear.objectives.joint import Joint
from cvxstat.linear.objectives.many_classes import ManyClasses, has_many_classes
from cvxstat.linear.objectives.on_partitions import OnPartitions
from cvxstat.problems.run import Run
from cvxstat.rows.observations import Observations, Rows
from cvxstat.rows.partitioned import Partitioned


def objective_of(rows: Rows, run: Run | None = None) -> Objective:
    """The kind of objective that suits where the rows lie, whether they are independent, and any absorbed effects.

    The first fit of absorbed effects gives up when the time of the `run` is out.
    """
    if not isinstance(rows, Observations):
        assert isinstance(rows, Partitioned)
        return OnPartitions(rows)
    if isinstance(rows.likelihood, JointLikelihood):
        return Joint(rows)
    if rows.effects is not None:
        with Deadline(math.inf if run is None else run.remaining):
            return Absorbing(rows)
    return ManyClasses(rows) if has_many_classes(rows) else InMemory(rows)
