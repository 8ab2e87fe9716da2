"""Shapes hold everywhere, give away next to nothing, and are refused where they cannot be enforced."""

import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import isotonic_regression, nnls

import cvxstat as cs
from cvxstat.data.model_data import read_model

rng = np.random.default_rng(1)
N = 300
DATA = pd.DataFrame(
    {"x": 0.2 + rng.gamma(2, size=N), "z": rng.uniform(1, 2, N), "side": rng.choice(list("lmr"), N)}
).assign(k=rng.choice([1, 2, 7], N))
DATA["y"] = DATA.x + 2 * np.sin(2 * DATA.x) * np.where(DATA.side == "l", 1, -0.5) * DATA.z + rng.normal(size=N)
GRID = np.linspace(DATA.x.min(), DATA.x.max(), 1201)
SHAPES = {"increasing": (1, 1), "decreasing": (1, -1), "convex": (2, 1), "concave": (2, -1)}


def bent(v):
    return np.abs(v - 2.345)


def capped(v):
    return np.maximum(v - 2.345, 0) ** 3


def rows_of(shape, columns):
    """The matrix R of the shape's inequalities R @ b >= 0."""
    b = columns.variables()[0]
    return np.vstack([np.zeros((0, b.size)), *(c.args[1].args[0].value.toarray() for c in shape(b))])


def least_squares(X, y, rows):
    """The exact optimum under rows @ b >= 0, by projection on the polar cone."""
    Q, R = np.linalg.qr(X - X.mean(axis=0))
    target = Q.T @ (y - y.mean())
    normals = np.linalg.solve(R.T, rows.T)
    lengths = np.linalg.norm(normals, axis=0)
    normals = normals[:, lengths > 1e-7 * lengths.max(initial=0)]
    normals /= np.linalg.norm(normals, axis=0)
    fitted = target + normals @ nnls(normals, -target, maxiter=10**5)[0] if normals.size else target
    return np.linalg.solve(R, fitted), np.sum((y - y.mean() - Q @ fitted) ** 2)


SMOOTH = [
    "bs(x, df=9)",
    "bs(x, df=5, degree=2)",
    "bs(x, df=5, degree=1)",
    "bs(x, df=8, degree=5)",
    "cr(x, df=6, constraints='center')",
    "poly(x, 6)",
    "x + I(x**2) + I(x**3)",
    "bs(np.log(x), df=6)",
    "x + np.log(x) + np.sqrt(x)",
    "x + np.maximum(x - 1.5, 0) + np.minimum(x, 3)",
    "x + bent(x)",
    "poly(x, 3) + capped(x)",
    "x + cc(x, df=4, constraints='center')",
    "side * bs(x, df=5)",
    "poly(x, 3) * z * C(side, Sum)",
    "poly(x, 2) * np.log(z)",
    "poly(x, 2) * poly(k, 2)",
    "x + I(x**2) + I(x**2 / z)",
]
STEPS = ["x + I(x > 2)", "C(pd.cut(x, [0, 1, 2, 3, 99]))", "bs(x, df=4, degree=0)", "x + np.floor(x / 3.3)"]


@pytest.mark.parametrize(
    ("terms", "kind"),
    [*itertools.product(SMOOTH, ["increasing", "convex", "concave"]), *itertools.product(STEPS, ["increasing"])],
)
def test_a_shape_holds_everywhere_and_costs_what_it_must(terms, kind):
    data = read_model(f"y ~ {terms}", DATA)
    order, sign = SHAPES[kind]
    partners = {"z": [DATA.z.min(), 1.5, DATA.z.max()], "side": list("lmr"), "k": [1, 2, 7]}
    partners = {name: values for name, values in partners.items() if name in data.columns.covariate_names}
    curves = [
        data.columns.matrix(pd.DataFrame({"x": GRID, **dict(zip(partners, setting, strict=True))})).to_dense()
        for setting in itertools.product(*partners.values())
    ]
    X = data.X.to_dense()
    coef, loss = least_squares(X, data.y, rows_of(getattr(cs, kind)("x"), data.columns))
    for curve in curves:
        rising = sign * np.diff(curve @ coef, order - 1)
        assert (np.maximum.accumulate(rising) - rising).max() <= 1e-7 * np.abs(rising).max() + 1e-10
    # Differences on a grid are necessary for the shape, so their optimum is a lower bound.
    necessary = sign * np.vstack([np.diff(curve, order, axis=0) for curve in curves])
    assert loss <= least_squares(X, data.y, necessary)[1] * (1 + 2e-3)


@pytest.mark.parametrize("kind", ["increasing", "convex", "concave"])
@pytest.mark.parametrize("terms", ["bs(x, df=7)", "cr(x, df=5, constraints='center')", "poly(x, 4)"])
@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-6, 0), (3600, 1.7e9)])
def test_a_straight_line_is_allowed_in_any_units(kind, terms, unit, origin):
    frame = pd.DataFrame({"x": origin + unit * DATA.x, "y": 2 * DATA.x})
    data = read_model(f"y ~ {terms}", frame)
    assert least_squares(data.X.to_dense(), data.y, rows_of(getattr(cs, kind)("x"), data.columns))[1] < 1e-8


def test_a_value_that_stands_out_counts():
    frame = pd.DataFrame({"x": np.repeat(np.arange(6.0), 2)}).assign(y=lambda d: d.x + 9 * (d.x == 3))
    fit = cs.regression("y ~ x + I(x**2 == 9)", frame).subject_to(up=cs.increasing("x")).solve()
    assert_allclose(fit.coef, [np.polyfit(frame.x, frame.y, 1)[0], 0], atol=1e-6)


BANDS = ["<25", "25-29", "30-35", "36-50", ">50"]
BANDED = pd.DataFrame({"band": np.resize(BANDS, 50), "y": np.resize([0, 1, 0.5, -1, -0.8], 50) + rng.normal(size=50)})


@pytest.mark.parametrize("term", ["band", "0 + band", "C(band, Sum)", "C(band, Treatment('30-35'))"])
def test_ordered_levels_give_isotonic_regression(term):
    expected = isotonic_regression(BANDED.groupby("band").y.mean()[BANDS], increasing=False).x
    ordered = BANDED.assign(band=pd.Categorical(BANDED.band, BANDS, ordered=True))
    for frame, order in ((BANDED, BANDS), (ordered, None)):
        fit = cs.regression(f"y ~ {term}", frame).subject_to(falls=cs.decreasing("band", order=order)).solve()
        assert_allclose(fit.predict(BANDED[:5]), expected, atol=1e-6)


def test_numeric_levels_stand_at_their_values():
    frame = pd.DataFrame({"k": [1, 2, 7, 20] * 2}).assign(y=lambda d: 3.0 * d.k + np.repeat([-1, 1], 4))
    for shape in (cs.convex, cs.concave):
        fit = cs.regression("y ~ C(k)", frame).subject_to(shape=shape("k")).solve()
        assert_allclose(fit.predict(frame), 3 * frame.k, atol=1e-5)


def test_plain_columns():
    X = DATA[["x", "z"]]
    expected = [0, np.polyfit(DATA.z, DATA.y, 1)[0]]
    for matrix, name in ((X, "x"), (X.to_numpy(), 0), (X.to_numpy(), "x0")):
        problem = cs.regression(matrix, DATA.y).subject_to(down=cs.decreasing(name), bowl=cs.convex(name))
        assert_allclose(problem.solve().coef, expected, atol=1e-7)


def test_a_matrix_of_coefficients():
    data = read_model("y ~ bs(x, df=5)", DATA)
    b, intercept = data.columns.variables(2)
    Y = np.c_[DATA.y, -DATA.y]
    constraints = [*cs.increasing("x")(b), b.at(DATA.nlargest(1, "x")) <= 4]
    cp.Problem(cp.Minimize(cp.sum_squares(b.at(DATA) - Y)), constraints).solve(solver="CLARABEL")
    curves = data.columns.matrix({"x": GRID}).times(b.value) + intercept.value
    assert np.diff(curves, axis=0).min() > -1e-7
    assert_allclose(curves[-1], [4, -DATA.y.mean()], atol=1e-3)


@pytest.mark.parametrize(
    ("terms", "shape", "message"),
    [
        ("x", cs.increasing("age"), "no variable named 'age'"),
        ("side", cs.increasing("side"), "'side' have no order"),
        ("side", cs.increasing("side", order=["l", "m"]), "lacks 'r'"),
        ("x", cs.increasing("x", order=[1, 2]), "'x' is a number"),
        ("bs(x, df=4) * bs(z, df=4)", cs.increasing("x"), "curve in 'z'"),
        ("cc(x, df=4)", cs.increasing("x"), "cyclic"),
        ("x + I(x > 2)", cs.convex("x"), "jumps"),
        ("I(x - x.mean())", cs.increasing("x"), "depends on the other rows"),
        ("x | C(k)", cs.increasing("k"), "'k' is absorbed"),
    ],
)
def test_what_cannot_be_enforced_is_named(terms, shape, message):
    with pytest.raises(cs.InputError, match=message):
        shape(read_model(f"y ~ {terms}", DATA, absorb=True).columns.variables()[0])


def test_a_bound_on_predictions_leaves_out_the_offset():
    far = pd.DataFrame({"x": [20.0], "side": ["m"]})
    fit = cs.regression("y ~ x + side", DATA, offset="z").subject_to(cap=lambda b: b.at(far) <= 3).solve()
    assert_allclose(fit.predict(far, offset=0), 3, rtol=1e-6)


def test_a_shape_on_a_stated_range():
    x = np.linspace(0, 4, 41)
    problem = cs.regression("y ~ x + I(x**2)", {"x": x, "y": -((x - 5) ** 2)})
    fit = problem.subject_to(up=cs.increasing("x", over=(1, 8))).solve()
    expected = np.polyfit((x - 8) ** 2, -((x - 5) ** 2), 1)[0]  # the peak moves to the end of the range
    np.testing.assert_allclose(fit.coef, [-16 * expected, expected], rtol=1e-6)
    steps = cs.regression("y ~ C(x)", {"x": [1, 2, 3], "y": [9.0, 4.0, 2.0]}).subject_to(
        up=cs.increasing("x", over=(2, 5))
    )
    np.testing.assert_allclose(steps.solve().predict({"x": [1, 2, 3]}), [9, 3, 3], rtol=1e-6)
    with pytest.raises(cs.InputError, match="finite ends"):
        problem.subject_to(up=cs.increasing("x", over=(1, np.inf)))
    with pytest.raises(cs.InputError, match="extrapolation"):
        cs.regression("y ~ bs(x, df=4)", {"x": x, "y": x}).subject_to(up=cs.increasing("x", over=(1, 8)))
    with pytest.raises(cs.InputError, match="over must be"):
        cs.increasing("x", over=(3, 1))
