"""Threads, processes, a Dask cluster and Ctrl-C."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cvxpy as cp
import joblib
import numpy as np
import pytest
from dask.distributed import Client, LocalCluster

import cvxstat as cs

rng = np.random.default_rng(0)
X = rng.normal(size=(60, 3))
Y = X @ [1, -1, 0.5] + rng.laplace(size=60)
P = rng.dirichlet(np.ones(8), 3).T
PROBLEMS = {
    "linear": lambda: cs.regression(X, Y, noise=cs.Laplace()).subject_to(ball=lambda b: cp.norm(b) <= 1),
    "covariance": lambda: cs.covariance(X, l1=0.01).subject_to(trace=lambda S: cp.trace(S) <= 2),
    "detector": lambda: cs.minimax_detector(P).subject_to(shy=lambda T: cp.sum(T[0]) <= 1),
    "design": lambda: cs.optimal_design(X).subject_to(cap=lambda weights: weights <= 0.1),
    "aml": lambda: cs.aml(X.round(), Y, operator=cs.Uniform(half_width=0.5)).subject_to(up=lambda b: b >= 0),
}


@pytest.mark.parametrize("family", PROBLEMS)
def test_threads_may_share_a_problem(family):
    solvers = [None] if family == "aml" else [None, "CLARABEL", "SCS"]
    expected = {solver: PROBLEMS[family]().solve(solver=solver) for solver in solvers}
    shared, calls = PROBLEMS[family](), solvers * 4
    with ThreadPoolExecutor(6) as pool:
        for solver, found in zip(calls, pool.map(lambda solver: shared.solve(solver=solver), calls), strict=True):
            assert found.primal_value == pytest.approx(expected[solver].primal_value, rel=1e-9)
            for name, dual in found.duals.items():
                np.testing.assert_allclose(dual, expected[solver].duals[name], atol=1e-6)


@pytest.fixture(scope="module")
def on_one_core():
    return PROBLEMS["linear"]().bootstrap(12, rng=1).samples


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_a_bootstrap_is_the_same_for_any_workers(backend, on_one_core):
    with joblib.parallel_config(backend=backend):
        assert np.array_equal(PROBLEMS["linear"]().bootstrap(12, rng=1, n_jobs=2).samples, on_one_core)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::DeprecationWarning")  # Dask's own
def test_a_bootstrap_is_the_same_on_a_dask_cluster(on_one_core):
    cluster = LocalCluster(host="127.0.0.1", n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        samples = PROBLEMS["linear"]().bootstrap(12, rng=1, n_jobs=-1).samples
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
    assert np.array_equal(samples, on_one_core)


LONG_RUN = """
import os, signal, numpy as np, cvxstat as cs
signal.signal(signal.SIGINT, signal.default_int_handler)
rng = np.random.default_rng(0)
X, y = rng.normal(size=(3000, 20)), rng.laplace(size=3000)
problem = cs.regression(X, y, noise=cs.Laplace())
endless = dict(eps_abs=0, eps_rel=0, max_iters=10**9)
for run in (lambda: problem.bootstrap(10**5), lambda: problem.solve(solver="SCS", solver_options=endless)):
    try:
        print("running", flush=True)
        run()
    except KeyboardInterrupt:
        print("stopped", flush=True)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs Unix signals")
def test_ctrl_c_stops_runs_that_would_take_hours():
    command, root = [sys.executable, "-c", LONG_RUN], Path(cs.__file__).parents[1]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=root) as process,
        ThreadPoolExecutor() as pool,
    ):
        try:
            for _ in range(2):
                assert pool.submit(process.stdout.readline).result(120) == "running\n"
                time.sleep(1.5)
                process.send_signal(signal.SIGINT)
                assert pool.submit(process.stdout.readline).result(120) == "stopped\n"
        finally:
            process.kill()
