"""Running seeded cases, of the fuzzer, the sweep or the restatements, and counting what became of them."""

import importlib
import pkgutil
import signal
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.fuzz import families
from benchmarks.outcomes import FAULTS, RIGHT, Check, Outcome
from benchmarks.restate import formulas, pairs
from benchmarks.sweep import judge
from benchmarks.sweep.families import FAMILIES as LIKELIHOODS

STALL = 10.0  # CPU seconds. The cases are small, and most take a hundredth of this
SLOW = 3.0  # CPU seconds, from which a case is listed
FRAMES_SHOWN = 3  # of a traceback


@dataclass(frozen=True)
class Part:
    """Families of cases, the usual number of `cases` of each, and the outcomes that fail the command."""

    families: Mapping[str, Callable[[np.random.Generator], Check]]
    cases: int
    failures: tuple[Outcome, ...]


def _fuzz_case(family: str, rng: np.random.Generator) -> Check:
    return importlib.import_module(f"{families.__name__}.{family}").make(rng)


_FUZZED = [module.name for module in pkgutil.iter_modules(families.__path__)]
_RESTATED = {
    "containers": pairs.containers,
    "shuffled": pairs.shuffled,
    "repeated": pairs.repeated,
    "absorbed": pairs.absorbed,
    "dask": pairs.on_dask,
    "formulas": formulas.make,
}
PARTS = {
    "fuzz": Part({name: partial(_fuzz_case, name) for name in _FUZZED}, 1700, FAULTS),
    "sweep": Part({name: partial(judge.make, name) for name in LIKELIHOODS}, 1000, (*FAULTS, Outcome.INACCURATE)),
    "restate": Part(_RESTATED, 300, (*FAULTS, Outcome.INACCURATE)),
}


class FaultsFoundError(Exception):
    """Some cases went wrong."""


class _Stalled(BaseException):
    """Not an `Exception`, so that no handler in the code under test can swallow it."""


@dataclass(frozen=True)
class Trial:
    """One case, and what became of it."""

    family: str
    seed: int
    outcome: Outcome
    seconds: float
    evidence: str
    description: str

    def __str__(self) -> str:
        title = f"{self.family}, seed {self.seed}: {self.outcome} in {self.seconds:.2g} s"
        return f"{title}\n  {self.description}\n  {self.evidence}"


def make_case(part: str, family: str, seed: int) -> Check:
    """The case that a family makes from a seed."""
    return PARTS[part].families[family](np.random.default_rng(seed))


def run_case(part: str, family: str, seed: int) -> Trial:
    """Make one case, run it and judge it."""
    case = make_case(part, family, seed)
    start = time.process_time()
    try:
        with _cpu_limit(STALL), np.errstate(all="ignore"):
            outcome, evidence = case.judge()
    except _Stalled as stall:
        outcome, evidence = Outcome.STALL, _where(stall)
    except Exception as error:
        outcome, evidence = Outcome.CRASH, f"{type(error).__name__}: {error}; {_where(error)}"
    return Trial(family, seed, outcome, round(time.process_time() - start, 4), evidence, case.description)


def run(part: str, names: Iterable[str], seeds: Sequence[int]) -> Iterator[Trial]:
    """Run each family on each seed, and print the cases that went wrong or were slow. A lone case is always printed."""
    planned = [(family, seed) for family in names for seed in seeds]
    with threadpool_limits(1):
        for family, seed in tqdm(planned, unit=" cases", leave=False, disable=None):
            trial = run_case(part, family, seed)
            if trial.outcome not in RIGHT or trial.seconds > SLOW or len(seeds) == 1:
                tqdm.write(str(trial))
            yield trial


def counts(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each family and one for all: the number of each outcome, and CPU times."""
    table = pd.concat([trials, trials.assign(family="all")], ignore_index=True)
    seconds = table.groupby("family", sort=False)["seconds"]
    found = pd.crosstab(table["family"], table["outcome"].map(str))
    found = found.reindex(seconds.size().index, columns=list(map(str, Outcome)), fill_value=0)
    found.insert(0, "cases", seconds.size())
    found["mean s"], found["slowest s"] = seconds.mean(), seconds.max()
    return found.rename_axis(columns=None).reset_index()


def changes(earlier: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """The cases of both runs whose outcomes differ."""
    before = earlier[["family", "seed", "outcome"]].rename(columns={"outcome": "before"})
    both = before.merge(trials[["family", "seed", "outcome"]].rename(columns={"outcome": "now"}))
    return both[both["before"] != both["now"]]


@contextmanager
def _cpu_limit(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> NoReturn:
        raise _Stalled

    handler = signal.signal(signal.SIGPROF, stop)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def _where(error: BaseException) -> str:
    """The innermost calls in cvxstat, or else in whatever raised."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if "/cvxstat/" in frame.filename and "/benchmarks/" not in frame.filename]
    places = [f"{'/'.join(f.filename.split('/')[-2:])}:{f.lineno} {f.name}" for f in (own or frames)[-FRAMES_SHOWN:]]
    return f"in {' > '.join(places)}"
