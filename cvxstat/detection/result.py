"""A solved detector."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import generator
from cvxstat.core.errors import InputError, listed
from cvxstat.core.summary import first_few
from cvxstat.core.types import Floats, Seed
from cvxstat.data.tables import as_frame
from cvxstat.problems.solution import Solution


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Detector(Solution):
    """A decision rule with its certificate, whose other fields `Solution` describes.

    Attributes
    ----------
    rule : numpy.ndarray
        T, decisions by outcomes: ``T[i, k]`` is the probability of deciding i on outcome k.
    likelihoods : numpy.ndarray
        P, outcomes by hypotheses, or the stack of such matrices.
    error_rates : numpy.ndarray
        Under each hypothesis, the probability of deciding for another, at its worst over the models and
        contamination. For two hypotheses, ``(P_fp, P_fn)``.
        Abstaining is no error. NaN if no decision is a hypothesis.
    least_favorable_weights : numpy.ndarray or None
        For a minimax detector, or a stack of models, the dual: a distribution, models by hypotheses.
    hypotheses, outcomes : pandas.Index
        The labels of the columns and rows of P, or their positions.
    decisions : pandas.Index
        The labels of the rows of T: the hypotheses, unless `costs` gave others.

    Examples
    --------
    >>> import cvxstat as cs
    >>> detector = cs.neyman_pearson([[0.75, 0.25], [0.25, 0.75]], alpha=0.125).solve()
    >>> detector.rule, detector.error_rates, detector.is_deterministic
    (array([[1. , 0.5], [0. , 0.5]]), array([0.125, 0.625]), False)
    """

    rule: Floats
    likelihoods: Floats
    error_rates: Floats
    least_favorable_weights: Floats | None
    decisions: pd.Index
    hypotheses: pd.Index
    outcomes: pd.Index

    @property
    def detection_matrix(self) -> Floats:
        """``D = T P``: ``D[i, j]`` is the probability of deciding i when j is true. A stack has one for each model."""
        return self.rule @ self.likelihoods

    @property
    def least_favorable_prior(self) -> Floats | None:
        """Those weights, summed over the models. For a minimax detector, the prior under which no rule errs less."""
        return None if self.least_favorable_weights is None else self.least_favorable_weights.sum(axis=0)

    @property
    def is_deterministic(self) -> bool:
        """Whether every outcome leads to one decision."""
        return bool(np.count_nonzero(self.rule) == self.rule.shape[1])

    def decide(self, outcomes: Any, *, rng: Seed = None) -> Any:
        """Draw a decision for each outcome.

        Parameters
        ----------
        outcomes : scalar or array_like
            Row labels of P, which for an array are positions. Where the labels are intervals, measurements. Where
            they are a MultiIndex, tuples or a frame with a column for each level.
        rng : int or numpy.random.Generator, optional
            Decides the outcomes on which the rule randomises.

        Returns
        -------
        scalar or numpy.ndarray
            Labels from `decisions`, in the shape of `outcomes`.

        Examples
        --------
        >>> import cvxstat as cs
        >>> cs.bayes_detector([[0.75, 0.25], [0.25, 0.75]]).solve().decide([1, 0, 1])
        array([1, 0, 1])
        """
        try:
            shape, seen = self._flattened(outcomes)
            rows = self.outcomes.get_indexer(seen)
        except (AssertionError, KeyError, TypeError, ValueError, pd.errors.InvalidIndexError) as error:
            raise InputError(f"outcomes cannot be matched to the rows of P: {error}") from error
        if np.any(rows < 0):
            unknown = listed([seen[np.argmax(rows < 0)]])
            raise InputError(f"outcomes holds {unknown}, which is no row of P. Those are {listed(self.outcomes, 6)}.")
        cumulative = np.cumsum(self.rule[:, rows], axis=0)
        decisions = (cumulative <= generator(rng).random(len(rows)) * cumulative[-1]).sum(axis=0)
        return self.decisions.to_numpy()[decisions].reshape(shape)[()]

    def _flattened(self, outcomes: Any) -> tuple[tuple[int, ...], Any]:
        """The shape of the decisions, and the outcomes as a flat sequence of labels."""
        if not isinstance(self.outcomes, pd.MultiIndex):
            cells = np.asarray(outcomes, object if self.outcomes.dtype == object else None)
            return cells.shape, cells.ravel()
        if isinstance(outcomes, tuple):
            return (), [outcomes]
        frame = as_frame(outcomes, "outcomes")
        if frame is not None and frame.shape[1] > 1:
            names = list(self.outcomes.names)
            outcomes = pd.MultiIndex.from_frame(frame[names] if any(names) else frame)
        return (len(outcomes),), [tuple(outcome) for outcome in outcomes]

    def to_frame(self) -> pd.DataFrame:
        """The rule, laid out like P: a row for each outcome, with the probability of each decision."""
        return pd.DataFrame(self.rule.T, self.outcomes, self.decisions, copy=True)

    def detection_frame(self) -> pd.DataFrame:
        """The detection matrix with labels: decisions in rows, under each model of a stack, and truths in columns."""
        rows = self.decisions.to_flat_index().rename("decision")
        matrix = self.detection_matrix
        columns = self.hypotheses.to_flat_index().rename("truth")
        if matrix.ndim == 3:
            rows = pd.MultiIndex.from_product([pd.RangeIndex(len(matrix), name="model"), rows])
        return pd.DataFrame(matrix.reshape(len(rows), -1), rows, columns)

    def _table(self) -> pd.DataFrame:
        return self.detection_frame()

    def _facts(self) -> dict[str, object]:
        prior = self.least_favorable_prior
        mixed = np.count_nonzero(np.count_nonzero(self.rule, axis=0) > 1)
        return {
            "rule": f"randomises on {mixed} of {len(self.outcomes)} outcomes" if mixed else "deterministic",
            "error rates": None if np.isnan(self.error_rates).all() else _numbers(self.error_rates),
            "least favourable prior": None if prior is None else _numbers(prior),
        }


def _numbers(values: Floats) -> str:
    return first_few(values, 8, "{:.6g}".format)
