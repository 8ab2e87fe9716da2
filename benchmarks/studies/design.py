"""Experiment design against one pass over the candidates, plain cvxpy, and the best exact designs known."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import product

import cvxpy as cp
import numpy as np
import pandas as pd

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds, compare, peak_bytes

PASSES = {"D": 12, "A": 12, "E": 40}
RAW_UNITS = "the same in [950, 1050]"
RAW_A_PASSES = 15
SCENARIO_PASSES = 30
EMAX = "e0 + emax * dose / (ed50 + dose)"
BLOCK = 4096
# Factors, runs, and the D-efficiency 100 det(XᵀX)^(1/n) / runs to reach on three levels of each factor.
QUADRATICS = [(3, 14, 46.30), (4, 17, 44.52), (5, 23, 47.56), (6, 30, 47.33)]


def quadratic(points: np.ndarray) -> np.ndarray:
    """The regressors of a full quadratic model."""
    crossed = [points[:, i] * points[:, j] for i in range(points.shape[1]) for j in range(i + 1)]
    return np.column_stack([np.ones(len(points)), points, *crossed])


def families(m: int) -> Iterator[tuple[str, np.ndarray]]:
    """Sets of about m candidates with 10 terms."""
    rng, levels = np.random.default_rng(0), np.linspace(-1, 1, round(m ** (1 / 3)))
    yield "normal", rng.normal(size=(m, 10))
    yield "polynomial on a line", np.vander(np.linspace(-1, 1, m), 10)
    yield "quadratic on a grid", quadratic(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(-1, 3))
    yield "quadratic, random points", quadratic(rng.uniform(-1, 1, (m, 3)))
    yield RAW_UNITS, quadratic(rng.uniform(950, 1050, (m, 3)))


def one_pass(V: np.ndarray, W: np.ndarray) -> np.ndarray:
    """``vᵀ W v`` for every candidate, in blocks that stay in the cache."""
    reach = np.empty(len(V))
    for start in range(0, len(V), BLOCK):
        block = V[start : start + BLOCK]
        np.einsum("ki,ki->k", block @ W, block, out=reach[start : start + BLOCK])
    return reach


def solve(V: np.ndarray, criterion: str) -> cs.Design:
    """The whole call, from the factory to the certificate."""
    return cs.optimal_design(V, criterion=criterion).solve()


def passes(m: int, repeats: int) -> Iterator[dict]:
    """Time in passes, and memory in copies of V."""
    for name, V in families(m):
        for criterion, target in PASSES.items():
            target = RAW_A_PASSES if (name, criterion) == (RAW_UNITS, "A") else target
            ours = partial(solve, V, criterion)
            row = compare(f"{criterion}, {name}", ours, "one pass", partial(one_pass, V, np.eye(10)), target, repeats)
            yield row | {"memory / V": peak_bytes(ours) / V.nbytes}


def growth(sizes: list[int]) -> Iterator[dict]:
    """Seconds as the candidates multiply, with and without a budget."""
    for m in sizes:
        rng = np.random.default_rng(0)
        V, cost = rng.normal(size=(m, 10)), rng.random(m)
        calls = {criterion: partial(solve, V, criterion) for criterion in PASSES}
        calls["D with a budget"] = partial(within_budget, V, cost)
        yield {"candidates": m} | dict(zip(calls, best_seconds(*calls.values(), repeats=2), strict=True))


def within_budget(V: np.ndarray, cost: np.ndarray) -> cs.Design:
    """The D-optimal design whose mean cost is at most 0.1."""
    return cs.optimal_design(V).subject_to(budget=lambda w: cost @ w <= 0.1).solve()


def robust_doses(doses: np.ndarray, guesses: np.ndarray, robust: str) -> cs.Design:
    """The whole call, with the gradients and each scenario's own optimum."""
    at = {"e0": 0, "emax": 1, "ed50": guesses}
    return cs.nonlinear_design(EMAX, {"dose": doses}, at=at, robust=robust).solve()


def pass_over_scenarios(gradients: list[np.ndarray]) -> None:
    """One pass over the candidates of each scenario."""
    for V in gradients:
        one_pass(V, np.eye(V.shape[1]))


def scenarios(m: int, n_scenarios: int, repeats: int) -> Iterator[dict]:
    """Robust Emax designs at the full size, and with a quarter of the doses or of the scenarios."""
    for n_doses, count in (m, n_scenarios), (m // 4, n_scenarios), (m, n_scenarios // 4):
        doses = np.linspace(0, 150, n_doses)
        guesses = np.geomspace(5, 100, count)
        gradients = [np.c_[np.ones(n_doses), doses / (e + doses), -doses / (e + doses) ** 2] for e in guesses]
        target = SCENARIO_PASSES if (n_doses, count) == (m, n_scenarios) else None
        for robust in "mean", "worst":
            ours = partial(robust_doses, doses, guesses, robust)
            name = f"{robust}, {n_doses:,} doses × {count} scenarios"
            yield compare(name, ours, "one pass", partial(pass_over_scenarios, gradients), target, repeats)


def plain_cvxpy(V: np.ndarray, criterion: str) -> float:
    """The cvxpy form, solved by Clarabel."""
    return cs.optimal_design(V, criterion=criterion).to_cvxpy().solve(solver="CLARABEL")


def against_cvxpy(sizes: list[int]) -> Iterator[dict]:
    """The default route against the plain form."""
    for m, criterion in product(sizes, PASSES):
        arguments = np.random.default_rng(0).normal(size=(m, 10)), criterion
        ours, theirs = partial(solve, *arguments), partial(plain_cvxpy, *arguments)
        yield compare(f"{criterion}, {m:,} × 10", ours, "plain cvxpy", theirs, repeats=1)


def least_eigenvalue_by_scs(V: np.ndarray) -> float:
    """The E-optimal design as it is usually written, solved by SCS at cvxpy's settings."""
    weights, n = cp.Variable(len(V), nonneg=True), V.shape[1]
    information = cp.reshape(np.einsum("ki,kj->ijk", V, V).reshape(n * n, -1) @ weights, (n, n), order="C")
    return cp.Problem(cp.Maximize(cp.lambda_min(information)), [cp.sum(weights) == 1]).solve(solver="SCS")


def against_scs(factors: int) -> Iterator[dict]:
    """Criterion E for a full quadratic on three levels, whose optimum is far from unique."""
    V = quadratic(np.array(list(product([-1.0, 0, 1], repeat=factors))))
    ours, theirs = partial(solve, V, "E"), partial(least_eigenvalue_by_scs, V)
    yield compare(f"E, {len(V):,} × {V.shape[1]}", ours, "plain cvxpy, SCS", theirs, 2, repeats=2)


def exact_designs(cases: list[tuple[int, int, float]], seeds: int) -> Iterator[dict]:
    """The default search from several seeds."""
    for factors, runs, target in cases:
        V = quadratic(np.array(list(product([-1.0, 0, 1], repeat=factors))))
        start = time.process_time()
        designs = [cs.optimal_design(V).exact(runs, rng=seed) for seed in range(seeds)]
        efficiencies = [100 * np.linalg.det(design.information) ** (1 / V.shape[1]) for design in designs]
        yield {
            "factors": factors,
            "runs": runs,
            "s": (time.process_time() - start) / seeds,
            "worst seed": f"{min(efficiencies):.2f}",
            "best seed": f"{max(efficiencies):.2f}",
            "target": f"{target:.2f}",
            "proved efficiency": min(design.efficiency for design in designs),
        }


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    quick = settings.quick
    m = 8000 if quick else 1_000_000
    yield f"Optimal weights on {m:,} × 10, in passes", pd.DataFrame(passes(m, 1 if quick else 3))
    yield "Seconds by the number of candidates", pd.DataFrame(growth([m // 10, m, 4 * m]))
    sizes = (2000, 8, 1) if quick else (100_000, 100, 3)
    yield "Robust Emax designs, in passes over all the scenarios", pd.DataFrame(scenarios(*sizes))
    yield "Against plain cvxpy", pd.DataFrame(against_cvxpy([300] if quick else [1000, 10_000]))
    yield "Against SCS", pd.DataFrame(against_scs(3 if quick else 7))
    cases, seeds = (QUADRATICS[:1], 1) if quick else (QUADRATICS, 5)
    yield "Exact quadratic designs: 100 det(XᵀX)^(1/n) / runs", pd.DataFrame(exact_designs(cases, seeds))
