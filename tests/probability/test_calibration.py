import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import cvxstat as cs

RNG = np.random.default_rng(0)
SAMPLE = pd.DataFrame(
    {
        "sex": RNG.choice(["f", "m"], 60),
        "region": RNG.choice(["east", "north", "west"], 60),
        "age": RNG.uniform(20, 70, 60),
        "w": RNG.uniform(10, 30, 60),
    },
    index=np.arange(60)[::-1] * 2,
)
COUNTS = {"sex": {"m": 550, "f": 650}, "region": {"east": 400, "north": 380, "west": 420}}
TOTALS = COUNTS | {"age": 55_000}


def test_raking_is_iterative_proportional_fitting():
    w = SAMPLE["w"]
    for _ in range(30):
        for name, counts in COUNTS.items():
            w = w * SAMPLE[name].map(pd.Series(counts) / w.groupby(SAMPLE[name]).sum())
    found = pickle.loads(pickle.dumps(cs.calibrate(SAMPLE, COUNTS, weights="w").solve()))
    pd.testing.assert_series_equal(found.to_frame()["weight"], w, check_names=False, rtol=1e-9)
    prices = found.duals["totals"]
    assert prices["region", "east"] == 0
    np.testing.assert_allclose(np.log(found.ratios), -sum(SAMPLE[name].map(prices[name]) for name in COUNTS))
    assert "effective size" in repr(found)
    assert found.plot(Figure().subplots()).get_ylabel() == "rows"


def test_squares_give_the_regression_estimator():
    X, d = np.c_[SAMPLE["sex"] == "f", SAMPLE["sex"] == "m", SAMPLE["age"]], SAMPLE["w"].to_numpy()
    expected = d * (1 + X @ np.linalg.solve((X.T * d) @ X, [650, 550, 80_000] - d @ X))
    found = cs.calibrate(SAMPLE, {"sex": COUNTS["sex"], "age": 80_000}, weights=d, distance="squares").solve()
    assert expected.min() < 0
    np.testing.assert_allclose(found.weights, expected)


@pytest.mark.parametrize("distance", ["entropy", "squares"])
@pytest.mark.parametrize("bounds", [None, (0.5, 1.8)])
def test_every_form_has_the_same_value(distance, bounds):
    weights = SAMPLE["w"] * (np.arange(60) > 0)
    problem = cs.calibrate(SAMPLE, TOTALS, weights=weights, distance=distance, bounds=bounds)
    problem = problem.subject_to(cap=lambda w: w <= 32)
    found = problem.solve()
    assert (found.status, found.binding, found.weights[0]) == ("optimal", ("cap",), 0)
    assert problem.solve(solver="CLARABEL").status == "optimal"
    assert problem.certify(found.to_frame()["weight"].sort_index()).status == "optimal"
    assert "totals" in problem.certify(weights).broken
    for dual in (False, True):
        assert problem.to_cvxpy(dual=dual).solve(solver="CLARABEL") == pytest.approx(found.primal_value, rel=1e-5)
    assert "**Dual**" in problem._repr_markdown_()


def test_cells_default_weights_and_empty_levels():
    cells = pd.Series(np.arange(6.0), pd.MultiIndex.from_product([["f", "m"], ["east", "north", "west"]])) * 1e7
    found = cs.calibrate(SAMPLE, {("sex", "region"): cells, "sex": {"f": 3e7, "m": 12e7, "x": 0}}).solve()
    assert found.status == "optimal"
    assert found.design_weights == pytest.approx(np.full(60, 15e7 / 60))
    sums = found.to_frame()["weight"].groupby([SAMPLE["sex"], SAMPLE["region"]]).sum()
    assert sums.tolist() == pytest.approx(cells.tolist())


@pytest.mark.parametrize(
    ("totals", "options", "message"),
    [
        (TOTALS | {"sex": {"f": 650, "m": 551}}, {}, "'sex' and 'region'.*1201 and 1200"),
        (TOTALS | {"age": 90_000}, {}, "'(sex|region)' and 'age'.*not negative"),
        (TOTALS | {"age": -1}, {}, "totals of 'age' cannot"),
        (TOTALS | {"age": 75_000}, {"bounds": (0.6, 1.5), "distance": "squares"}, "'age' cannot.*0.6 and 1.5"),
        (TOTALS | {"twice": 100_000}, {"distance": "squares"}, "'age' and 'twice'.*any weights"),
        (TOTALS | {"twice": 110_001}, {}, "'age' and 'twice'"),
    ],
)
def test_totals_that_cannot_be_met_are_named(totals, options, message):
    with pytest.raises(cs.InfeasibleError, match=message):
        cs.calibrate(SAMPLE.assign(twice=2 * SAMPLE["age"]), totals, weights="w", **options).solve()


@pytest.mark.parametrize(
    ("sample", "totals", "options", "message"),
    [
        (SAMPLE, {"sex": {"f": 650}}, {}, "has 'm' in 'sex'"),
        (SAMPLE, {"sex": {"f": 1, "m": 1, "x": 1}}, {}, "counts 'x', which no row"),
        (SAMPLE, {"sex": 1200}, {}, "dict by level"),
        (SAMPLE, {"agee": 1200}, {}, "'agee'"),
        (SAMPLE, {"sex": {"f": 1, "m": -1}}, {}, "must not be negative"),
        (SAMPLE.assign(sex=SAMPLE["sex"].where(SAMPLE.index != 8)), COUNTS, {}, "missing value in 'sex', row 8"),
        (SAMPLE.assign(age=np.nan), TOTALS, {}, "column 'age'"),
        (SAMPLE, TOTALS, {"weights": SAMPLE["w"].sort_index()}, "index"),
        (SAMPLE, TOTALS, {"bounds": (2, 1)}, "exceeds"),
        (SAMPLE, TOTALS, {"bounds": 2}, "pair"),
        (SAMPLE.to_numpy(), TOTALS, {}, "frame"),
    ],
)
def test_bad_input_names_its_cause(sample, totals, options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.calibrate(sample, totals, **options)


def test_a_curved_constraint_on_every_weight_beside_dependent_totals():
    sample = pd.concat([SAMPLE] * 5, ignore_index=True).assign(w=lambda frame: frame["w"] / 5)
    free = cs.calibrate(sample, COUNTS, weights="w").solve()
    problem = cs.calibrate(sample, COUNTS, weights="w")
    problem = problem.subject_to(even=lambda w: cp.sum_squares(w) <= 0.97 * free.weights @ free.weights)
    found = problem.solve()
    assert (found.status, found.binding) == ("optimal", ("even",))
    prices = sum(sample[name].map(found.duals["totals"][name]) for name in COUNTS)
    np.testing.assert_allclose(np.log(found.ratios) + 2 * found.duals["even"] * found.weights, -prices, atol=1e-6)


def test_a_large_offset_in_a_column_changes_only_the_grand_totals_price():
    plain = cs.calibrate(SAMPLE, TOTALS, weights="w").solve()
    problem = cs.calibrate(SAMPLE.assign(age=SAMPLE["age"] + 1e9), TOTALS | {"age": 55_000 + 1200e9}, weights="w")
    found = problem.solve()
    assert (found.status, found.weights) == ("optimal", pytest.approx(plain.weights))
    np.testing.assert_allclose(found.margins @ found.duals["totals"].to_numpy(), -np.log(found.ratios), atol=1e-6)
    assert problem.certify(cs.calibrate(SAMPLE, COUNTS, weights="w").solve().weights).broken == ("totals",)


def test_a_column_of_zeros_has_no_other_total():
    with pytest.raises(cs.InfeasibleError, match="'none'"):
        cs.calibrate(SAMPLE.assign(none=0), {"none": 1}).solve()


def test_a_fits_errors_count_a_total_whatever_its_offset():
    rng = np.random.default_rng(0)
    hours = rng.normal(size=200)
    errors = []
    for offset in (0, 1e9):
        sample = pd.DataFrame({"time": hours + offset, "y": hours + np.arange(200) % 3 / 10, "g": np.arange(200) % 2})
        raked = cs.calibrate(sample, {"g": {0: 500, 1: 500}, "time": 1000 * (offset + 0.1)}).solve()
        errors.append(cs.regression("y ~ 1", sample, weights=raked).solve().to_frame()["stderr"].iloc[0])
    assert errors[1] == pytest.approx(errors[0], rel=1e-4)


@pytest.mark.parametrize("iterations", [1, 300])
def test_raking_on_many_levels_is_iterative_proportional_fitting(iterations, monkeypatch):
    monkeypatch.setattr("cvxstat.probability.routes.dual_newton.MOST_ITERATIONS", iterations)
    rng = np.random.default_rng(1)
    sample = pd.DataFrame(rng.integers(150, size=(3000, 2)), columns=["a", "b"]).astype("category")
    totals = {name: pd.Series(rng.gamma(9, size=3000)).groupby(sample[name], observed=True).sum() for name in sample}
    totals["b"] *= totals["a"].sum() / totals["b"].sum()
    w = np.ones(3000)
    for _ in range(30):
        for name, counts in totals.items():
            codes = sample[name].cat.codes
            w *= (counts.to_numpy() / np.bincount(codes, w))[codes]
    np.testing.assert_allclose(cs.calibrate(sample, totals).solve().weights, w, rtol=1e-9)
    with pytest.raises(cs.InfeasibleError):
        cs.calibrate(sample, totals, bounds=(0.99, 1.01)).solve()
