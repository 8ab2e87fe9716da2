import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import optimize, stats

import cvxstat as cs

BOX = np.r_[np.eye(2), -np.eye(2)]
COV = np.array([[1, 0.5], [0.5, 2]])


def assert_is_a_law(worst, mean, cov):
    deviations = worst.points - mean
    assert worst.probabilities.min() > 0
    assert worst.probabilities.sum() == pytest.approx(1)
    np.testing.assert_allclose(worst.probabilities @ deviations, 0, atol=1e-9)
    np.testing.assert_allclose((deviations.T * worst.probabilities) @ deviations, cov, atol=1e-9)


@pytest.mark.parametrize("distance", [0.01, 1, 30, 1e7])
def test_cantellis_inequality_in_any_direction(distance):
    a = np.array([1, -2])
    worst = cs.chebyshev_bound([5, 1], COV, A=a, b=3 + distance * np.sqrt(a @ COV @ a)).solve()
    assert (worst.status, worst.bound) == ("optimal", pytest.approx(1 / (1 + distance**2), rel=1e-6, abs=0))
    assert_is_a_law(worst, [5, 1], COV)


@pytest.mark.parametrize("solver", [None, "CLARABEL", "SCS"])
def test_the_ellipsoid_lies_inside_and_the_law_attains_its_mean(solver):
    limits = np.array([3, 4, 2, 5])
    problem = cs.chebyshev_bound([0, 0], COV, A=BOX, b=limits)
    worst = problem.solve(solver=solver)
    widths = np.sqrt(np.diag(BOX @ np.linalg.inv(worst.matrix) @ BOX.T))
    assert (BOX @ worst.center + widths <= limits + 1e-9).all()
    assert np.trace(worst.matrix @ COV) + worst.center @ worst.matrix @ worst.center == pytest.approx(worst.bound)
    assert worst.probabilities @ (worst.points @ BOX.T > limits - 1e-9).any(axis=1) == pytest.approx(worst.bound)
    assert_is_a_law(worst, [0, 0], COV)
    assert problem.certify((worst.center, worst.matrix)).status == "optimal"
    assert problem.certify((worst.center, worst.matrix / 2)).broken == ("inside",)


@pytest.mark.parametrize("limits", [[0.5, 0.5, 0.5, 0.5], [-1, 4, 3, 4], [0, 4, 3, 4]])
def test_a_small_or_distant_polyhedron_can_always_be_left(limits):
    worst = cs.chebyshev_bound([0, 0], COV, A=BOX, b=limits).solve()
    assert (worst.status, worst.bound, worst.matrix) == ("optimal", 1, None)
    assert_is_a_law(worst, [0, 0], COV)


def test_variables_match_by_name():
    cov = pd.DataFrame(COV, ["u", "v"], ["u", "v"])
    worst = cs.chebyshev_bound(pd.Series({"v": 1, "u": 0}), cov, A=pd.DataFrame({"v": [1]}), b=3).solve()
    assert worst.bound == pytest.approx(2 / 6)
    law = cs.Gaussian(scale=pd.Series({"u": 1, "v": 2}))
    assert cs.chernoff_bound(law, A=pd.Series({"v": 1, "u": 0}), b=-4).solve().primal_value == pytest.approx(-2)


@pytest.mark.parametrize(
    ("law", "A", "b", "logarithm"),
    [
        (cs.Gaussian(loc=[1, 0], cov=COV), [[0, -1]], -30, -(30**2) / 4),
        (cs.Gaussian(), -np.eye(2), [-3, 4], -4.5),
        (cs.Gaussian(), [[1, 1]], 5, 0),
        (cs.Exponential(scale=2), [[-1]], -480, 1 - 240 + np.log(240)),
        (cs.Exponential(scale=-1), -np.ones(10), 1e-10, 10 * (1 + np.log(1e-11))),
        (cs.Uniform(half_width=1), -np.ones(20), -20 + 2**-12, 20 * (1 + np.log(2**-12 / 40))),
    ],
)
def test_chernoffs_bound_keeps_its_digits(law, A, b, logarithm):
    found = cs.chernoff_bound(law, A=A, b=b).solve()
    assert found.status == "optimal"
    assert found.bound == pytest.approx(np.exp(logarithm), rel=1e-8, abs=0)


def test_chernoffs_bound_on_a_laplace_tail():
    found = cs.chernoff_bound(cs.Laplace(scale=1), A=[-1], b=-240).solve()
    tilt = optimize.brentq(lambda t: 2 * t / (1 - t * t) - 240, 0, 1 - 1e-9, xtol=1e-15)
    assert found.primal_value == pytest.approx(-np.log1p(-(tilt**2)) - 240 * tilt, abs=1e-9)
    assert (found.multipliers, found.point) == (pytest.approx([tilt]), pytest.approx([240]))
    assert stats.laplace.sf(240) < found.bound < 1e-100


@pytest.mark.parametrize(
    ("law", "A", "b"),
    [(cs.Uniform(), [[-1, -1]], -3), (cs.Exponential(), [[1, 1]], 0), (cs.Gaussian(), [[1], [-1]], [-1, -1])],
)
def test_an_event_without_mass_has_the_bound_0(law, A, b):
    found = cs.chernoff_bound(law, A=A, b=b).solve()
    assert (found.status, found.bound, found.gap) == ("optimal", 0, 0)
    assert "bound" in repr(found)


@pytest.mark.parametrize(
    "problem",
    [
        cs.chebyshev_bound([1, 0], COV, A=BOX, b=[3, 4, 3, 4]),
        cs.chebyshev_bound(0, 1, A=[1], b=2),
        cs.chernoff_bound(cs.Gaussian(loc=1, cov=COV), A=-np.eye(2), b=[-3, -4]),
        cs.chernoff_bound(cs.Laplace(scale=[1, 2]), A=-np.eye(2), b=[-3, -4]),
        cs.chernoff_bound(cs.Exponential(scale=-2), A=[1, 2], b=-20),
    ],
)
def test_every_form_has_the_same_value(problem):
    found = pickle.loads(pickle.dumps(problem.solve()))
    for dual in (False, True):
        assert problem.to_cvxpy(dual=dual).solve(solver="CLARABEL") == pytest.approx(found.primal_value, rel=1e-6)
    assert problem.solve(solver="CLARABEL").status == "optimal"
    assert "at most" in found.plot(Figure().subplots()).get_title()
    assert "**Dual**" in problem._repr_markdown_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.chebyshev_bound([0, 0], np.ones((2, 2)), A=BOX, b=1), "positive definite"),
        (lambda: cs.chebyshev_bound([0, 0], COV, A=[1, 2, 3], b=1), "each of the 2 variables"),
        (lambda: cs.chebyshev_bound([0, 0], COV, A=BOX, b=[1, 2]), "each of the 4 rows"),
        (lambda: cs.chebyshev_bound([0, 0], COV, A=[0, 0], b=1), "Row 0 of A"),
        (lambda: cs.chernoff_bound(cs.Huber(), A=[1], b=-1), "no cumulant"),
        (lambda: cs.chernoff_bound(stats.norm(), A=[1], b=-1), "one of cvxstat's"),
        (lambda: cs.chernoff_bound(cs.Gaussian(cov=COV), A=[1], b=-1), "cov of law"),
        (lambda: cs.chernoff_bound(cs.Uniform(), A=[1], b=-0.5).to_cvxpy(), "no atom"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(cs.InputError, match=message):
        call()


@pytest.mark.parametrize("limit", [3.0, 3e4])
def test_a_quadratic_without_a_cross_term_needs_only_the_variances(limit):
    problem = cs.chebyshev_bound([0, 0], COV, A=BOX, b=limit).subject_to(apart=lambda Q: Q[0, 1] == 0)
    worst = problem.solve()
    assert (worst.status, worst.binding) == ("optimal", ("apart",))
    assert worst.bound == pytest.approx(np.trace(COV) / limit**2, rel=1e-7)  # the union of two classical bounds
    assert_is_a_law(worst, [0, 0], COV)
    assert worst.probabilities[worst.outside].sum() < worst.bound


CHEBYSHEV = cs.chebyshev_bound([1, 0], COV, A=BOX, b=[5, 4, 3, 6])
CHERNOFF = cs.chernoff_bound(cs.Laplace(scale=2), A=[[-1, -1], [-3, 1]], b=[-20, -35])


@pytest.mark.parametrize("solver", [None, "CLARABEL"])
@pytest.mark.parametrize(
    ("problem", "constraint"),
    [
        (CHEBYSHEV, lambda Q: Q[2, 2] >= 0.3),
        (CHEBYSHEV, lambda Q: Q[2, 2] >= 1.5),
        (CHEBYSHEV, lambda Q: cp.norm(Q[0, :2] - [0.2, 0.1]) <= 0.05),
        (CHEBYSHEV, lambda Q: cp.lambda_max(Q[:2, :2] + COV) <= 2.25),
        (CHERNOFF, lambda u: u[0] <= 0.1),
        (CHERNOFF, lambda u: u[1] >= 0.12),
        (CHERNOFF, lambda u: cp.norm(u) <= 0.1),
    ],
)
def test_constrained_bounds_agree_with_cvxpy(problem, constraint, solver):
    problem = problem.subject_to(held=constraint)
    plain, found = problem.to_cvxpy(), problem.solve(solver=solver)
    assert found.status == "optimal"
    assert found.primal_value == pytest.approx(plain.solve(solver="CLARABEL"), rel=1e-6)
    assert found.duals["held"] == pytest.approx(plain.constraints[-1].dual_value, rel=1e-2)
    if plain.constraints[-1].expr.is_affine():
        assert problem.to_cvxpy(dual=True).solve(solver="CLARABEL") == pytest.approx(plain.value, rel=1e-6)


def test_a_proof_that_breaks_a_constraint_is_named():
    free = CHEBYSHEV.solve()
    assert CHEBYSHEV.subject_to(high=lambda Q: Q[2, 2] >= 0.3).certify((free.center, free.matrix)).broken == ("high",)
    assert CHERNOFF.subject_to(low=lambda u: u <= 0.1).certify(CHERNOFF.solve().multipliers).broken == ("low",)


def test_constraints_that_leave_no_proof_are_named():
    with pytest.raises(cs.InfeasibleError, match="'flat' cannot hold together with a quadratic"):
        CHEBYSHEV.subject_to(flat=lambda Q: cp.trace(Q) <= 0.01).solve()
    with pytest.raises(cs.InfeasibleError, match="'steep' cannot hold together with multipliers"):
        CHERNOFF.subject_to(steep=lambda u: u >= 1).solve()
    with pytest.raises(cs.NoEstimateError, match="no mass"):
        cs.chernoff_bound(cs.Exponential(scale=1), A=[1], b=-1).subject_to(low=lambda u: u <= 1).solve()
