"""Least-squares paths and their folds in batches, and the batches' certificate, against plain cvxpy."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import cvxstat as cs
from cvxstat.conic.constraints import Constraints
from cvxstat.linear.batches.certificate import proofs_of
from cvxstat.linear.batches.problem import Batch, SharedSquares
from cvxstat.linear.prepared import Prepared
from cvxstat.linear.refits import continuation

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4)) * [1, 10, 0.1, 1] + 3
WEIGHTS, OFFSET = rng.uniform(0.5, 2, 40), rng.normal(size=40)
y = 50 + X @ [1, -0.1, 5, 0] + OFFSET + rng.normal(size=40)
STRENGTHS = [30, 0.5]
UNIT = cs.Gaussian(scale=1)
SINGULAR = np.column_stack([X, X[:, 0] - X[:, 3], np.zeros(40)])
WIDE = rng.normal(size=(40, 60)) * (np.arange(60) > 0)


@pytest.mark.parametrize(
    ("prior", "penalty", "constraint"),
    [
        (cs.Gaussian(loc=1, scale=2), lambda b: cp.sum_squares(b - 1) / 8, lambda b: []),
        (cs.Laplace(scale=[2, 2, 2, np.inf]), lambda b: cp.norm1(b[:3]) / 2, lambda b: []),
        (cs.Laplace(scale=2), lambda b: cp.norm1(b) / 2, lambda b: [b >= 0, cp.sum(b) <= 2]),
        ([cs.Laplace(scale=2), UNIT], lambda b: cp.norm1(b) / 2 + cp.sum_squares(b) / 2, lambda b: [b <= 1]),
    ],
    ids=["ridge", "lasso", "constrained lasso", "elastic net"],
)
def test_held_out_losses(prior, penalty, constraint, monkeypatch):
    total = np.zeros(len(STRENGTHS))
    for fitted, held in KFold(2).split(X):
        for k, strength in enumerate(STRENGTHS):
            b, intercept = cp.Variable(4), cp.Variable()
            losses = cp.multiply(WEIGHTS, cp.square((y - OFFSET - X @ b - intercept) / 1.5)) / 2
            share = WEIGHTS[fitted].sum() / WEIGHTS.sum()
            cp.Problem(cp.Minimize(cp.sum(losses[fitted]) + share * strength * penalty(b)), constraint(b)).solve(
                "CLARABEL"
            )
            total[k] += losses.value[held].sum()
    problem = cs.regression(X, y, noise=cs.Gaussian(scale=1.5), prior=prior, weights=WEIGHTS, offset=OFFSET)
    found = problem.subject_to(limits=constraint).path(STRENGTHS, cv=KFold(2))
    monkeypatch.delattr(continuation, "estimate")  # so that the folds have only the batch
    assert_allclose(found.to_frame()["cv_loss"], total / WEIGHTS.sum(), rtol=1e-4)


@pytest.mark.parametrize("columns", [WIDE, WIDE[:, :9]], ids=["wide", "tall"])
def test_a_ridge_path_has_the_closed_form(columns, monkeypatch):
    monkeypatch.delattr(continuation, "estimate")
    centred = columns - columns.mean(axis=0)
    found = cs.regression(columns, y, noise=UNIT, prior=UNIT).path(np.geomspace(1e4, 0.1, 12))
    for strength, fit in zip(found.strengths, found, strict=True):
        expected = np.linalg.solve(centred.T @ centred + strength * np.eye(columns.shape[1]), centred.T @ y)
        assert np.linalg.norm(fit.coef - expected) <= 1e-9 * np.linalg.norm(expected)
        assert (fit.status, fit.coef[0]) == ("optimal", 0)


def test_a_sign_that_the_lasso_holds_anyway_has_no_price():
    problem = cs.regression(X, y, noise=UNIT, prior=cs.Laplace(scale=1)).subject_to(signs=lambda b: b >= 0)
    held, pushed = problem.path([1e4, 0.5])
    assert (held.binding, pushed.binding) == ((), ("signs",))


def test_a_batch_that_proves_nothing_leaves_each_fit_to_the_general_routes(monkeypatch):
    problem = cs.regression(SINGULAR, y, noise=UNIT, prior=cs.Laplace(scale=1))
    expected = problem.path(STRENGTHS).to_frame()
    monkeypatch.setattr(continuation, "_by_active_set", lambda *_: (np.full((2, 7), np.nan), np.zeros((2, 0))))
    found = problem.path(STRENGTHS).to_frame()
    assert_allclose(found[["objective", "cv_loss"]], expected[["objective", "cv_loss"]], rtol=1e-8)


@pytest.mark.parametrize("columns", [X, SINGULAR, WIDE], ids=["regular", "singular", "wide"])
@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        (cs.Laplace(scale=0.5), lambda B: 2 * cp.sum(cp.abs(B))),
        (cs.GroupLaplace(scale=0.5), lambda B: 2 * cp.sum(cp.norm(B, 2, axis=1))),
    ],
    ids=["lasso", "groups"],
)
def test_the_bound_holds_at_any_point_and_proves_only_the_optimum(columns, prior, penalty):
    Y, size = np.column_stack([y - 50, OFFSET]), columns.shape[1]
    B = cp.Variable((size, 2))
    plain = cp.Problem(cp.Minimize(cp.sum_squares(columns @ B - Y) / 2 + penalty(B)))
    plain.solve("CLARABEL", tol_gap_abs=1e-12, tol_gap_rel=1e-12)
    model = cs.regression(columns, y, noise=UNIT, prior=prior, intercept=False)._linear_model
    shared = SharedSquares.of(Prepared.of(model, Constraints(size)), Constraints(size).form)
    batch = Batch(shared, Y.T, np.zeros((2, 0)), np.ones((2, 1)))
    best = cs.regression(columns, Y, noise=UNIT, prior=prior, intercept=False).solve().coef.T
    for error in (0, 1e-4, 1e-2, 1):
        theta = best * (1 + error * np.random.default_rng(1).normal(size=best.shape))
        proofs = proofs_of(batch, theta, np.zeros((2, 0)), 1e-6)
        assert (proofs.values - proofs.gaps).sum() <= plain.value * (1 + 1e-9)
        assert proofs.is_proved.all() == (error == 0)
