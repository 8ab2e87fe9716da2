"""Bayes, minimax and Neyman-Pearson detectors under constraints, with probabilities down to 1e-16.

Let ``Q[j, k] = weight[j] * P[k, j]``. A rule minimises the weighted error under constraints with the normal N if, at
each outcome, it takes only decisions with the greatest ``Q - N``. So a case draws the rule and N, and then Q. The
weights are the prior of a Bayes detector, the least favourable prior of a minimax one, or the price of a false alarm.
"""

from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

import cvxstat as cs
from benchmarks.arrays import Floats
from benchmarks.fuzz import matrices, planting
from benchmarks.fuzz.case import Case, Optimum
from benchmarks.fuzz.matrices import log_uniform

KINDS = "Bayes", "Bayes with a capped rate", "minimax", "minimax over two models", "Neyman-Pearson"


def make(rng: np.random.Generator) -> Case:
    """A case with 2 to 4 hypotheses and up to 20 outcomes, or now and then up to 2,000."""
    kind = str(rng.choice(KINDS))
    m = 2 if kind == "Neyman-Pearson" else int(rng.integers(2, 5))
    n = int(rng.integers(2, 21) if rng.random() < 0.9 else rng.integers(500, 2001))
    rule = _rule(rng, m, n)
    i, k = np.divmod(rng.permutation(m * n)[: rng.integers(1, 9)], n)
    entries = partial(_at, i, k)
    planted = planting.plant(rng, rule[i, k], np.ones(len(i)), count=int(rng.integers(4)), entries=entries)
    normal = np.zeros_like(rule)
    normal[i, k] = planted.normal
    rule, P, weights = _likelihoods(rng, rule, normal)
    rates = _error_rates(rule, P)
    problem, objective, excess, constraints = _criterion(rng, kind, P, weights, rates)
    description = f"{kind}, {m} hypotheses, {P.shape[0]} outcomes, error rates {rates[0]:.1g}; "

    if rng.random() < 0.1:
        conflict = planting.contradiction(rng, np.ones(len(i)), entries=entries)
        return Case(description + str(list(conflict)), lambda: problem().subject_to(conflict), cs.InfeasibleError)

    def violation(detector: cs.Detector) -> float:
        T = detector.rule
        return max(planted.violation(T), excess(_error_rates(T, P)), np.abs(T.sum(axis=0) - 1).max(), -T.min())

    value = objective(rates)
    optimum = Optimum(value, value, lambda detector: objective(_error_rates(detector.rule, P)), violation)
    return Case(description + str(planted), lambda: problem().subject_to(planted.functions | constraints), optimum)


def _at(i: Floats, k: Floats, rule: Any) -> Any:
    return rule[i, k]


def _rule(rng: np.random.Generator, m: int, n: int) -> Floats:
    """A rule that mostly takes one decision, and randomises among all at the first outcome, so that it errs."""
    used = np.arange(m)[:, None] == rng.integers(m, size=n)
    used |= rng.random((m, n)) < min(0.2, 3 / n)
    used[:, 0] = True
    shares = used * rng.uniform(0.1, 1, (m, n))
    return shares / shares.sum(axis=0)


def _likelihoods(rng: np.random.Generator, rule: Floats, normal: Floats) -> tuple[Floats, Floats, Floats]:
    """The rule, P and the weights. Each hypothesis gains an outcome of its own, which makes all error rates equal."""
    m, n = rule.shape
    heights = log_uniform(rng, 1 / matrices.condition_number(rng), 1, n)
    heights[0] = 1
    Q = heights * np.where(rule > 0, 1, rng.random((m, n)) * (rng.random((m, n)) < 0.9))
    Q += normal - np.minimum(normal.min(axis=0), 0)
    wrong = _error_rates(rule, Q.T)
    rate = np.min(wrong / Q.sum(axis=1)) / (1 + matrices.condition_number(rng))
    weights = wrong / rate
    P = np.c_[Q, np.diag(weights - Q.sum(axis=1))].T / weights
    return np.c_[rule, np.eye(m)], P, weights / weights.sum()


def _error_rates(rule: Floats, P: Floats) -> Floats:
    """Each summed over the wrong decisions, which keeps the digits of a small rate."""
    return np.sum((rule @ P) * (1 - np.eye(len(rule))), axis=0)


def _criterion(rng: np.random.Generator, kind: str, P: Floats, weights: Floats, rates: Floats) -> tuple:
    """The problem, its objective and the excess over its limit as functions of the rates, and its own constraints."""
    if kind == "Bayes":
        return partial(cs.bayes_detector, P, prior=weights), partial(np.dot, weights), lambda rates: 0.0, {}
    if kind == "minimax":
        return partial(cs.minimax_detector, P), np.max, lambda rates: 0.0, {}
    if kind == "minimax over two models":
        easier = (P + np.eye(len(P))[:, -len(weights) :]) / 2
        return partial(cs.minimax_detector, [easier, P]), np.max, lambda rates: 0.0, {}

    limit = rates[0]

    def excess(found: Floats) -> float:
        return found[0] / limit - 1

    if kind == "Neyman-Pearson":
        return partial(cs.neyman_pearson, P, alpha=limit), lambda rates: rates[1], excess, {}
    # The cap's multiplier supplies the rest of the first hypothesis's weight.
    prior = np.r_[rng.random() * weights[0], weights[1:]]
    cap = {"rate": lambda T: cp.sum(T[1:] @ P[:, 0]) <= limit}
    return partial(cs.bayes_detector, P, prior=prior), partial(np.dot, prior / prior.sum()), excess, cap
