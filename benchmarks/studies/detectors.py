"""Detectors: speed against one sort and against plain cvxpy, memory, and tiny false-alarm rates."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

import cvxstat as cs
from benchmarks.measure import Settings, compare, peak_bytes

Factory = Callable[[np.ndarray], cs.DetectorProblem]

SORTS_ALLOWED = 8
CONTAMINATION = 0.05


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield the study's tables."""
    large, small = (20_000, 500) if settings.quick else (1_000_000, 10_000)
    repeats = 1 if settings.quick else 3
    yield f"Detectors on {large:,} outcomes, against one argsort", _against_sorting(large, repeats)
    yield f"Detectors on {small:,} outcomes, against plain cvxpy", _against_cvxpy(small, repeats)
    yield "Bin(200, 0.5) against Bin(200, 0.75): false-alarm rate over alpha", _tiny_sizes()


def _problems(outcomes: int) -> dict[str, tuple[Factory, np.ndarray]]:
    """Each factory with its P, whose columns are drawn uniformly from the simplex."""
    P = np.random.default_rng(0).dirichlet(np.ones(outcomes), 5).T
    pair, triple = P[:, :2].copy(), P[:, :3].copy()
    return {
        "minimax": (cs.minimax_detector, pair),
        "minimax, contaminated": (partial(cs.minimax_detector, contamination=CONTAMINATION), pair),
        "Neyman-Pearson": (partial(cs.neyman_pearson, alpha=0.05), pair),
        "Bayes, 5 hypotheses": (cs.bayes_detector, P),
        "minimax, 3 hypotheses": (cs.minimax_detector, triple),
        "Bayes, 3 hypotheses, one rate capped": (_capped, triple),
    }


def _capped(P: np.ndarray) -> cs.DetectorProblem:
    return cs.bayes_detector(P).subject_to(cap=lambda T: T[1] @ P[:, 0] <= 0.01)


def _solve(factory: Factory, P: np.ndarray) -> cs.Detector:
    return factory(P).solve(progress=False)


def _solve_plainly(factory: Factory, P: np.ndarray) -> float:
    return factory(P).to_cvxpy().solve(solver="CLARABEL")


def _against_sorting(outcomes: int, repeats: int) -> pd.DataFrame:
    rows = []
    for name, (factory, P) in _problems(outcomes).items():
        ours, sort = partial(_solve, factory, P), partial(np.argsort, P[:, 1] / P[:, 0])
        row = compare(name, ours, "argsort", sort, SORTS_ALLOWED if name == "minimax" else None, repeats)
        rows.append(row | {"memory / P": peak_bytes(ours) / P.nbytes})
    return pd.DataFrame(rows)


def _against_cvxpy(outcomes: int, repeats: int) -> pd.DataFrame:
    return pd.DataFrame(
        compare(name, partial(_solve, *case), "Clarabel", partial(_solve_plainly, *case), repeats=repeats)
        for name, case in _problems(outcomes).items()
    )


def _tiny_sizes() -> pd.DataFrame:
    P = stats.binom.pmf(np.arange(201)[:, None], 200, [0.5, 0.75])
    rows = []
    for alpha in (1e-3, 1e-6, 1e-9, 1e-12):
        problem = cs.neyman_pearson(P, alpha=alpha)
        row = {"alpha": alpha, "cvxstat": problem.solve().error_rates[0] / alpha}
        for solver in ("CLARABEL", "HIGHS"):
            plain = problem.to_cvxpy()
            plain.solve(solver=solver)
            rule = plain.var_dict["rule"].value
            row[f"plain {solver}"] = np.nan if rule is None else rule[1].clip(0, 1) @ P[:, 0] / alpha
            row[f"{solver} says"] = plain.status
        rows.append(row)
    return pd.DataFrame(rows)
