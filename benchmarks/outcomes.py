"""What can become of a case, in the fuzzer, the sweep and the restatements."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Protocol

import numpy as np

import cvxstat as cs


class Outcome(StrEnum):
    """What became of a case."""

    OPTIMAL = "optimal"
    REFUSED = "rightly refused"
    UNCLAIMED = "not claimed"
    UNDECIDED = "undecided"
    INACCURATE = "inaccurate"
    FALSE_STATUS = "false status"
    FALSE_BOUND = "false bound"
    FALSE_ERROR = "false error"
    DISAGREEMENT = "disagreement"
    STALL = "stall"
    CRASH = "crash"


RIGHT = (Outcome.OPTIMAL, Outcome.REFUSED, Outcome.UNCLAIMED)
FAULTS = tuple(outcome for outcome in Outcome if outcome not in (*RIGHT, Outcome.UNDECIDED, Outcome.INACCURATE))

Verdict = tuple[Outcome, str]  # with the evidence for it


class Check(Protocol):
    """A case that can be run and judged."""

    @property
    def description(self) -> str:
        """What was drawn, for whoever reads a failure."""

    def judge(self) -> Verdict:
        """Run the case. An exception is a crash."""


@contextmanager
def strictly() -> Iterator[None]:
    """Where cvxstat runs: a warning from NumPy or another library is an error, since a user would see it."""
    with warnings.catch_warnings(action="error"), np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("ignore", cs.AccuracyWarning)
        yield
