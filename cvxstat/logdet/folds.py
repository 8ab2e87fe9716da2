"""A sample covariance, split into folds for cross-validation."""

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices
from cvxstat.logdet.factories.sample import SampleMoments, moments
from cvxstat.logdet.incomplete import IncompleteRows
from cvxstat.logdet.matrices import gaussian_loss, semidefinite_part, semidefinite_root
from cvxstat.problems.folds import Split, Splitter, read_splits


@record
class Folds:
    """Rows of deviations, and their `splits`. Row i stands for ``counts[i]`` observations."""

    sample: SampleMoments
    rows: Floats
    counts: Floats
    splits: list[Split]

    @classmethod
    def of(cls, sample: SampleMoments, cv: int | Splitter, rng: np.random.Generator) -> "Folds":
        """Folds of the sample's own rows, or of rows that are drawn to have its covariance."""
        m = sample.n_obs
        assert m is not None
        if sample.incomplete is not None:
            return _IncompleteFolds(sample, sample.incomplete.values, np.ones(m), read_splits(cv, m, rng))
        if sample.deviations is not None:
            return cls(sample, sample.deviations, np.ones(m), read_splits(cv, m, rng))
        if isinstance(cv, Splitter):
            raise InputError("A splitter as cv needs the rows X. With sample_cov, pass a number of folds.")
        rows, labels, sizes = _thinned(sample.Y, max(m - (sample.mean is None), 1), cv, rng)
        splits = [Split(np.flatnonzero(labels == fold)) for fold in range(len(sizes))]
        return cls(sample, rows, (sizes / np.bincount(labels))[labels], splits)

    @cached_property
    def sizes(self) -> Indices:
        """The observations that each fold holds out."""
        return np.array([round(self.counts[split.held_out].sum()) for split in self.splits])

    def _parts(self, fold: int) -> tuple[Floats, Floats]:
        split = self.splits[fold]
        return self.rows[split.training(len(self.rows))], self.rows[split.held_out]

    def _n_training(self, fold: int) -> int:
        return round(self.counts[self.splits[fold].training(len(self.rows))].sum())

    def split(self, fold: int) -> tuple[SampleMoments, Floats]:
        """The sample without a fold, and that fold's covariance about the mean of the others."""
        training, held_out = self._parts(fold)
        n_training = self._n_training(fold)
        if self.sample.is_mean_estimated and n_training:
            Y, mean = moments(training, None)
            held_out -= mean
        else:
            Y = training.T @ training / max(n_training, 1)
        if self.sample.is_indefinite:  # no rows have this part, which is noise that a fold's fit must face too
            Y += (self.sample.Y - semidefinite_part(self.sample.Y)) * self.noise_ratio(fold)
        # A column that varies only in the held-out rows has no edges, so any variance ranks the penalties alike.
        np.fill_diagonal(Y, np.where(Y.diagonal() > 0, Y.diagonal(), self.sample.Y.diagonal()))
        rest = SampleMoments(Y, self.sample.columns, n_training, None, is_indefinite=self.sample.is_indefinite)
        return rest, held_out.T @ held_out / self.sizes[fold]

    def loss(self, precision: Floats, mean: Floats | None, held_out: Floats) -> float:
        """The mean negative log-density of a fold, as `split` gives it, under a fit to the others."""
        return gaussian_loss(precision, held_out)

    def noise_ratio(self, fold: int) -> float:
        """The sampling error without a fold, over that of the whole sample. The best penalty grows in proportion."""
        return float(np.sqrt(self.counts.sum() / max(self._n_training(fold), 1)))


class _IncompleteFolds(Folds):
    """Folds of rows with gaps, which are not centred. A fold is scored on what it observed."""

    def split(self, fold: int) -> tuple[SampleMoments, Floats]:
        mean = None if self.sample.is_mean_estimated else self.sample.mean
        training, held_out = self._parts(fold)
        return SampleMoments.of_incomplete(training, self.sample.columns, mean), held_out

    def loss(self, precision: Floats, mean: Floats | None, held_out: Floats) -> float:
        assert mean is not None
        rows = IncompleteRows(held_out)
        return rows.loss(rows.expected(precision, mean).misfit)


def _thinned(Y: Floats, degrees_of_freedom: int, cv: int, rng: np.random.Generator) -> tuple[Floats, Indices, Indices]:
    """Rows whose covariance is Y, their folds, and the folds' sizes.

    Given their covariance, Gaussian rows are a uniformly random rotation of any rows that have it. So these folds have
    the same distribution as those of the real rows, which are not at hand. See Dharamshi, Neufeld, Gao, Witten and
    Bien (2025), "Thinning a Wishart random matrix".
    """
    root = semidefinite_root(semidefinite_part(Y))[0]
    rank = root.shape[1]
    n_folds = min(cv, degrees_of_freedom)
    sizes = (degrees_of_freedom + np.arange(n_folds)) // n_folds
    blocks = [_wishart_root(int(size), rank, rng) for size in sizes]
    left, _, right = np.linalg.svd(np.vstack(blocks), full_matrices=False)
    rows = np.sqrt(max(degrees_of_freedom, rank)) * left @ right @ root.T
    return rows, np.repeat(np.arange(n_folds), [len(block) for block in blocks]), sizes


def _wishart_root(n_rows: int, n: int, rng: np.random.Generator) -> Floats:
    """At most n rows, whose Gram matrix is distributed as that of `n_rows` standard normal ones (Bartlett, 1933)."""
    root = np.triu(rng.normal(size=(min(n_rows, n), n)), 1)
    np.fill_diagonal(root, np.sqrt(rng.chisquare(n_rows - np.arange(len(root)))))
    return root
