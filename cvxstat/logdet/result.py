"""An estimated covariance."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice, number
from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.data.tables import read_like
from cvxstat.logdet.factories.sample import Names, rows_with_values
from cvxstat.logdet.incomplete import IncompleteRows
from cvxstat.logdet.matrices import diagonal_unit, scaled
from cvxstat.problems.solution import Solution

SHOWN_EDGES = 10
DEFAULT_GAMMA = 0.5  # of the extended BIC, as in Foygel and Drton (2010)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CovarianceFit(Solution):
    """An estimated covariance and its inverse, with the certificate of a `Solution`.

    Attributes
    ----------
    covariance : ndarray
        R, the inverse of the precision.
    precision : ndarray
        S, with exact zeros. With `latent` it is ``sparse - low_rank``.
    mean : ndarray or None
        The given or the estimated mean. It is None for a ``sample_cov`` that came without one.
    n_obs : int or None
        The number of rows.
    loglik : float or None
        The Gaussian log-likelihood of what those rows hold, with all constants and without the penalty.

    Examples
    --------
    >>> import cvxstat as cs
    >>> data = {"a": [1, 2, 3, 4, 5], "b": [1, 3, 2, 5, 4], "c": [2, 1, 3, 4, 5]}
    >>> fit = cs.covariance(data, zeros=[("b", "c")]).solve()
    >>> {pair: round(partial, 3) for pair, partial in fit.edges.items()}
    {('a', 'b'): 0.502, ('a', 'c'): 0.778}
    """

    covariance: Floats
    precision: Floats
    mean: Floats | None
    n_obs: int | None
    loglik: float | None
    _columns: Names
    _low_rank_root: Floats | None  # None without `latent`
    _n_dropped: int

    @property
    def names(self) -> tuple[str, ...]:
        """The variables' names: x0, x1, ... for an array."""
        return self._columns.names

    @property
    def low_rank(self) -> Floats:
        """L, which the hidden variables take off the precision. It is 0 without `latent`."""
        root = self._low_rank_root
        return np.zeros_like(self.precision) if root is None else root @ root.T

    @property
    def rank(self) -> int:
        """The rank of `low_rank`: the number of hidden variables that the fit uses."""
        return 0 if self._low_rank_root is None else self._low_rank_root.shape[1]

    @cached_property
    def sparse(self) -> Floats:
        """S, the precision given any hidden variables. Its zeros are exact, and its other pairs are the `edges`."""
        return self.precision + self.low_rank if self.rank else self.precision

    @property
    def partial_correlation(self) -> Floats:
        """Each pair's correlation given all the rest, hidden or not: ``-S_ij / √(S_ii S_jj)``, and 1 for i = j."""
        partial = 0.0 - scaled(self.sparse, 1 / diagonal_unit(self.sparse))
        np.fill_diagonal(partial, 1)
        return partial

    @cached_property
    def edges(self) -> dict[tuple[Hashable, Hashable], float]:
        """The partial correlation of each pair i < j that is not 0 in S: by name for a frame, else by index."""
        labels = self.names if self._columns.labelled else range(len(self.names))
        i, j = self._pairs()
        pairs = ((labels[first], labels[second]) for first, second in zip(i, j, strict=True))
        return dict(zip(pairs, self.partial_correlation[i, j].tolist(), strict=True))

    @property
    def n_edges(self) -> int:
        """The number of `edges`."""
        return int(np.count_nonzero(self.sparse) - len(self.names)) // 2

    def ebic(self, gamma: float = DEFAULT_GAMMA) -> float:
        """The extended BIC, ``-2 loglik + E log m + 4 γ E log n`` for E edges. Smaller is better, and γ = 0 is the BIC.

        Each of the ``n r - r (r - 1) / 2`` parameters of a `low_rank` of rank r adds log m.

        Examples
        --------
        >>> import cvxstat as cs
        >>> fit = cs.covariance(sample_cov=[[1.0, 0.0], [0.0, 1.0]], n_obs=10).solve()
        >>> fit.ebic() == -2 * fit.loglik
        True
        """
        if self.loglik is None or self.n_obs is None:
            raise InputError("The extended BIC needs n_obs. Pass it with sample_cov.")
        per_edge = np.log(self.n_obs) + 4 * number(gamma, "gamma", 0, closed=True) * np.log(len(self.names))
        n_loadings = self.rank * len(self.names) - self.rank * (self.rank - 1) / 2
        return float(-2 * self.loglik + self.n_edges * per_edge + n_loadings * np.log(self.n_obs))

    def score(self, X: Any, *, missing: str = "raise") -> float:
        """The mean Gaussian log-density of new rows, as in scikit-learn. A frame's columns match by name.

        The density is centred at `mean`, or at the new rows' own mean where that is None. With
        ``missing="model"``, a row with gaps has the density of its other values, and an empty one is left out.

        Examples
        --------
        >>> import cvxstat as cs
        >>> round(cs.covariance([[-1.0], [1.0]]).solve().score([[0.0]]), 4)  # -log √(2π)
        -0.9189
        """
        keeps_gaps = choice(missing, "missing", ("raise", "model")) == "model"
        table = read_like(X, "X", self.names, self._columns.labelled, keeps_gaps)
        rows = IncompleteRows(table.values[rows_with_values(table)])
        if not len(rows.values):
            raise InputError("X has no value at all.")
        mean = rows.as_if_independent(None)[1] if self.mean is None else self.mean
        return -float(rows.loss(rows.expected(self.precision, mean).misfit))

    def to_frame(self, what: str = "edges") -> pd.DataFrame:
        """The edges, strongest first; or the labelled matrix that `what` names.

        That is "covariance", "precision", "partial_correlation", "sparse" or "low_rank".

        Examples
        --------
        >>> import cvxstat as cs
        >>> cs.covariance({"a": [1, 2, 3, 4], "b": [1, 3, 2, 4]}).solve().to_frame().round(3)
          first second  partial_correlation  precision
        0     a      b                  0.8     -1.778
        """
        if (
            choice(what, "what", ("edges", "covariance", "precision", "partial_correlation", "sparse", "low_rank"))
            != "edges"
        ):
            return pd.DataFrame(getattr(self, what), pd.Index(self.names), pd.Index(self.names), copy=True)
        names = np.array(self.names, object)
        i, j = self._pairs()
        partial = self.partial_correlation[i, j]
        table = {
            "first": names[i],
            "second": names[j],
            "partial_correlation": partial,
            "precision": self.sparse[i, j],
        }
        return pd.DataFrame(table).iloc[np.argsort(-np.abs(partial), kind="stable")].reset_index(drop=True)

    def _pairs(self) -> tuple[Indices, ...]:
        return np.nonzero(np.triu(self.sparse, 1))

    def _facts(self) -> dict[str, object]:
        n = len(self.names)
        edges = f"{self.n_edges} of {n * (n - 1) // 2}"
        return {
            "variables": n,
            "rows": self.n_obs,
            "rows dropped": self._n_dropped or None,
            "edges": edges,
            "hidden variables": None if self._low_rank_root is None else self.rank,
            "log-likelihood": self.loglik,
        }

    def _table(self) -> pd.DataFrame:
        return self.to_frame().head(SHOWN_EDGES) if self.n_edges else self.to_frame("covariance")

    def _notes(self) -> tuple[str, ...]:
        if self.n_edges <= SHOWN_EDGES:
            return ()
        return (f"These are the {SHOWN_EDGES} strongest edges; to_frame() lists all.",)
