"""Responses that span twelve decades, judged by the estimate."""

import numpy as np

from benchmarks.fuzz import extremes
from benchmarks.sweep.judge import Fitting


def make(rng: np.random.Generator) -> Fitting:
    """A case."""
    return Fitting(extremes.spanning_decades(rng))
