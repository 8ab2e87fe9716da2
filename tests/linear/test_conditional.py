"""Conditional logistic regression, against statsmodels and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from statsmodels.discrete.conditional_models import ConditionalLogit

import cvxstat as cs


def panel(sizes, seed=0):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(len(sizes)), sizes)
    effects = rng.normal(size=len(sizes))[g]
    d = pd.DataFrame({"g": g, "a": rng.normal(size=len(g)) + effects, "b": rng.integers(2, size=len(g))})
    return d.assign(y=1 * (effects + d["a"] - d["b"] > rng.logistic(size=len(g))))


def test_strata_of_any_size():
    d = panel([2, 3, 4, 7] * 8 + [90])
    fit = cs.logistic("y ~ a + b | g", d).solve()
    with pytest.warns(UserWarning, match="Dropped"):
        peer = ConditionalLogit(d["y"].to_numpy(), d[["a", "b"]].to_numpy(), groups=d["g"].to_numpy())
    assert fit.status == "optimal"
    assert fit.loglik == pytest.approx(peer.loglike(fit.coef), 1e-12)
    np.testing.assert_allclose(peer.score(fit.coef), 0, atol=1e-9)
    np.testing.assert_allclose(fit.cov_params, np.linalg.inv(-peer.hessian(fit.coef)), 1e-5)
    with pytest.raises(cs.InputError, match="odds ratios"):
        fit.margins()
    expected = pd.Series(fit.predict(d)).groupby(d["g"]).sum(min_count=1).dropna()
    np.testing.assert_allclose(expected, d.groupby("g")["y"].sum()[expected.index], 1e-8)


@pytest.mark.parametrize("table", [[[7, 3], [2, 9]], [[4000, 7000], [3000, 9000]], [[3, 5000], [40, 9000]]])
def test_a_table_of_counts_gives_fishers_odds_ratio(table):
    trials = np.sum(table, axis=1)
    d = {"share": np.array(table)[:, 0] / trials, "x": [1, 0], "g": [0, 0], "n": trials}
    fit = cs.logistic("share ~ x | g", d, weights="n", weight_type="frequency").solve()
    cases = np.arange(np.sum(table, axis=0)[0] + 1)
    logs = stats.hypergeom.logpmf(cases, trials.sum(), trials[0], cases[-1]) + fit.coef[0] * cases
    chances = special.softmax(logs)
    assert chances @ cases == pytest.approx(table[0][0], 1e-9)
    assert 1 / fit.cov_params.item() == pytest.approx(chances @ (cases - table[0][0]) ** 2, 1e-8)
    assert fit.loglik == pytest.approx(np.log(chances[table[0][0]]), abs=1e-8)


@pytest.mark.parametrize("options", [{}, {"errors": "HC0"}, {"weights": "w"}])
def test_pairs_are_a_logistic_regression_on_their_differences(options):
    d = panel([2] * 400).assign(w=lambda d: 1.5 + d["g"] % 3)
    changes = d.groupby("g").diff().assign(w=d["w"]).query("y == 1 or y == -1")
    plain = cs.logistic("I(y > 0) ~ 0 + a + b", changes, **options).solve()
    fit = cs.logistic("y ~ a + b | g", d, **options).solve()
    np.testing.assert_allclose(fit.coef, plain.coef, 1e-8)
    np.testing.assert_allclose(fit.cov_params, plain.cov_params, 0.03 if options else 1e-8)


def test_the_bootstrap_and_the_folds_keep_strata_whole():
    d = panel([2] * 400)
    problem = cs.logistic("y ~ a | g", d)
    ratio = problem.bootstrap(60, rng=0).to_frame()["stderr"] / problem.solve().to_frame()["stderr"]
    assert ratio.item() == pytest.approx(1, abs=0.3)
    path = cs.logistic("y ~ a | g", d, prior=cs.Laplace(scale=1)).path([1e4, 1e-2], cv=2)
    assert path.to_frame()["cv_loss"].iloc[0] == pytest.approx(np.log(2) / 2)
    assert path.best.coef[0] > 0


def test_the_cvxpy_form():
    problem = cs.logistic("y ~ a + b | g", panel([2, 3, 5] * 8)).subject_to(cap=lambda b: b["a"] <= 0.3)
    fit = problem.solve()
    assert problem.to_cvxpy().solve() == pytest.approx(fit.primal_value, 1e-6)
    np.testing.assert_allclose(problem.solve(solver="CLARABEL").coef, fit.coef, atol=1e-3)
    with pytest.raises(cs.InputError, match="no solver"):
        cs.logistic("y ~ a | g", panel([200])).to_cvxpy()


def test_separation_within_strata():
    d = panel([4] * 30).assign(sign=lambda d: d["y"] * d["b"] + d["g"])
    problem = cs.logistic("y ~ a + sign | g", d)
    with pytest.raises(cs.NoEstimateError, match="along 'sign'"):
        problem.solve()
    fit = problem.subject_to(cap=lambda b: b["sign"] <= 30).solve()
    assert (fit.status, fit.coef[1]) == ("optimal", pytest.approx(30))


def test_weights_that_allow_no_conditioning_are_refused_in_short_panels():
    with pytest.raises(cs.InputError, match="constant within its levels"):
        cs.logistic("y ~ a | g", panel([2] * 100), weights=np.linspace(1, 2, 200))
