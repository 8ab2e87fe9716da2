"""An unknown scale that moves the estimate, as Huber's does. Each is fitted to the other until they agree."""

from abc import ABC, abstractmethod

from cvxstat.likelihoods.base import Likelihood
from cvxstat.rows.observations import Fitted


class ScaleSearch(ABC):
    """The part of a likelihood that says which scale suits a fit, and which loss goes with a scale."""

    @abstractmethod
    def pilot(self) -> Likelihood | None:
        """The likelihood whose fit gives the first scale; None if there is no such scale to find."""

    @abstractmethod
    def fitted_scale(self, fitted: Fitted) -> float:
        """The scale that suits this fit. It may be 0."""

    @abstractmethod
    def at_scale(self, scale: float) -> Likelihood:
        """The likelihood with its scale known. At 0, it is the limiting model."""
