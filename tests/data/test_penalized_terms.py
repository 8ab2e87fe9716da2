"""Smooth and pooled terms bring the columns and penalties of their textbook forms, and take shapes."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import BSpline

import cvxstat as cs
from cvxstat.data.model_data import read_model
from cvxstat.linalg.matrix import Codes

rng = np.random.default_rng(5)
N = 200
DATA = pd.DataFrame(
    {
        "x": np.r_[0, 10, rng.uniform(0, 10, N - 2)],
        "z": rng.normal(size=N),
        "g": rng.choice(list("abc"), N),
        "k": rng.integers(0, 6, N),
    }
)
DATA["y"] = (DATA.x - 3) ** 2 / 10 + rng.normal(size=N)


def read(formula, frame=DATA):
    return read_model(formula, frame, absorb=True, penalize=True)


def fitted(data, strength, *shapes):
    """The penalised least-squares predictor, from cvxpy."""
    *parts, intercept = data.columns.variables()
    b = cp.hstack(parts)
    penalty = sum(cp.sum_squares(b[term.ridge]) for term in data.columns.penalized)
    loss = cp.sum_squares(data.X.explicit() @ b + intercept - data.y)
    cp.Problem(cp.Minimize(loss + strength * penalty), [c for shape in shapes for c in shape(parts[0])]).solve(
        "CLARABEL"
    )
    return lambda **rows: data.columns.matrix(rows).times(b.value) + intercept.value


def test_a_ridge_on_a_curve_is_the_p_spline():
    data = read("y ~ s(x, k=13)")
    B = BSpline.design_matrix(DATA.x, np.arange(-3.0, 14), 3).toarray()
    D = np.diff(np.eye(13), 2, axis=0)
    expected = B @ np.linalg.solve(B.T @ B + 7 * D.T @ D, B.T @ DATA.y)
    assert_allclose(fitted(data, 7)(x=DATA.x), expected, atol=1e-6)
    assert_allclose(data.X.to_dense().mean(axis=0), 0, atol=1e-12)


def test_a_curve_goes_on_along_its_tangent():
    columns = read("y ~ s(x)").columns
    for end, step in [(0, -1), (10, 1)]:
        inside, at, beyond = columns.matrix({"x": end + step * np.array([-1e-6, 0, 5])}).to_dense()
        assert_allclose((beyond - at) / 5, (at - inside) / 1e-6, atol=1e-4)


@pytest.mark.parametrize(
    ("terms", "plain", "ranks"),
    [
        ("s(x, strength=2) + z + s(k)", ["z"], {"s(x)": 18, "s(k)": 4}),
        (". - k + s(x, k=5) + (1 | g)", ["z"], {"s(x)": 3, "(1 | g)": 3}),
        ("s(x, by=g, k=5)", ["g[T.b]", "g[T.c]"], {"s(x):g[a]": 3, "s(x):g[b]": 3, "s(x):g[c]": 3}),
        ("s(x, k=5) + s(x, k=5, by=g) | g", [], {"s(x)": 3, "s(x):g[T.b]": 3, "s(x):g[T.c]": 3}),
        ("s(log(x + 1), by=z, k=6)", ["z"], {"s(log(x + 1)):z": 4}),
        ("(1 | g/k) + x", ["x"], {"(1 | g)": 3, "(1 | g:k)": 18}),
        ("(x || k) | g", [], {"(1 | k)": 6, "(0 + x | k)": 6}),
    ],
)
def test_each_term_brings_its_penalty(terms, plain, ranks):
    data = pickle.loads(pickle.dumps(read(f"y ~ {terms}")))
    columns, penalized = data.columns, data.columns.penalized
    assert {term.name: term.rank for term in penalized} == ranks
    assert list(columns.names[: penalized[0].columns.start]) == plain
    assert [term.columns.stop for term in penalized] == [*(t.columns.start for t in penalized[1:]), data.X.shape[1]]
    assert penalized[0].strength == (2 if "strength" in terms else None)
    for term in penalized:
        assert columns.positions(term.name) == list(range(data.X.shape[1]))[term.columns]
    assert_allclose(columns.matrix(DATA[:4]).to_dense(), data.X.to_dense()[:4], atol=1e-12)


def test_the_curve_of_a_level_is_zero_at_the_others():
    data, curve = read("y ~ s(x, by=g)"), read("y ~ s(x)").X.to_dense()
    for level, term in zip("abc", data.columns.penalized, strict=True):
        assert_allclose(data.X.to_dense()[:, term.columns], curve * (DATA[["g"]] == level).to_numpy())


@pytest.mark.parametrize("dtype", [object, pd.CategoricalDtype(list("cba"), ordered=True)])
def test_pooled_levels_are_codes_and_a_new_one_gets_nothing(dtype):
    data = read("y ~ (1 | g) + (0 + z | g:k)", DATA.astype({"g": dtype}))
    assert all(isinstance(block, Codes) for block in data.X.blocks)
    intercepts, slopes = data.columns.penalized
    assert_allclose(data.X.to_dense()[:, intercepts.columns], pd.get_dummies(DATA.g)[intercepts.levels])
    new = data.columns.matrix({"g": ["b", "b", "new"], "k": [2, 9, 2], "z": [5.0] * 3}).to_dense()
    assert_allclose(new.sum(axis=1), [6, 1, 0])
    assert slopes.levels[new[0, slopes.columns].argmax()] == ("b", 2)


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ("(x | g)", "correlated slopes"),
        ("(0 + x + z | g)", "correlated slopes"),
        ("s(x, z)", "surface"),
        ("s(x):g", "by=g"),
        ("I(2 * s(x))", "term of its own"),
        ("x:(1 | g)", "on its own"),
        ("(0 + g | k)", "one number"),
        ("(1 | z)", "continuous"),
        ("s(g)", "needs a number"),
        ("s(1 * (x > 2))", "two values"),
        ("s(x, k=3)", "at least 4"),
        ("s(x, bs='cr')", "bs"),
    ],
)
def test_what_is_not_built_is_named(terms, cause):
    with pytest.raises(cs.InputError, match=cause):
        read(f"y ~ {terms}")


@pytest.mark.parametrize("term", ["s(x)", "(1 | g)"])
def test_a_model_that_would_lose_the_penalty_refuses_the_term(term):
    with pytest.raises(cs.InputError, match="smooth or pooled"):
        cs.optimal_design(f"~ {term}", DATA)


def test_a_curve_keeps_its_shape_beyond_the_data():
    curve = fitted(read("y ~ s(x)"), 1, cs.increasing("x"), cs.convex("x"))(x=np.linspace(-20, 30, 500))
    assert np.diff(curve).min() > -1e-7
    assert np.diff(curve, 2).min() > -1e-7
    assert np.ptp(curve) > 5


@pytest.mark.parametrize("high", [10, 40, np.inf])
def test_a_shape_on_part_of_a_curve(high):
    curve = fitted(read("y ~ s(x)"), 1, cs.increasing("x", over=(2, high)))(x=np.linspace(0, 20, 101))
    assert np.diff(curve[10:]).min() > -1e-7
    assert curve[0] > curve[10] + 0.3


def test_a_shape_holds_at_each_pooled_level_and_at_a_new_one():
    predict = fitted(
        read("y ~ z + (0 + z | g)", DATA.assign(y=DATA.z * np.where(DATA.g == "a", 1, -3))), 1, cs.increasing("z")
    )
    slopes = predict(g=list("abcq"), z=[1.0] * 4) - predict(g=list("abcq"), z=[0.0] * 4)
    assert slopes.min() > -1e-7
    assert slopes[0] > 0.5
