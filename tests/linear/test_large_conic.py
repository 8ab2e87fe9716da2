"""Problems in which the constraints or the penalty, and not the data, are the large part."""

import signal
import threading

import cvxpy as cp
import numpy as np
import pytest
from scipy import optimize, sparse

import cvxstat as cs
from cvxstat.core.waiting import in_time, interruptibly


def margins(n):
    ones, identity = np.ones((1, n)), sparse.eye_array(n)
    return sparse.vstack([sparse.kron(identity, ones), sparse.kron(ones, identity)], format="csr")


@pytest.mark.parametrize("has_ties", [False, True])
def test_transport_agrees_with_highs(has_ties):
    rng = np.random.default_rng(0)
    A, totals, cost = margins(30), rng.dirichlet(np.ones(30), 2).ravel(), rng.random(900)
    cost = -1.0 * (cost < 0.05) if has_ties else cost
    problem = cs.perfect_measurements(A, totals, prior=cs.Penalty(lambda b: cost @ b))
    fit = problem.subject_to(up=lambda b: b >= 0).solve()
    assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(optimize.linprog(cost, A_eq=A, b_eq=totals).fun))


def test_a_free_direction_among_sparse_measurements_is_still_found():
    A = sparse.hstack([margins(4), sparse.csr_array((8, 1))], format="csr")
    problem = cs.perfect_measurements(A, np.ones(8), prior=cs.Penalty(lambda b: np.arange(16.0) @ b[:16]))
    with pytest.raises(cs.NoEstimateError, match="not identified"):
        problem.subject_to(up=lambda b: b >= 0).solve()


def test_deconvolution_takes_few_newton_steps():
    n = 20
    blur = sparse.diags_array([0.25, 0.5, 0.25], offsets=[-1, 0, 1], shape=(n, n))
    A, image = sparse.kron(blur, blur, format="csr"), np.zeros((n, n))
    image[5:15, 5:10] = 30
    y = np.random.default_rng(0).poisson(A @ image.ravel() + 1)

    def edges(b):
        return 0.1 * cp.tv(cp.reshape(b, (n, n), order="C"))

    b = cp.Variable(n * n, nonneg=True)
    loss = cp.sum(A @ b + 1) - y[y > 0] @ cp.log((A @ b + 1)[y > 0])
    optimum = cp.Problem(cp.Minimize(loss + edges(b))).solve(solver="CLARABEL")
    options = {"family": cs.Poisson(link="identity"), "intercept": False, "offset": np.ones(n * n)}
    fit = cs.glm(A, y, prior=cs.Penalty(edges), **options).subject_to(up=lambda b: b >= 0).solve()
    assert (fit.status, fit.primal_value) == ("optimal", pytest.approx(optimum, rel=1e-6))
    assert fit.iterations <= 5


def test_ctrl_c_leaves_compiled_work_and_stops_it():
    stopped = threading.Event()

    def work():
        signal.raise_signal(signal.SIGINT)
        stopped.wait(60)

    with pytest.raises(KeyboardInterrupt):
        interruptibly(work, stopped.set)
    assert stopped.is_set()


def test_work_that_overruns_its_time_limit_is_left_and_stopped():
    stopped = threading.Event()
    assert in_time(lambda: stopped.wait(60), 0, is_brief=False, stop=stopped.set) is None
    assert stopped.is_set()


def test_a_large_table_without_time_is_inaccurate():
    rng = np.random.default_rng(0)
    cost = rng.random(300**2)
    problem = cs.perfect_measurements(margins(300), np.ones(600), prior=cs.Penalty(lambda b: cost @ b))
    with pytest.warns(cs.AccuracyWarning, match="time limit"):
        fit = problem.subject_to(up=lambda b: b >= 0).solve(time_limit=0)
    assert fit.dual_value <= cost.reshape(300, 300)[optimize.linear_sum_assignment(cost.reshape(300, 300))].sum()


@pytest.mark.parametrize("seed", range(12))
def test_rounding_error_in_a_price_does_not_identify_a_median(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 3))
    y = X.sum(axis=1) + 0.3 * rng.laplace(size=60)
    problem = cs.regression(np.c_[X, X @ [0.3, 0.7, 0]], y, noise=cs.Laplace())
    with pytest.raises(cs.NoEstimateError, match="not identified"):
        problem.subject_to(up=lambda b: b >= 0, total=lambda b: cp.sum(b) <= 100).solve()
