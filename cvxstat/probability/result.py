"""A fitted distribution, and calibrated weights."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.calibrated import CalibratedWeights
from cvxstat.linalg.arrays import Explicit
from cvxstat.probability.centring import large_offsets
from cvxstat.probability.factories.reading import by_label
from cvxstat.probability.model import MassModel
from cvxstat.probability.objectives import Distance, Expectation
from cvxstat.problems.run import Conclusion
from cvxstat.problems.solution import Solution

VISIBLE_MASS = 1e-9  # a summary leaves out the outcomes with less, where an optimum has few


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class DistributionFit(Solution):
    """A probability vector with its certificate, whose other fields `Solution` describes.

    Attributes
    ----------
    probabilities : numpy.ndarray
        One for each outcome.
    outcomes : pandas.Index
        Their labels, or their positions.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.max_entropy(["heads", "tails"]).solve()
    >>> fit.probabilities, round(fit.entropy, 4)
    (array([0.5, 0.5]), 0.6931)
    """

    probabilities: Floats
    outcomes: pd.Index

    @classmethod
    def of(cls, outcomes: pd.Index, x: Floats, conclusion: Conclusion, **more: Any) -> Self:
        return cls(**conclusion, probabilities=x, outcomes=outcomes, **more)

    @property
    def entropy(self) -> float:
        """``-Σ p log p``, in nats."""
        return float(special.entr(self.probabilities).sum())

    def to_frame(self) -> pd.DataFrame:
        """A row for each outcome."""
        return pd.DataFrame({"probability": self.probabilities}, self.outcomes)

    def _facts(self) -> dict[str, object]:
        return {"entropy": self.entropy}

    def _support(self) -> pd.DataFrame:
        return self.to_frame()[np.abs(self.probabilities) > VISIBLE_MASS]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ExpectationBound(DistributionFit):
    """A bound on an expectation, with a distribution that attains it.

    Attributes
    ----------
    bound : float
        The certificate's own: no distribution that meets the constraints goes beyond it, whatever the status.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.expectation_bound([0, 0, 1]).subject_to(mean=lambda p: [0, 1, 4] @ p == 1).solve()
    >>> round(fit.bound, 9), fit.probabilities.round(9)
    (0.25, array([0.75, 0.  , 0.25]))
    """

    _expectation: Expectation

    @property
    def bound(self) -> float:
        costs = self._expectation.sign * self._expectation.values
        return float(self._expectation.sign * max(self.dual_value, costs.min())) + 0.0

    def to_frame(self) -> pd.DataFrame:
        """A row for each outcome, with its value."""
        return super().to_frame().assign(value=self._expectation.values)

    def _facts(self) -> dict[str, object]:
        return {"lower bound" if self._expectation.sign > 0 else "upper bound": self.bound}

    def _table(self) -> pd.DataFrame:
        return self._support()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MixtureFit(DistributionFit):
    """The likeliest mixing weights, as `probabilities`. Its `outcomes` are the components.

    Examples
    --------
    >>> import cvxstat as cs
    >>> fit = cs.mixture([[0.75, 0.25], [0.25, 0.75]], weights=[5, 3]).solve()
    >>> fit.probabilities.round(6), fit.posterior.round(6)
    (array([0.75, 0.25]), array([[0.9, 0.1], [0.5, 0.5]]))
    """

    _likelihoods: Explicit

    @property
    def loglik(self) -> float:
        """``Σ weights log(L @ p)``."""
        return -self.primal_value

    @property
    def posterior(self) -> Explicit:
        """Rows by components: the chance that each row came from each component. It is sparse if L is."""
        return sparse.diags_array(self._reciprocals()) @ self._likelihoods @ sparse.diags_array(self.probabilities)

    def posterior_mean(self, values: Any = None) -> Floats:
        """Each row's posterior mean of `values`, which has one for each component: by default, their labels.

        Examples
        --------
        >>> import cvxstat as cs
        >>> cs.mixture([[0.75, 0.25], [0.25, 0.75]], weights=[5, 3]).solve().posterior_mean([0, 10]).round(6)
        array([1., 5.])
        """
        if values is None and not pd.api.types.is_numeric_dtype(self.outcomes):
            raise InputError("The components' labels are not numbers, so posterior_mean needs a value for each.")
        values = by_label(self.outcomes.to_numpy() if values is None else values, "values", self.outcomes)
        return self._likelihoods @ (self.probabilities * values) * self._reciprocals()

    def _reciprocals(self) -> Floats:
        """One over each row's likelihood. A row of weight 0 may have none, and then has no posterior."""
        fitted = self._likelihoods @ self.probabilities
        return np.divide(1, fitted, out=np.full(len(fitted), np.nan), where=fitted > 0)

    def _facts(self) -> dict[str, object]:
        return {"log-likelihood": self.loglik, "components used": f"{len(self._support())} of {len(self.outcomes)}"}

    def _table(self) -> pd.DataFrame:
        return self._support()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Calibration(Solution, CalibratedWeights):
    """Survey weights that reproduce known totals. Pass it to a regression as `weights`, whose errors then count that.

    Attributes
    ----------
    weights, design_weights : numpy.ndarray
        One for each row of the sample, after the calibration and before it.
    totals : pandas.Series
        The targets, by column and level.

    Examples
    --------
    >>> import cvxstat as cs
    >>> found = cs.calibrate({"sex": ["f", "m", "m"]}, {"sex": {"f": 30, "m": 30}}, weights=20).solve()
    >>> found.weights.round(6), round(found.effective_size, 4)
    (array([30., 15., 15.]), 2.6667)
    """

    totals: pd.Series

    @classmethod
    def of(cls, model: MassModel, index: pd.Index | None, x: Floats, conclusion: Conclusion) -> Self:
        assert isinstance(model.objective, Distance)
        return cls(
            **conclusion,
            weights=x,
            design_weights=model.objective.reference,
            margins=sparse.csr_array(model.margins.T),
            index=index,
            offsets=large_offsets(model.form) if model.grand_total_rows.any() else None,
            totals=pd.Series(model.totals, model.total_labels, name="total"),
        )

    @property
    def ratios(self) -> Floats:
        """Each new weight over the old one, and NaN where that is 0."""
        given = self.design_weights
        return np.divide(self.weights, given, out=np.full(len(given), np.nan), where=given > 0)

    @property
    def effective_size(self) -> float:
        """Kish's ``(Σ w)² / Σ w²``: the number of equally weighted rows that would give a mean as precise."""
        return float(self.weights.sum() ** 2 / (self.weights @ self.weights or 1))

    def to_frame(self) -> pd.DataFrame:
        """A row for each row of the sample."""
        columns = {"weight": self.weights, "design_weight": self.design_weights, "ratio": self.ratios}
        return pd.DataFrame(columns, self.index)

    def _facts(self) -> dict[str, object]:
        return {
            "ratios": f"{np.nanmin(self.ratios):.4g} to {np.nanmax(self.ratios):.4g}",
            "negative weights": np.count_nonzero(self.weights < 0) or None,
            "effective size": f"{self.effective_size:.6g} of {len(self.weights)} rows",
        }

    def _table(self) -> pd.DataFrame:
        sums = {"before": self.design_weights @ self.margins, "after": self.weights @ self.margins}
        return self.totals.to_frame().assign(**sums)
