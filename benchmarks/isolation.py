"""A call in a process of its own, under limits of time and memory."""

import math
import multiprocessing
import os
import signal
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

MIB = 2**20
SAMPLING = 0.01  # seconds between looks at a process
GRACE = 5  # seconds past its limit after which a process whose parent has died ends itself

Work = Callable[[], dict[str, Any]]

# A fork server has imported cvxpy once, so a process starts in milliseconds and inherits nothing from other runs.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["benchmarks.attempts"])


@dataclass(frozen=True)
class Limits:
    """The wall time and the resident memory that a whole process may take."""

    seconds: float
    mebibytes: float


def isolated(work: Work, limits: Limits) -> dict[str, Any]:
    """The fields that `work` returns, or a status of "error", "crash", "timeout" or "memory"; and the peak memory."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    with receiver, tempfile.NamedTemporaryFile() as log:
        process = _CONTEXT.Process(target=_serve, args=(work, sender, log.name, limits.seconds), daemon=True)
        with sender:
            process.start()
        try:
            fields = _watch(process, receiver, limits)
        finally:
            process.kill()
            process.join()
        if fields["status"] == "crash":
            last_words = Path(log.name).read_text(errors="replace").strip().splitlines()[-2:]
            fields["message"] = " ".join([_cause(process.exitcode), *last_words])
    process.close()
    return fields


def _watch(process: BaseProcess, receiver: Connection, limits: Limits) -> dict[str, Any]:
    # Resident memory is watched from outside. Under a limit on address space, solvers abort or report a failure of
    # their own, and neither could be told from a real one.
    deadline, peak = time.monotonic() + limits.seconds, 0.0
    while True:
        finished = receiver.poll(SAMPLING)
        with suppress(psutil.NoSuchProcess):
            peak = max(peak, psutil.Process(process.pid).memory_info().rss / MIB)
        if peak > limits.mebibytes:
            return {"status": "memory", "peak_mib": peak}
        if finished:
            return _received(process, receiver) | {"peak_mib": peak}
        if time.monotonic() > deadline:
            return {"status": "timeout", "peak_mib": peak}


def _received(process: BaseProcess, receiver: Connection) -> dict[str, Any]:
    try:
        return receiver.recv()
    except (EOFError, OSError):
        process.join(GRACE)  # for its own exit code
        return {"status": "crash"}


def _cause(exit_code: int) -> str:
    return f"Exit code {exit_code}." if exit_code >= 0 else f"Signal {-exit_code} ({signal.strsignal(-exit_code)})."


def _serve(work: Work, sender: Connection, log: str, seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.alarm(math.ceil(seconds) + GRACE)
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):  # solvers print from compiled code
        os.dup2(descriptor, stream)
    try:
        fields = work()
    except Exception as error:
        status = "memory" if isinstance(error, MemoryError) else "error"
        fields = {"status": status, "message": f"{type(error).__name__}: {error}"}
    sender.send(fields)
    signal.pause()  # stay to be measured
