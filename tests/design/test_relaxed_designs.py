import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import cvxstat as cs

LINE = np.linspace(-1, 1, 201)
CONSTRAINTS = {
    "none": lambda w: [],
    "budget": lambda w: np.linspace(0, 1, w.size) @ w <= 0.3,
    "share": lambda w: cp.sum(w[::3]) == 0.5,
    "barred": lambda w: w[:5] == 0,
    "largest": lambda w: cp.max(w) <= 0.1,
    "ball": lambda w: cp.norm(w) <= 0.25,
    "near": lambda w: cp.norm1(w - np.eye(w.size)[0]) <= 0.8,
    "squares": lambda w: cp.sum(w**2) <= 0.06,
}
seeds, criteria, kinds = st.integers(0, 10**6), st.sampled_from("DAEcI"), st.sampled_from(list(CONSTRAINTS))


def polynomial(x, degree):
    return np.vander(x, degree + 1, increasing=True)


def quadratic(points):
    k = points.shape[1]
    crossed = [points[:, i] * points[:, j] for i in range(k) for j in range(i + 1)]
    return np.column_stack([np.ones(len(points)), points, *crossed])


def random_problem(seed, criterion, kind, m=80):
    rng = np.random.default_rng(seed)
    V, prior = rng.normal(size=(m, 1 + seed % 2, 3)), {"prior_information": np.diag([4.0, 1, 0]), "n_runs": 3}
    target = rng.normal(size=3) if criterion == "c" else None
    problem = cs.optimal_design(V, criterion=criterion, target=target, **(prior if seed % 3 == 0 else {}))
    return problem.subject_to(limit=CONSTRAINTS[kind])


def plain_value(problem):
    return problem.to_cvxpy().solve(solver="CLARABEL")


@pytest.mark.parametrize("kind", CONSTRAINTS)
@pytest.mark.parametrize(("seed", "criterion"), list(enumerate("DAEcI")))
def test_the_default_route_solves_the_cvxpy_form(seed, criterion, kind):
    problem = random_problem(seed, criterion, kind)
    design, optimum = problem.solve(), plain_value(problem)
    assert design.status == "optimal"
    assert [design.primal_value, design.dual_value] == pytest.approx([optimum] * 2, rel=2e-6, abs=2e-6)


@example(4722, "c", "share", "SCS")
@given(seeds, criteria, kinds, st.sampled_from(["CLARABEL", "SCS"]))
def test_routes_agree(seed, criterion, kind, solver):
    problem = random_problem(seed, criterion, kind, m=25)
    named = problem.solve(solver=solver)
    assert named.status == "optimal"
    assert named.primal_value == pytest.approx(problem.solve().primal_value, abs=1e-5)
    if named.solver_status == "optimal":  # SCS can run out of iterations at a point that is certified all the same
        assert named.solver_value == pytest.approx(named.primal_value, abs=1e-5)


@pytest.mark.filterwarnings("ignore::cvxstat.AccuracyWarning")
@given(seeds, criteria, kinds, st.integers(0, 60))
def test_the_bound_holds_wherever_a_route_stops(seed, criterion, kind, steps):
    problem = random_problem(seed, criterion, kind)
    stopped = problem.solve(solver="SCS", solver_options={"max_iters": steps}) if steps else problem.solve(time_limit=0)
    assert stopped.dual_value <= plain_value(problem) + 1e-6


@given(seeds, st.sampled_from("DI"))
def test_units_do_not_move_the_weights(seed, criterion):
    rng = np.random.default_rng(seed)
    V = rng.normal(size=(300, 3))
    plain, scaled = (cs.optimal_design(V * s, criterion=criterion).solve() for s in (1, 10.0 ** rng.integers(-8, 9, 3)))
    np.testing.assert_allclose(scaled.weights, plain.weights, atol=1e-7)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (1000, 1100), (1.7e9, 1.8e9)])
def test_a_quartic_is_d_optimal_on_the_legendre_points(low, high):
    coded = np.r_[LINE, -np.sqrt(3 / 7), np.sqrt(3 / 7)]
    design = cs.optimal_design(polynomial(low + (high - low) * (coded + 1) / 2, 4)).solve()
    assert list(design.support) == [0, 100, 200, 201, 202]
    np.testing.assert_allclose(design.weights[design.support], 0.2, atol=1e-8)


@pytest.mark.parametrize("offset", [1000, 20_000])
def test_a_nearly_singular_a_optimum_in_raw_units(offset):
    V = quadratic(np.random.default_rng(5).uniform(-50, 50, (20_000, 3)) + offset)
    design = cs.optimal_design(V, criterion="A").solve()
    triangle = np.linalg.qr(V[design.support] * np.sqrt(design.weights[design.support])[:, None], mode="r")
    assert design.status == "optimal"
    assert design.dual_value == pytest.approx(np.sum(np.linalg.inv(triangle) ** 2), rel=1e-6)


def test_a_singular_c_optimum():
    design = cs.optimal_design(polynomial(LINE, 2), criterion="c", target="x1").solve()
    assert (list(design.support), design.primal_value) == ([0, 200], pytest.approx(1))
    assert np.isinf(design.confidence_ellipsoid(10).semi_axes).sum() == 1


@pytest.mark.parametrize("criterion", "DAEI")
def test_the_ellipsoid_holds_all_candidates_and_touches_the_support(criterion):
    V = np.tile(quadratic(np.array(list(product(np.linspace(-1, 1, 41), repeat=2)))), (5, 1))
    design = cs.optimal_design(V, criterion=criterion).solve()
    reach = np.einsum("ki,ki->k", V @ design.ellipsoid, V)
    assert reach.max() <= 1 + 1e-9
    assert len(design.support) <= 22
    np.testing.assert_allclose(reach[design.support], 1, atol=1e-6)
    np.testing.assert_allclose(design.reach, reach, atol=1e-9)


@pytest.mark.parametrize("kind", ["budget", "share", "largest", "ball", "near", "squares"])
@pytest.mark.parametrize("criterion", "DAE")
def test_prices_are_those_of_cvxpy(criterion, kind):
    problem = random_problem(2, criterion, kind)
    plain = problem.to_cvxpy()
    plain.solve(solver="CLARABEL")
    assert problem.solve().duals["limit"] == pytest.approx(float(plain.constraints[-1].dual_value), rel=2e-3, abs=1e-5)


@pytest.mark.parametrize("limit", [cp.max, cp.norm_inf, lambda w: cp.sum_largest(w, 1)])
def test_a_cap_with_auxiliary_variables_on_many_candidates(limit):
    design = cs.optimal_design(np.arange(1.0, 30_001)).subject_to(cap=lambda w: limit(w) <= 0.02).solve()
    assert (design.status, list(design.support)) == ("optimal", list(range(29_950, 30_000)))


def test_the_confidence_ellipsoid_covers():
    V, rng = polynomial(np.array([-1.0, 0, 1]), 2), np.random.default_rng(0)
    ellipsoid = cs.optimal_design(V).solve().confidence_ellipsoid(12, level=0.9, scale=2)
    errors = np.linalg.lstsq(np.repeat(V, 4, axis=0), rng.normal(scale=2, size=(12, 20_000)))[0]
    assert ellipsoid.contains(errors.T).mean() == pytest.approx(0.9, abs=0.007)


def test_the_smallest_ellipse_around_a_triangle_is_steiners():
    corners = np.array([[0.0, 0], [4, 0], [1, 3]]) + 1e6
    inside = np.random.default_rng(0).dirichlet(np.ones(3), 100) @ corners
    ellipse = cs.min_volume_ellipsoid(np.vstack([corners, inside]))
    assert ellipse.volume == pytest.approx(6 * 4 * np.pi / np.sqrt(27))
    np.testing.assert_allclose(ellipse.center, corners.mean(axis=0), rtol=1e-12)
    assert ellipse.contains(corners).all()
    with pytest.raises(cs.NoEstimateError, match="hyperplane"):
        cs.min_volume_ellipsoid([[0, 0], [1, 1], [2, 2]])


def test_failures_name_their_cause():
    frame = cs.candidates(a=[0, 1], b=(0, 1))
    with pytest.raises(cs.NoEstimateError, match=r"estimate 'a' and 'I\(a \*\* 2\)'\."):
        cs.optimal_design("~ a + b + I(a**2)", frame).solve()
    problem = cs.optimal_design("~ a + b", frame)
    with pytest.raises(cs.NoEstimateError, match="'cold' can estimate 'a'"):
        problem.subject_to(cold=lambda w: w[5:] == 0).solve()
    with pytest.raises(cs.InfeasibleError, match="constraints 'one' and 'two' cannot"):
        problem.subject_to(one=lambda w: w[0] >= 0.6, idle=lambda w: w <= 1, two=lambda w: w[1] >= 0.6).solve()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "G"}, "criterion"),
        ({"terms": ["x0", "z"]}, "not 'z'"),
        ({"criterion": "I", "terms": ["x0"]}, "terms="),
        ({"over": [[1, 0]]}, "criterion='I'"),
        ({"criterion": "c"}, "needs a target"),
        ({"criterion": "c", "target": "z"}, "'z'"),
        ({"criterion": "c", "target": [1, 2, 3]}, "2 terms"),
        ({"prior_information": [[1, 2], [2, 1]], "n_runs": 3}, "semidefinite"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(cs.InputError, match=message):
        cs.optimal_design(polynomial(LINE, 1), **options)


def test_labels_pickles_and_threads():
    V = pd.DataFrame({"one": 1.0, "dose": [0.0, 1, 2]}, index=["none", "<some>", "much"])
    problem = pickle.loads(pickle.dumps(cs.optimal_design(V).subject_to(rare=lambda w: w["much"] <= 0.4)))
    with ThreadPoolExecutor(3) as pool:
        designs = list(pool.map(lambda _: problem.solve(), range(6)))
    # With a weight t in the middle, the variance of the dose is 0.96 - 0.6 t - t².
    for design in designs:
        assert design.to_frame()["weight"].to_dict() == pytest.approx({"none": 0.6, "much": 0.4})
    assert "<some>" not in cs.optimal_design(V.iloc[:2]).solve()._repr_html_()


@pytest.mark.parametrize("units", [(1e-4, 1, 1e4), (1e4, 1, 1e-4)])
def test_a_cap_on_a_variance_holds_in_raw_units(units):
    V = np.random.default_rng(0).normal(size=(40, 3))

    def capped(k):
        return lambda w: cp.matrix_frac(np.array([k[0], 0, 0]), (V * k).T @ cp.diag(w) @ (V * k)) <= 0.28

    design = cs.optimal_design(V).subject_to(variance=capped(np.array(units))).solve()
    plain = cs.optimal_design(V).subject_to(variance=capped(np.ones(3))).to_cvxpy()
    assert design.status == "optimal"
    assert design.primal_value == pytest.approx(plain.solve(solver="CLARABEL"), abs=1e-5)


@pytest.mark.parametrize("unit", [1, 1e-4, 1e4])
def test_weights_under_a_logarithm_are_in_the_design(unit):
    V = np.random.default_rng(0).normal(size=(40, 3))
    problem = cs.optimal_design(V).subject_to(both=lambda w: cp.log(unit * w[0]) + cp.log(w[1] / unit) >= np.log(0.04))
    design = problem.solve()
    assert design.status == "optimal"
    assert design.weights[0] * design.weights[1] == pytest.approx(0.04, rel=1e-5)


@pytest.mark.parametrize(("low", "high"), [(-1, 1), (1000, 1010)])
def test_the_leading_coefficients_of_a_polynomial(low, high):
    x = np.linspace(low, high, 21)
    highest = cs.optimal_design(polynomial(x, 3), terms="x3").solve()
    np.testing.assert_allclose(highest.weights[[0, 5, 15, 20]], [1 / 6, 1 / 3, 1 / 3, 1 / 6], atol=1e-5)
    assert highest.primal_value == pytest.approx(np.log(16 * (2 / (high - low)) ** 6), abs=1e-6)
    both = cs.optimal_design(polynomial(x, 2), terms=["x1", "x2"]).solve()
    np.testing.assert_allclose(both.weights[[0, 10, 20]], 1 / 3, atol=1e-6)


@pytest.mark.parametrize("criterion", "DAE")
def test_a_subset_may_leave_the_nuisance_unestimated(criterion):
    frame = cs.candidates(a=(-1, 1), b=(-1, 1))
    problem = cs.optimal_design("~ a + b + I(a**2) + I(2 * a**2)", frame, criterion=criterion, terms=["a", "b"])
    optimum = {"D": 0, "A": 2, "E": 1}[criterion]
    for design in problem.solve(), problem.exact(4, rng=0):
        assert (design.status, design.primal_value) == ("optimal", pytest.approx(optimum, abs=1e-6))
    assert problem.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(optimum, abs=1e-5)


def test_a_factor_stands_for_its_levels():
    frame = cs.candidates(x=(0, 1), kind=list("abc"))
    control = "C(kind, contr.treatment('b'))"
    named = cs.optimal_design(f"~ x + {control}", frame, criterion="A", terms=[control]).solve()
    assert named.primal_value == pytest.approx((2 + np.sqrt(2)) ** 2)  # the square-root rule for a control


def test_criterion_i_averages_over_the_points_given():
    nodes, coarse = cs.candidates(x=(np.arange(2000) + 0.5) / 1000 - 1), cs.candidates(x=(-1, 1, 3))
    design = cs.optimal_design("~ x + I(x**2)", coarse, criterion="I", over=nodes).solve()
    np.testing.assert_allclose([*design.weights, design.primal_value], [1 / 4, 1 / 2, 1 / 4, 32 / 15], rtol=1e-5)
    one = cs.optimal_design("~ x + I(x**2)", coarse, criterion="I", over={"x": [0]}).solve()
    assert (list(one.weights), one.primal_value) == ([0, 1, 0], pytest.approx(1))


def test_a_direction_too_faint_to_resolve_is_not_taken_for_aliasing():
    V = np.c_[np.ones(3), 1 + 2.0**-42 * np.array([-1, 0, 1])]
    with pytest.raises(cs.NoEstimateError):
        cs.optimal_design(V, criterion="c", target=V[0] + 9 * (V[2] - V[0])).solve()


@pytest.mark.parametrize("share", [1e-4, 1e-7])
@pytest.mark.parametrize("criterion", "DAEc")
def test_a_term_that_may_have_only_a_minute_share(criterion, share):
    frame = cs.candidates(a=[0, 1], b=(-1, 1))
    problem = cs.optimal_design("~ a + b", frame, criterion=criterion, target="a" if criterion == "c" else None)
    design = problem.subject_to(rare=lambda w: w @ frame["a"] <= share).solve()
    C = np.linalg.inv([[1, share, 0], [share, share, 0], [0, 0, 1]])
    best = {"D": np.linalg.slogdet(C)[1], "A": np.trace(C), "E": np.linalg.eigvalsh(C)[-1], "c": C[1, 1]}[criterion]
    assert (design.status, design.primal_value) == ("optimal", pytest.approx(best))


def test_a_named_solver_is_judged_by_its_weights_and_not_its_multipliers():
    V = np.random.default_rng(48).normal(size=(100, 4)) * np.geomspace(1e-4, 1e4, 4)
    problem = cs.optimal_design(V, criterion="A")
    found = problem.solve(solver="CLARABEL")
    variance = np.trace(np.linalg.inv(V.T * found.weights @ V))
    assert found.status == "optimal"
    assert found.dual_value <= variance <= found.dual_value * (1 + 1e-6)


@pytest.mark.parametrize("criterion", ["A", "E"])
@pytest.mark.parametrize("formula", ["~ kind", "~ x * kind", "~ x:kind + C(z)"])
def test_the_order_of_levels_does_not_matter(criterion, formula):
    frames = [cs.candidates(x=[0, 1, 3], kind=list(order), z=[1, 2]) for order in ("abc", "cab")]
    frames = [frame.query("kind != 'a' or x < 3") for frame in frames]
    first, second = (cs.optimal_design(formula, frame, criterion=criterion).solve() for frame in frames)
    assert first.primal_value == pytest.approx(second.primal_value)
    assert formula != "~ kind" or first.primal_value == pytest.approx(3 if criterion == "A" else 1)


@pytest.mark.parametrize("is_constrained", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        *({"criterion": criterion} for criterion in "DAEI"),
        *({"criterion": criterion, "terms": ["x0", "x2"]} for criterion in "DAE"),
        {"criterion": "c", "target": [1, 2, 0]},
        {"criterion": "A", "prior_information": 3, "n_runs": 4},
    ],
)
def test_the_written_dual_has_the_optimum_of_the_primal(options, is_constrained):
    rng = np.random.default_rng(1)
    problem = cs.optimal_design(rng.normal(size=(12, 1 + is_constrained, 3)), **options)
    if is_constrained:
        problem = problem.subject_to(budget=lambda w: np.arange(12) @ w <= 3, first=lambda w: w[0] == 0.1)
    dual = problem.to_cvxpy(dual=True)
    assert dual.solve(solver="CLARABEL") == pytest.approx(problem.to_cvxpy().solve(solver="CLARABEL"), abs=1e-5)
    assert len(str(dual)) < 600
    assert "**Dual**" in problem._repr_markdown_()
