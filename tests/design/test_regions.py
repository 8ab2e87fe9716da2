"""Designs without a list of candidates."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cvxstat as cs
from cvxstat.design.coordinate.hadamard import hadamard
from cvxstat.design.coordinate.monomials import with_monomials
from cvxstat.design.factories.inputs import Candidates

SURFACE = "~ a * b + I(a**2) + I(b**2)"
SQUARE = cs.region(a=(-1, 1), b=(-1, 1))


def surface(runs):
    a, b = runs["a"].to_numpy(), runs["b"].to_numpy()
    return np.column_stack([np.ones(len(a)), a, b, a * b, a**2, b**2])


def test_runs_leave_the_grid():
    design = pickle.loads(pickle.dumps(cs.optimal_design(SURFACE, SQUARE))).exact(6, rng=1)
    assert np.linalg.det(surface(design.runs)) ** 2 > 267.7  # Box and Draper (1971)


def test_runs_follow_a_curved_edge():
    disc = cs.region(a=(-1, 1), b=(-1, 1), where="a**2 + b**2 <= 1")
    runs = cs.optimal_design(SURFACE, disc).exact(6, rng=0).runs
    angles = 2 * np.pi * np.arange(5) / 5
    pentagon = pd.DataFrame({"a": np.r_[0, np.cos(angles)], "b": np.r_[0, np.sin(angles)]})
    assert runs.eval("a**2 + b**2").max() <= 1
    assert np.linalg.det(surface(runs)) ** 2 > 0.97 * np.linalg.det(surface(pentagon)) ** 2


@pytest.mark.parametrize("criterion", ["D", "A"])
def test_the_bound_holds_between_the_levels(criterion):
    formula = "~ x + I(x**2) + I(x**3) + x:kind"
    levels = {"kind": ["p", "q"]}
    design = cs.optimal_design(formula, cs.region(x=(-1, 2), **levels), criterion=criterion).exact(10, rng=0)
    fine = cs.optimal_design(formula, cs.candidates(x=(-1, 2, 601), **levels), criterion=criterion).solve()
    assert design.dual_value <= fine.primal_value
    assert design.dual_value == pytest.approx(fine.primal_value, rel=0.03, abs=0.15)


def test_no_bound_is_claimed_for_a_model_that_is_no_polynomial():
    problem = cs.nonlinear_design("top * x / (half + x)", cs.region(x=(0, 10)), at={"top": 1, "half": 2})
    design = problem.exact(2, rng=0)
    assert sorted(design.runs["x"]) == pytest.approx([10 * 2 / (10 + 2 * 2), 10], abs=0.02)
    assert (design.status, design.dual_value, design.efficiency) == ("feasible", -np.inf, 0)
    assert "no bound was proved" in repr(design)


@pytest.mark.parametrize(("n_factors", "n_runs"), [(23, 24), (30, 36)])
def test_screening_designs_are_orthogonal_and_proved(n_factors, n_runs):
    names = [f"x{j}" for j in range(n_factors)]
    design = cs.optimal_design("~ " + " + ".join(names), cs.region(dict.fromkeys(names, (0, 4)))).exact(n_runs, rng=0)
    X = np.c_[np.ones(n_runs), design.runs.to_numpy() / 2 - 1]
    np.testing.assert_array_equal(X.T @ X, n_runs * np.eye(n_factors + 1))
    assert (design.status, design.efficiency) == ("optimal", pytest.approx(1))


@pytest.mark.parametrize("order", [4, 8, 12, 16, 20, 28, 36, 40, 56, 76])
def test_hadamard_matrices(order):
    matrix = hadamard(order)
    np.testing.assert_array_equal(matrix.T @ matrix, order * np.eye(order))


def test_a_band_that_the_grid_misses():
    band = cs.region(a=(-1, 1), b=(-1, 1), where="abs(a - b - 0.03) <= 0.01")
    runs = cs.optimal_design("~ a + b", band).exact(4, rng=0).runs
    assert runs.eval("abs(a - b - 0.03)").between(0.009, 0.01).all()


def test_the_bound_for_many_factors_counts_the_whole_plots():
    names = [f"x{j}" for j in range(20)]
    problem = cs.optimal_design("~ " + " + ".join(names), cs.region(dict.fromkeys(names, (-1, 1))))
    design = problem.exact(32, whole_plots=8, hard=names[:5], rng=0, starts=2)
    assert design.dual_value == pytest.approx(6 * np.log(1 + 4))  # that of an orthogonal split plot


def test_blocks_and_plots_keep_to_the_condition():
    where = "(a < 0.5 | metal in ['Pt', 'Pd']) and not -2 < a + b < -1"
    problem = cs.optimal_design(
        "~ a * b + metal", cs.region(a=(-1, 1), b=(-1, 1), metal=["Ni", "Pd", "Pt"], where=where)
    )
    blocked, split = problem.exact(12, blocks=3, rng=0), problem.exact(12, whole_plots=6, hard=["a", "metal"], rng=0)
    for design in blocked, split:
        assert design.runs.eval(where).all()
        assert problem.evaluate(design.runs).value == pytest.approx(design.primal_value)
    assert (split.runs.groupby("whole_plot")[["a", "metal"]].nunique() == 1).all(axis=None)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cs.region(a=(0, 1), where="a > 2"), cs.InfeasibleError, "region is empty"),
        (lambda: cs.region(a=(0, 1), b=(0, 1), where="a + b == 1"), cs.InputError, "mixture"),
        (lambda: cs.region(a=(0, 1), where="c < 1"), cs.InputError, "where uses 'c'"),
        (lambda: cs.region(a=["x", "y"], where="a != 'z'"), cs.InputError, "'z'"),
        (lambda: cs.region(a=(0, 1), where="a + 1"), cs.InputError, "must compare"),
        (
            lambda: cs.optimal_design(SURFACE, cs.region(a=(0, 1), b=[0, 1])).exact(9),
            cs.NoEstimateError,
            "region spans",
        ),
        (lambda: cs.optimal_design(SURFACE, SQUARE).solve(), cs.InputError, "list of candidates"),
        (lambda: cs.optimal_design(SURFACE, SQUARE).subject_to(cap=lambda w: w <= 1), cs.InputError, "where="),
        (lambda: cs.optimal_design(SURFACE, SQUARE, criterion="E").exact(9), cs.InputError, "not E"),
    ],
)
def test_what_cannot_be_done_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_runs_slide_along_a_budget_to_its_corners():
    """The largest simplex in a simplex is itself. This one is a 500-millionth of its box."""
    names = [f"x{j}" for j in range(12)]
    total = " + ".join(names)
    region = cs.region(dict.fromkeys(names, (0, 1)), where=f"{total} <= 1")
    runs = cs.optimal_design(f"~ {total}", region).exact(13, rng=0).runs
    assert abs(np.linalg.det(np.c_[np.ones(13), runs])) == pytest.approx(1, abs=1e-3)
    assert region.sample.mean(axis=0) == pytest.approx(stats.beta(1, 12).mean(), rel=0.1)
    assert region.sample.std(axis=0) == pytest.approx(stats.beta(1, 12).std(), rel=0.1)


@pytest.mark.parametrize("ed50", [1e-3, 0.05, 25])
def test_a_dose_far_below_the_width_of_its_range(ed50):
    guess = {"e0": 0, "emax": 1, "ed50": ed50}
    problem = cs.nonlinear_design("e0 + emax * dose / (ed50 + dose)", cs.region(dose=(0, 10_000)), at=guess)
    middle = ed50 * 10_000 / (10_000 + 2 * ed50)
    assert sorted(problem.exact(3, rng=0).runs["dose"]) == pytest.approx([0, middle, 10_000], rel=0.02, abs=1e-6)


def test_runs_outside_the_region_are_a_violation():
    region = cs.region(a=(0, 1), b=(0, 1), dose=[1, 2], metal=["Ni", "Pt"], where="a + b <= 1 or metal == 'Pt'")
    problem = cs.optimal_design("~ a + b + dose + metal", region)
    inside = problem.exact(7, rng=0).runs
    outside = pd.DataFrame({"a": [1, -0.1, 0], "b": [1, 0, 0], "dose": [1, 1, 1.5], "metal": "Ni"})
    assert problem.evaluate(inside).violation == 0
    assert problem.evaluate(pd.concat([inside, outside])).violation == pytest.approx(0.3)


@pytest.mark.parametrize(
    "formula",
    ["~ (a + b + metal)**3 + I(a**2)", "~ 0 + poly(a, 3) * C(n) + I((a + b)**2 / 3)", "~ scale(b):np.log(n) + a"],
)
def test_monomials_agree_with_the_formula(formula):
    region = cs.region(a=(300, 400), b=(-1e-3, 5e-3), n=[1, 2, 7], metal=["Ni", "Pd", "Pt"])
    candidates = Candidates.read(formula, region)
    monomials, expected = with_monomials(candidates).shortcut, candidates.points.regressors
    errors = monomials(region.sample).regressors - expected
    assert np.all(np.abs(errors) <= 1e-12 * np.abs(expected).max(axis=1))


def test_a_condition_on_names_with_spaces():
    region = cs.region({"feed rate": (0, 1), "b": (0, 1)}, where="`feed rate` + b <= 1")
    runs = cs.optimal_design("~ `feed rate` + b", region).exact(3, rng=0).runs
    assert sorted(runs.to_numpy().tolist()) == [[0, 0], [0, 1], [1, 0]]
