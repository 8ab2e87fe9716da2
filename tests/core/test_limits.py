"""Limits on memory and on threads."""

import os
import subprocess
import sys
import time

import joblib
import numpy as np
import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import cvxstat as cs
from cvxstat.core.arguments import require_memory
from cvxstat.core.memory import machine_limit
from cvxstat.core.parallel import parallel_map, seeded_map


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "4096"}),
        ("0::/jobs/mine", {"jobs/memory.max": "4096", "jobs/mine/memory.max": "max"}),
        ("5:cpu:/x\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_a_containers_limit_counts(tmp_path, membership, files):
    texts = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert machine_limit(tmp_path) == 4096


def test_results_too_many_to_hold_are_refused():
    with pytest.raises(cs.InputError, match="GiB"):
        seeded_map(lambda rng: rng.random(), 10**13)


def test_streams_are_those_that_numpy_spawns():
    entropy = np.random.default_rng(1).integers(2**63, size=2)
    expected = [np.random.default_rng(seed).random() for seed in np.random.SeedSequence(entropy).spawn(3)]
    assert seeded_map(lambda rng: rng.random(), 3, rng=1) == expected


def test_threads_leave_the_blas_count_as_they_found_it():
    def counts(pause=0.0):
        time.sleep(pause)
        return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"), joblib.parallel_config(backend="threading"):
        before = counts()
        assert all(1 in during.values() for during in parallel_map(counts, [0.01, 0.05], n_jobs=2))
        assert counts() == before


def test_overlapping_calls_leave_the_blas_count_as_they_found_it():
    script = """
import time
from concurrent.futures import ThreadPoolExecutor
from threadpoolctl import threadpool_info
from cvxstat.core.parallel import parallel_map
before = threadpool_info()
with ThreadPoolExecutor(3) as pool:
    list(pool.map(lambda pause: parallel_map(time.sleep, [pause]), [0.05, 0.1, 0.2]))
assert threadpool_info() == before
"""
    # In a process of its own, since this one's limit belongs to the main thread.
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"OPENBLAS_NUM_THREADS": "2"}, check=True)


def test_the_multiprocessing_backend_gives_the_same_answers():
    with joblib.parallel_config(backend="multiprocessing"):
        assert parallel_map(abs, [-1, -2, -3], n_jobs=2) == [1, 2, 3]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the limit")
def test_a_limit_on_the_address_space_counts():
    import resource

    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, before[1]))
    try:
        with pytest.raises(cs.InputError, match="GiB"):
            require_memory(0.7 * 2**30, "This", "")
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_an_ordinal_response_of_countless_levels_is_refused():
    with pytest.raises(cs.InputError, match="200,000 levels"):
        cs.ordinal(np.ones((200_000, 1)), np.arange(200_000.0))
