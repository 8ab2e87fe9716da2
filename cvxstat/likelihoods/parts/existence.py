"""The ways in which a loss can fail to have a minimum."""

from typing import ClassVar

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.observations import Observations, Rows


class Existence:
    """The part of a likelihood from which `linear/existence/` proves that there is no estimate.

    As it stands, it describes a loss that is finite everywhere, and that rises in the end whichever way η moves.
    """

    restriction: ClassVar[str] = "the likelihood's own restrictions"  # what its hinges forbid, in an InfeasibleError

    @property
    def separation(self) -> str:
        """What separated columns do, to end the sentence "..., whose values ..."."""
        return "predict the outcome perfectly in some or all rows (separation)"

    def open_sides(self, y: Floats) -> Floats:
        """For each row, 1 or -1 if its loss falls for ever as the first index of η goes that way, and else 0."""
        return np.zeros(len(y))

    def recession(self, data: Observations) -> Hinges | None:
        """The restrictions on a direction of θ under which no row's loss rises, however far one goes.

        Each is ``z >= 0`` where the loss keeps falling as z grows, or ``z = 0``, on a predictor without its offset.
        None means that every row's loss rises in the end, whichever way its η moves.
        """
        return None

    def may_recede(self, data: Observations) -> bool:
        """Whether `recession` gives any restrictions."""
        return self.recession(data) is not None

    def domain(self, data: Observations) -> Hinges | None:
        """Restrictions ``z > 0`` that hold wherever the loss is finite; None if it is finite everywhere."""
        return None

    def loosened(self, data: Rows) -> Observations | None:
        """A model whose fit says how far the restrictions are from holding, if there is one."""
        return None

    def require_within(self, primal_value: float, dual_value: float, is_constrained: bool) -> None:
        """Raise InfeasibleError if an optimum of this value contradicts what the likelihood states."""

    def require_interior(self, data: Observations, theta: Floats) -> None:
        """Raise NoEstimateError if the optimum θ is a limit of models, and is no model itself."""
