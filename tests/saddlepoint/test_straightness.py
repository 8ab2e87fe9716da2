"""The test for a bend in a clipped variable, and the refusal of codes for amounts."""

import pickle

import numpy as np
import pandas as pd
import pytest

import cvxstat as cs


def top_coded(response, seed=0, m=800):
    rng = np.random.default_rng(seed)
    income = rng.lognormal(0, 0.5, m)
    age = rng.normal(size=m) + income
    y = response(income) + age + 0.3 * income * rng.normal(size=m)
    return pd.DataFrame({"y": y, "income": income.clip(max=1.8), "age": age})


@pytest.mark.parametrize("scale", [None, 0.5])
def test_a_bend_warns_and_the_right_transform_does_not(scale):
    data = top_coded(lambda income: 3 * np.log(income), m=190)
    fit = cs.aml("y ~ income + age", data, operator={"income": cs.Clipped(high=1.8, scale=scale)}).solve()
    with pytest.warns(cs.AccuracyWarning, match="straight response.*'income'"):
        pickle.loads(pickle.dumps(fit)).to_frame()
    fit = cs.aml("y ~ log(income) * age", data, operator={"income": cs.Clipped(high=1.8)}).solve()
    assert fit.assumptions["straight response"].p_value > 0.01


def test_a_line_with_uneven_noise_is_rejected_at_the_tests_level():
    operator = {"income": cs.Clipped(high=1.8)}
    fits = [cs.aml("y ~ income + age", top_coded(np.positive, seed), operator=operator).solve() for seed in range(30)]
    p_values = np.array([fit.assumptions["straight response"].p_value for fit in fits])
    assert np.sum(p_values < 0.05) <= 4
    assert 0.3 < p_values.mean() < 0.7


@pytest.mark.parametrize("codes", [[1, 2, 3, 4, 5], [0, 1, 2, 3, 4], [1, 2, 3, 5]])
def test_ranks_are_not_taken_for_amounts(codes):
    edges = [0, 2, 3, 4, 6, np.inf] if len(codes) == 5 else [0, 1.5, 2.5, 6, 9, np.inf]
    with pytest.raises(cs.InputError, match=r"'x0'.*look like codes"):
        cs.aml(np.tile(codes, 20), np.arange(20.0 * len(codes)), operator=cs.Banded(edges))


@pytest.mark.parametrize(("response", "bends"), [(np.positive, False), (np.log, True)])
def test_closed_bands_show_a_bend_that_errors_in_their_means_do_not_explain(response, bends):
    rng = np.random.default_rng(0)
    income = rng.gamma(3, size=20_000)
    edges = np.array([0, 1, 2, 3, 4, 6, np.inf])
    y = response(income) + 0.1 * rng.normal(size=len(income))
    fit = cs.aml(edges[np.digitize(income, edges) - 1], y, operator=cs.Banded(edges)).solve()
    assert (fit.assumptions["straight response"].p_value < 0.001) == bends
