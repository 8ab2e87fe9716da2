"""Tasks on joblib, with the same answer for any number of workers."""

import threading
from collections.abc import Callable, Generator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend
from threadpoolctl import ThreadpoolController

from cvxstat.core.arguments import count, generator, require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.progress import progress_bar
from cvxstat.core.types import Seed

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MOST_BATCHES = 200  # enough to balance the workers and move the bar
_BYTES_PER_OUTCOME = 200  # what Python needs for a small array and its place in a list


def workers(n_jobs: int | None) -> int | None:
    """The argument `n_jobs`, checked."""
    if n_jobs is not None and (not isinstance(n_jobs, int | np.integer) or n_jobs == 0):
        raise InputError(f"n_jobs must be a number of workers, or -1 for all cores, not {n_jobs!r}.")
    return n_jobs


def parallel_map(
    task: Callable[[Item], Outcome],
    items: Sequence[Item],
    *,
    n_jobs: int | None = None,
    progress: bool | None = None,
    label: str = "",
) -> list[Outcome]:
    """Run `task` on each item, in order, on whichever joblib backend is active."""
    size = max(-(-len(items) // MOST_BATCHES), 1)
    batches = (delayed(_batch)(task, items[start : start + size]) for start in range(0, len(items), size))
    outcomes: list[Outcome] = []
    return_as = "generator" if get_active_backend()[0].supports_return_generator else "list"
    with _one_blas_thread(), progress_bar(progress, total=len(items), desc=label) as bar:
        for batch in Parallel(workers(n_jobs), return_as=return_as)(batches):
            outcomes += batch
            bar.update(len(batch))
    return outcomes


def seeded_map(
    task: Callable[[np.random.Generator], Outcome],
    n: int,
    *,
    rng: Seed = None,
    n_jobs: int | None = None,
    progress: bool | None = None,
    label: str = "",
    outcome_size: int = 0,
) -> list[Outcome]:
    """Run `task` `n` times, each on its own random stream. `outcome_size` is the number of bytes that one returns."""
    n = count(n, "n")
    require_memory(n * (_BYTES_PER_OUTCOME + 2 * outcome_size), f"Keeping {n:,} results", "Ask for fewer.")
    entropy = generator(rng).integers(2**63, size=2)
    return parallel_map(partial(_seeded, task, entropy), range(n), n_jobs=n_jobs, progress=progress, label=label)


def _seeded(task: Callable[[np.random.Generator], Outcome], entropy: np.ndarray, number: int) -> Outcome:
    return task(np.random.default_rng(np.random.SeedSequence(entropy, spawn_key=(number,))))


def _batch(task: Callable[[Item], Outcome], items: Sequence[Item]) -> list[Outcome]:
    with _one_blas_thread():  # again, for a worker in another process
        return [task(item) for item in items]


_controller = cache(ThreadpoolController)  # finding the libraries takes milliseconds
_limiting = threading.Lock()


@contextmanager
def _one_blas_thread() -> Generator[None]:
    """Hold BLAS to one thread, since the number of threads changes the last digits.

    Most builds have one count for the whole process. A thread that finds it at 1 leaves it alone, or it could restore
    that 1 after the thread that set it had restored the true count.
    """
    with ExitStack() as stack:
        with _limiting:
            libraries = _controller().select(user_api="blas").lib_controllers
            threaded = [library.filepath for library in libraries if library.num_threads != 1]
            if threaded:
                stack.enter_context(_controller().select(filepath=threaded).limit(limits=1))
        yield
