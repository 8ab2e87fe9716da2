"""Likelihoods from outside the package, with only what the manual's page on the architecture asks of them."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.discrete.conditional_models import ConditionalLogit

import cvxstat as cs
from cvxstat.data.model_data import read_model
from cvxstat.likelihoods.joint.base import JointExpansion, JointLikelihood, JointLoss, log_sums
from cvxstat.linalg.matrix import Dense
from cvxstat.linear.factories.statement import state
from cvxstat.linear.problem import LinearProblem
from cvxstat.rows.hinges import Hinges
from cvxstat.rows.predictor import Predictor


class InverseGaussian(cs.Family):
    """With the canonical link, whose loss is finite only where η is positive."""

    title = "inverse Gaussian regression"
    has_dispersion = True

    def loss(self, y, eta):
        return y * eta / 2 - np.sqrt(eta)

    def derivatives(self, y, eta):
        return (y - self.mean(eta)) / 2, self.information(eta)

    def mean(self, eta):
        return eta**-0.5

    def mean_slope(self, eta):
        return -(eta**-1.5) / 2

    def variance(self, mean):
        return mean**3

    def information(self, eta):
        return eta**-1.5 / 4

    def saturated_loss(self, y):
        return -0.5 / y


class WithStart(InverseGaussian):
    def null_intercept(self, data):
        return np.mean(data.y) ** -2


rng = np.random.default_rng(0)
X = rng.random((200, 2))
y = rng.wald((1 + X @ [2.0, 1.0]) ** -0.5, 5.0)


def test_a_new_family_is_fitted_under_constraints():
    fit = cs.glm(X, y, family=WithStart()).subject_to(small=lambda b: cp.norm(b) <= 1).solve()
    b, a = cp.Variable(2), cp.Variable()
    best = cp.Problem(cp.Minimize(y @ (X @ b + a) / 2 - cp.sum(cp.sqrt(X @ b + a))), [cp.norm(b) <= 1]).solve()
    assert fit.status == "optimal"
    assert fit.primal_value == pytest.approx(best, rel=1e-7)


def test_a_family_that_needs_a_start_says_so():
    with pytest.raises(cs.InputError, match="null_intercept"):
        cs.glm(X, y, family=InverseGaussian()).solve()


class Choice(JointLikelihood):
    """Each stratum's rows are chosen with chances in proportion to exp η, and y counts the choices."""

    title = "choice regression"
    baseline = "the sets' effects"

    def loss_of(self, data):
        return ChoiceSets(self.strata, data.weights * data.y)

    def recession(self, data):
        """No chosen row may fall behind another of its set."""
        chosen, other = np.nonzero(np.equal.outer(self.strata, self.strata) & (data.y > 0)[:, None])
        columns = data.predictor.indices[0].matrix.to_dense()
        return Hinges.of(Predictor.single(Dense(columns[chosen] - columns[other]), 0.0), None, 1.0)

    def to_cvxpy(self, data, etas):
        loss = self.loss_of(data)
        return log_sums(etas[0], loss.sets, loss.totals) - loss.counts @ etas[0], []

    def predict(self, linear, intercepts):
        return np.exp(linear)

    def residuals(self, data, eta):
        return -self.loss_of(data).at(eta).slopes / data.weights


class ChoiceSets(JointLoss):
    least_value = 0.0
    typical_curvature = 0.2

    def __init__(self, sets, counts):
        self.sets, self.counts, self.totals = sets, counts, np.bincount(sets, counts)

    def at(self, eta):
        return Chances(self, eta)

    def curvature_change(self, change):
        return np.ptp(change)


class Chances(JointExpansion):
    def __init__(self, loss, eta):
        self.loss = loss
        log_totals = np.full(len(loss.totals), -np.inf)
        np.logaddexp.at(log_totals, loss.sets, eta)
        self.chances = np.exp(eta - log_totals[loss.sets])
        self.expected = self.chances * loss.totals[loss.sets]
        self.value = loss.totals @ log_totals - loss.counts @ eta
        self.size = loss.totals @ np.abs(log_totals) + loss.counts @ np.abs(eta)
        self.slopes = self.expected - loss.counts
        self.slope_sizes = self.expected + loss.counts

    def centred(self, columns):
        means = np.zeros((len(self.loss.totals), columns.shape[1]))
        np.add.at(means, self.loss.sets, self.chances[:, None] * columns)
        return columns - means[self.loss.sets]

    def gram(self, columns):
        _, roots = self.shares(columns)
        return roots.T @ roots

    def trace_slopes(self, columns):
        squares = np.square(self.centred(columns)).sum(axis=1, keepdims=True)
        return self.expected * self.centred(squares)[:, 0]

    def shares(self, columns):
        centred = self.centred(columns)
        return -self.loss.counts[:, None] * centred, np.sqrt(self.expected)[:, None] * centred


def choice(formula, frame, prior=None, errors=None):
    """The factory, for a formula with the sets after its bar."""
    data = read_model(formula, frame, intercept=True, absorb=True)
    likelihood = Choice(data.absorbed[0].codes)
    data = replace(data, columns=replace(data.columns, has_intercept=False), absorbed=())
    return LinearProblem(*state(data, likelihood, prior, errors=errors))


utilities = (X @ [2.0, 1.0] + rng.gumbel(size=200)).reshape(50, 4)
is_chosen = (utilities == utilities.max(axis=1, keepdims=True)).ravel()
offers = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "chosen": is_chosen * 1.0, "set": np.arange(200) // 4})


def test_a_new_joint_likelihood_has_a_table_and_predicts():
    fit = choice("chosen ~ a + b | set", offers, errors="model").solve()
    peer = ConditionalLogit(offers["chosen"].to_numpy(), X, groups=offers["set"]).fit(method="newton")
    assert_allclose(fit.to_frame()[["estimate", "stderr"]].T, [peer.params, peer.bse], rtol=1e-5)
    assert_allclose(fit.predict(offers), np.exp(X @ peer.params), rtol=1e-5)


def test_a_new_joint_likelihood_takes_priors_and_constraints():
    problem = choice("chosen ~ a + b | set", offers, cs.Laplace(scale=1)).subject_to(small=lambda b: cp.norm(b) <= 1)
    b = cp.Variable(2)
    loss = cp.sum(cp.log_sum_exp(cp.reshape(X @ b, (50, 4), order="C"), axis=1)) - is_chosen @ X @ b
    best = cp.Problem(cp.Minimize(loss + cp.norm1(b)), [cp.norm(b) <= 1]).solve()
    assert problem.solve().primal_value == pytest.approx(best, rel=1e-7)
    assert problem.to_cvxpy().solve() == pytest.approx(best, rel=1e-6)


def test_a_new_joint_likelihood_proves_separation():
    with pytest.raises(cs.NoEstimateError, match="rises for ever along 'sure'"):
        choice("chosen ~ a + sure | set", offers.assign(sure=is_chosen * 2.0)).solve()
