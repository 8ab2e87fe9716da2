"""Intervals and tests under inequalities."""

import cvxpy as cp
import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import cvxstat as cs
from cvxstat.inference.intervals.region import _beyond_cone

CONSTRAINTS = {
    "signs": (lambda b: b >= 0, 0, np.inf),
    "order": (lambda b: cp.diff(cp.hstack([0, b])) >= 0, 0, np.inf),
    "simplex": (lambda b: [b >= 0, cp.sum(b) == 1], 0, 1),
    "ball": (lambda b: cp.norm(b) <= 0.2, -0.2, 0.2),
    "budget": (lambda b: cp.norm1(b - 0.1) <= 0.05, 0.05, 0.15),
}
UNIT = cs.Gaussian(scale=1)


def sample(seed, count=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60, 1)) + 0.5 * rng.normal(size=(60, count))
    return X, 0.3 * X[:, -1] + rng.normal(size=60)


@given(st.integers(0, 999), st.sampled_from(list(CONSTRAINTS)), st.sampled_from([0.5, 0.8, 0.95]))
def test_intervals_hold_the_estimate_keep_to_the_constraints_and_agree_with_p_values(seed, name, level):
    constraint, least, greatest = CONSTRAINTS[name]
    fit = cs.regression(*sample(seed)).subject_to(known=constraint).solve()
    table = fit.to_frame(level, tests=True)
    assert ((table["low"] <= table["estimate"]) & (table["estimate"] <= table["high"])).all()
    assert (table["low"] < table["high"]).all()
    assert table["low"][1:].min() >= least - 1e-7
    assert table["high"][1:].max() <= greatest + 1e-7
    assert ((table["p_value"] < 1 - level) == ((table["low"] > 0) | (table["high"] < 0))).all()
    assert fit.test("x3 = 0").p_value == pytest.approx(table.loc["x3", "p_value"])


@pytest.mark.parametrize("name", ["ball", "budget", "simplex"])
def test_a_tight_set_is_the_interval_itself(name):
    constraint, least, greatest = CONSTRAINTS[name]
    X, y = sample(0)
    table = cs.regression(X, 100 * y).subject_to(known=constraint).solve().to_frame(0.9999)
    assert_allclose(table[["low", "high"]][1:], [[least, greatest]] * 4, atol=1e-6)


@pytest.mark.parametrize("constraint", [lambda b: b <= 50, lambda b: cp.norm(b) <= 50, lambda b: cp.diff(b) <= 50])
def test_a_distant_constraint_changes_nothing(constraint):
    problem = cs.regression(*sample(1))
    assert_allclose(
        problem.subject_to(idle=constraint).solve().to_frame(tests=True), problem.solve().to_frame(tests=True)
    )


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(unit):
    X, y = sample(2)
    tables = [
        cs.regression(X, k * y)
        .subject_to(known=lambda b, k=k: [cp.diff(b) >= 0, cp.norm(b) <= k / 3])
        .solve()
        .to_frame()
        for k in (1, unit)
    ]
    assert_allclose(tables[1] / unit, tables[0], atol=1e-6)


def test_idle_channels_are_covered_and_their_signs_narrow_the_intercept():
    rng = np.random.default_rng(3)
    X = rng.random((100, 20))
    hits, ratios = [], []
    for _ in range(150):
        problem = cs.regression(X, rng.normal(size=100))
        table = problem.subject_to(up=lambda b: b >= 0).solve().to_frame()
        hits.append((table["low"] <= 0) & (table["high"] >= 0))
        ratios.append((table["high"] - table["low"]) / (4 * table["stderr"]))
    assert np.mean(hits, axis=0).min() >= 0.9
    assert np.mean(ratios, axis=0).max() < 0.75


def test_an_equality_through_an_auxiliary_variable_is_known():
    problem = cs.regression(*sample(4))
    common = cp.Variable()
    tables = [problem.subject_to(same=f).solve().to_frame() for f in (lambda b: b == common, lambda b: cp.diff(b) == 0)]
    assert_allclose(*tables)


def test_more_donors_than_years_gives_a_reason():
    X, y = sample(5, count=80)
    fit = cs.regression(X, y, intercept=False).subject_to(weights=CONSTRAINTS["simplex"][0]).solve()
    assert fit.to_frame()["low"].isna().all()
    assert "only the inequalities identify" in repr(fit)


def test_a_level_with_no_events_is_not_known_to_lie_on_its_bound():
    level = np.arange(200) < 10
    y = np.random.default_rng(0).poisson(1.0, 200) * ~level
    table = cs.poisson(level[:, None], y).subject_to(floor=lambda b: b >= -4).solve().to_frame()
    assert table.loc["x0", "high"] > np.log(3 / 10)  # the exact limit for no events in ten rows


@pytest.mark.parametrize("bound", [30, 3000])
def test_separated_classes_leave_the_range_open_on_their_side(bound):
    x = np.array([-2.0, -1, 1, 2])
    fit = cs.logistic(x, x > 0, intercept=False).subject_to(box=lambda b: cp.abs(b) <= bound).solve()
    low, high = fit.to_frame().iloc[0][["low", "high"]]
    assert -1 < low < 0  # four rows cannot show a slope at 5%, but they rule out a steep negative one
    assert high == pytest.approx(bound)


def test_equalities_get_the_f_test():
    X, y = sample(6)
    expected = sm.OLS(y, sm.add_constant(X)).fit().f_test("x1 = x2, x3 = 0.5")
    problem = cs.regression(X, y, errors="model")
    held = problem.subject_to(both=lambda b: [b[0] == b[1], b[2] == 0.5]).solve()
    for test in (problem.solve().test("x0 = x1, x2 = 0.5"), held.test_constraint("both")):
        assert_allclose([test.statistic, test.p_value, *test.df], [expected.fvalue, expected.pvalue, 2, 55])


def test_one_inequality_gets_the_one_sided_t_test():
    X, y = sample(7)
    theirs = sm.OLS(y, sm.add_constant(X)).fit()
    floor = theirs.params[1] + 1.5 * theirs.bse[1]
    fit = cs.regression(X, y, errors="model").subject_to(high=lambda b: b[0] >= floor, idle=lambda b: b[1] <= 9).solve()
    assert fit.test_constraint("high").p_value == pytest.approx(stats.t.sf(1.5, 55))
    assert fit.test_constraint("idle").p_value == 1


def test_several_inequalities_count_those_that_bind():
    fit = cs.regression(np.eye(4), [-1, -2, 3, 4], intercept=False, noise=UNIT).subject_to(up=lambda b: b >= 0).solve()
    assert fit.test_constraint("up").p_value == pytest.approx(stats.chi2.sf(5, 2))


@pytest.mark.parametrize(("radius", "count"), [(1e-3, 4), (1e3, 1)])
def test_a_small_ball_is_tested_as_a_point_and_a_large_one_as_a_plane(radius, count):
    problem = cs.regression(np.eye(4), [radius + 3, 0, 0, 0], intercept=False, noise=UNIT)
    test = problem.subject_to(ball=lambda b: cp.norm(b) <= radius).solve().test_constraint("ball")
    assert test.p_value == pytest.approx(stats.chi2.sf(9, count), rel=0.02)


def test_the_summary_warns_of_a_false_constraint():
    X, y = sample(8)
    assert "contradict" in repr(cs.regression(X, y - 5 * X[:, 0]).subject_to(up=lambda b: b >= 0).solve())
    assert "contradict" not in repr(cs.regression(X, y).subject_to(up=lambda b: b >= 0).solve())


def test_a_joint_test_keeps_its_level_on_few_clusters():
    rng = np.random.default_rng(9)
    firm = np.repeat(np.arange(12), 5)
    X = rng.normal(size=(12, 4))[firm]
    responses = rng.normal(size=(150, 12))[:, firm] + rng.normal(size=(150, 60))
    tests = [cs.regression(X, y, cluster=firm).solve().test((np.eye(5)[1:], np.zeros(4))) for y in responses]
    assert np.mean([test.p_value < 0.05 for test in tests]) <= 0.08


@pytest.mark.parametrize("hypothesis", ["x9 = 0", "x0 * x1 = 1", "1 = 1", "x0 >= 0", "", 3])
def test_a_bad_hypothesis_is_refused(hypothesis):
    with pytest.raises(cs.InputError, match="hypothesis"):
        cs.regression(*sample(0)).solve().test(hypothesis)


def test_what_cannot_be_tested_is_refused_with_its_cause():
    fit = cs.regression(*sample(0), cluster=np.arange(60) % 3).subject_to(fixed=lambda b: b[0] == 0).solve()
    with pytest.raises(cs.InputError, match="'fixed'"):
        fit.test_constraint("other")
    with pytest.raises(cs.NoEstimateError, match="equality constraints decide"):
        fit.test("x0 = 1")
    with pytest.raises(cs.NoEstimateError, match="Test fewer"):
        fit.test("Intercept = 0, x1 = 0, x2 = 0, x3 = 0")


def test_a_few_normals_at_a_time_leave_what_all_of_them_do():
    rng = np.random.default_rng(0)
    normals = np.vander(np.linspace(0, 1, 500), 6).T
    normals /= np.linalg.norm(normals, axis=0)
    for direction in [*rng.normal(size=(5, 6)), normals[:, 7] + normals[:, 301]]:
        expected = direction - normals @ optimize.nnls(normals, direction, maxiter=10_000)[0]
        assert _beyond_cone(normals, direction) == pytest.approx(expected, abs=1e-7)
