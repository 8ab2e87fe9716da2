"""The memory that this process may use."""

from functools import cache
from pathlib import Path

import psutil


def memory_limit() -> int:
    """The bytes that this process may use: the machine's, a container's, or what ``ulimit`` still leaves it."""
    limits = [machine_limit()]
    if hasattr(psutil, "RLIMIT_AS"):  # only Linux and FreeBSD enforce these
        process = psutil.Process()
        for kind, field in ((psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data")):
            allowed = process.rlimit(kind)[0]
            if allowed != psutil.RLIM_INFINITY:
                limits.append(max(allowed - getattr(process.memory_info(), field), 0))
    return min(limits)


@cache
def machine_limit(root: Path = Path("/")) -> int:
    """The machine's memory in bytes, or less where a container or a batch job sets a limit through Linux's cgroups."""
    limits = [psutil.virtual_memory().total]
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 of cgroups has a tree for each controller, and version 2 has one tree.
        tree, file = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
        own = Path(group.lstrip("/"))
        texts = [_text(root / "sys/fs/cgroup" / tree / folder / file).strip() for folder in (own, *own.parents)]
        limits += [int(text) for text in texts if text.isdecimal()]
    return min(limits)


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
