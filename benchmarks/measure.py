"""What the studies share: their settings, and timing and memory as ratios to a peer in the same run."""

import shutil
import subprocess
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits


@dataclass(frozen=True)
class Settings:
    """How a study runs. `quick` shrinks it to seconds, and its pictures go in `output`."""

    quick: bool
    n_jobs: int
    output: Path


def best_seconds(*calls: Callable[[], Any], repeats: int = 5) -> list[float]:
    """The least CPU time of each call on one thread. The calls take turns, so that they meet the same machine."""
    best = [float("inf")] * len(calls)
    with threadpool_limits(1):
        for _ in range(repeats):
            for index, call in enumerate(calls):
                start = time.process_time()
                call()
                best[index] = min(best[index], time.process_time() - start)
    return best


def compare(
    problem: str,
    ours: Callable[[], Any],
    peer: str,
    theirs: Callable[[], Any],
    target: float | None = None,
    repeats: int = 5,
) -> dict[str, Any]:
    """A table row that sets a whole cvxstat call, which must end certified, against a peer's."""

    def checked() -> None:
        status = ours().status
        if status == "inaccurate":
            raise RuntimeError(f"{problem} ended {status}, so its time means nothing.")

    seconds, peer_seconds = best_seconds(checked, theirs, repeats=repeats)
    ratio = seconds / peer_seconds
    return {"problem": problem, "s": seconds, "peer": peer, "peer s": peer_seconds, "ratio": ratio, "target": target}


def r_seconds(script: str, folder: str) -> float:
    """The time that an R script prints, which reads its data in `folder`; NaN without R or the script's package."""
    if (rscript := shutil.which("Rscript")) is None:
        return float("nan")
    command = [
        rscript,
        "-e",
        "folder <- commandArgs(TRUE)",
        "-e",
        script.replace(",\n", ",").replace("\n", ";"),
        folder,
    ]
    finished = subprocess.run(command, capture_output=True, text=True, check=False)
    return float(finished.stdout) if finished.returncode == 0 else float("nan")


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most memory that Python and NumPy hold during the call, beyond what they held before it."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
