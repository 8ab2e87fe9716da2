"""A formula is R's model, or is refused with what to write."""

import formulaic
import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import cvxstat as cs
from cvxstat.data.model_data import read_model

rng = np.random.default_rng(4)
N = 150
DATA = pd.DataFrame(
    {
        "x": rng.uniform(1, 5, N),
        "z": rng.normal(size=N),
        "g": rng.choice(list("abc"), N),
        "k": rng.integers(0, 3, N),
        "on": rng.random(N) < 0.5,
        "y": rng.normal(size=N),
    }
)


def full_matrix(formula, frame=DATA, **options):
    data = read_model(formula, frame, **options)
    return np.c_[np.ones((len(data.y), int(data.columns.has_intercept))), data.X.to_dense()]


def assert_same_span(ours, theirs):
    ranks = [np.linalg.matrix_rank(columns) for columns in (ours, theirs, np.c_[ours, theirs])]
    assert len(set(ranks)) == 1


def formulas(*atoms):
    def joined(parts):
        pairs = st.builds("({}{}{})".format, parts, st.sampled_from("++:*/-"), parts)
        return pairs | st.builds("({} + {})**2".format, parts, parts)

    terms = st.recursive(st.sampled_from(atoms), joined, max_leaves=5)
    return st.builds("{}{}{}".format, st.sampled_from(["", "0 + "]), terms, st.sampled_from(["", "", " - 1"]))


def unless_arithmetic(read):
    """The refusals that a formula from `formulas` may meet."""
    try:
        return read()
    except cs.InputError as error:
        if not any(cause in str(error) for cause in ("I(", "nothing to estimate")):
            raise
    return None


@settings(max_examples=120, derandomize=True, deadline=None)
@given(formulas("x", "z", "g", "C(k)", "on", "I(x > 3)"))
def test_random_formulas_span_patsys_columns(terms):
    if (ours := unless_arithmetic(lambda: full_matrix(f"y ~ {terms}"))) is not None:
        theirs = np.asarray(patsy.dmatrix(terms, DATA))
        assert ours.shape == theirs.shape
        assert_same_span(ours, theirs)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(formulas("x", "z", "g", "C(k)"))
def test_random_formulas_have_formulaics_names_and_order(terms):
    if (data := unless_arithmetic(lambda: read_model(f"y ~ {terms}", DATA))) is not None:
        assert data.columns.with_intercept == tuple(formulaic.model_matrix(terms, DATA).columns)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y - z ~ x", "I(y - z)"),
        ("y / x ~ z", "I(y/x)"),
        ("y + z ~ x", "I(...)"),
        ("y ~ x - z", "no z to take"),
        ("y ~ . - zz", "no zz to take"),
        ("y ~ x / z", "I(x/z)"),
        ("y ~ 2 * x", "I(2*x)"),
        ("y ~ g * (x - 1)", "outermost"),
        ("y ~ x %in% g", "a:b"),
        ("y ~ x > 2", "I(...)"),
        ("y ~ x z", "'+' missing"),
        ("y ~ x +", "lacks a term"),
        ("y ~ (x + z", "parentheses"),
        ("y ~ x | g[k]", "absorbed slopes"),
        ("y ~ log(x, z)", "too many arguments"),
        ("y ~ np.maximum(x, k, z)", "too many arguments"),
        ("y ~ C(k^2)", "I(x**2)"),
        ("y ~ x + y", "explains itself"),
        ("y ~ x[k]", "C(firm):t"),
        ("y ~ x | g^k", "a:b"),
        ("y ~ x | g | z ~ k", "Instruments"),
        ("y ~ x | z", "continuous"),
        ("y ~ x | g:z", "continuous"),
        ("y ~ log(X)", "'on' and 'y'. Did you mean 'x'?"),
        ("y ~ scale(x * 0 + 0.1)", "constant"),
        ("y ~ bs(x * 0, df=4)", "constant"),
        ("y ~ poly(k, 3)", "only 3 distinct values"),
        ("y ~ bs(x, knots=[2, 7])", "knots must lie between"),
    ],
)
def test_what_the_manual_does_not_list_is_refused(formula, advice):
    with pytest.raises(cs.InputError) as caught:
        read_model(formula, DATA, absorb=True)
    assert advice in str(caught.value)


def test_what_looks_alike_is_accepted():
    assert read_model("y ~ . - z - k", DATA, cluster="k").columns.names == ("x", "g[T.b]", "g[T.c]", "on")
    assert len(read_model("y ~ x | C(z)", DATA, absorb=True).absorbed[0].levels) == N
    assert len(read_model("y ~ x | k", DATA.astype({"k": float}), absorb=True).absorbed[0].levels) == 3


def test_a_boolean_is_a_factor_of_two_levels():
    assert read_model("y ~ on * x", DATA).columns.names == ("on", "x", "on:x")
    data = read_model("y ~ 0 + on + on:x", DATA)
    assert data.columns.names == ("on[False]", "on[True]", "on[False]:x", "on[True]:x")
    assert_allclose(data.columns.matrix({"on": [1], "x": [3]}).to_dense(), [[0, 1, 0, 3]])


def test_booleans_add_as_numbers():
    expected = np.c_[1 * DATA.on + (DATA.x > 2), -1 * DATA.on]
    assert_allclose(full_matrix("y ~ I(on + (x > 2)) + I(-on)")[:, 1:], expected)


def test_knots_may_come_in_any_order():
    assert_allclose(full_matrix("y ~ bs(x, knots=[4, 2])"), patsy.dmatrix("bs(x, knots=[2, 4])", DATA), atol=1e-14)


@pytest.mark.parametrize("degree", [0, 3])
def test_a_spline_has_no_value_where_it_is_told_so(degree):
    term = f"bs(x, knots=[2], degree={degree}, upper_bound=4, extrapolation='na')"
    assert len(read_model(f"y ~ {term}", DATA, missing="drop").y) == (DATA.x <= 4).sum()


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("n_zeros", [12, 25])
def test_knots_that_tie_with_an_end_move_inside(n_zeros, sign):
    x = np.r_[np.zeros(n_zeros), np.arange(1.0, 43 - n_zeros)]
    quantiles = np.quantile(x, [0.25, 0.5, 0.75])
    moved = np.where(quantiles > 0, quantiles, quantiles[quantiles > 0][0] / 8)  # R's rule
    frame = {"x": sign * x, "y": x}
    ours = full_matrix("y ~ bs(x, df=6)", frame)
    assert np.linalg.matrix_rank(ours) == ours.shape[1]
    assert_same_span(ours, np.asarray(patsy.dmatrix(f"bs(x, knots={sorted((sign * moved).tolist())})", frame)))
