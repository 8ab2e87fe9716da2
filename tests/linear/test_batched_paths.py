"""The folds of a small least-squares path, against a plain cvxpy fit for each fold and strength."""

import cvxpy as cp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold

import cvxstat as cs
from cvxstat.linear.refits import path

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4)) * [1, 10, 0.1, 1] + 3
WEIGHTS, OFFSET = rng.uniform(0.5, 2, 40), rng.normal(size=40)
y = 50 + X @ [1, -0.1, 5, 0] + OFFSET + rng.normal(size=40)
STRENGTHS = [30, 0.5]


@pytest.mark.parametrize(
    ("prior", "penalty", "constraint"),
    [
        (cs.Gaussian(loc=1, scale=2), lambda b: cp.sum_squares(b - 1) / 8, lambda b: []),
        (cs.Laplace(scale=[2, 2, 2, np.inf]), lambda b: cp.norm1(b[:3]) / 2, lambda b: []),
        (cs.Laplace(scale=2), lambda b: cp.norm1(b) / 2, lambda b: [b >= 0, cp.sum(b) <= 2]),
    ],
    ids=["ridge", "lasso", "constrained lasso"],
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
    monkeypatch.delattr(path, "one_by_one")  # so that the folds have only the batch
    assert_allclose(found.to_frame()["cv_loss"], total / WEIGHTS.sum(), rtol=1e-4)
