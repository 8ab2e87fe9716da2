"""Picking positions: a few promising and varied candidates out of many, or whole ranges."""

import numpy as np

from cvxstat.core.types import Floats, Indices
from cvxstat.design.information.spectrum import TINY_SIZE

DUPLICATE_GAIN = 1e-6  # relative to the best: what is left of a candidate that duplicates the picks


def pool_size(m: int) -> int:
    """How many of m candidates to keep at hand. A larger pool saves passes over them all, and slows each round."""
    return min(max(m // 100, 3000), 10_000)


def largest(scores: Floats | Indices, count: int) -> Indices:
    """The positions of the `count` largest scores, in no order."""
    return np.arange(len(scores)) if count >= len(scores) else np.argpartition(-scores, count)[:count]


def shortlist(scores: Floats, count: int, level: float = 1.0) -> Indices:
    """About `count` of the best candidates above `level`, and as many that are the best of their neighbours.

    On a fine grid the best all crowd around one peak, and the neighbourhoods find the others.
    """
    if len(scores) <= 2 * count:
        return np.flatnonzero(scores > -np.inf)
    width = len(scores) // count
    whole = len(scores) - len(scores) % width
    local = scores[:whole].reshape(-1, width).argmax(axis=1) + np.arange(0, whole, width)
    above = np.flatnonzero(scores >= max(level, np.quantile(scores[local], 0.25, method="lower")))
    is_listed = np.zeros(len(scores), bool)
    is_listed[np.r_[local, whole : len(scores), above[largest(scores[above], count)]]] = True
    listed = np.flatnonzero(is_listed)
    return listed[scores[listed] > -np.inf]


def varied(rows: Floats, gains: Floats, count: int) -> Indices:
    """Up to `count` positions of positive gain. Each pick lowers the gains of the candidates that point its way."""
    hopeful = np.flatnonzero(gains > 0)
    if not len(hopeful):
        return hopeful
    gains = gains[hopeful]
    directions = np.moveaxis(rows[:, hopeful], 1, -1).reshape(-1, len(hopeful))
    directions = np.ascontiguousarray(directions)
    directions /= np.maximum(np.sqrt(np.einsum("ik,ik->k", directions, directions)), TINY_SIZE)
    picks: list[int] = []
    least = DUPLICATE_GAIN * gains.max()
    while len(picks) < count and gains[pick := int(gains.argmax())] > least:
        picks.append(pick)
        gains *= 1 - (directions[:, pick] @ directions) ** 2
        gains[pick] = 0
    return hopeful[picks]


def ranges(starts: Indices, stops: Indices) -> tuple[Indices, Indices]:
    """The members of all ``range(starts[i], stops[i])`` in a row, after the i of each."""
    lengths = np.maximum(stops - starts, 0)
    parents = np.repeat(np.arange(len(lengths)), lengths)
    return parents, np.arange(len(parents)) + (starts + lengths - np.cumsum(lengths))[parents]
