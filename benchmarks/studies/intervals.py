"""How often the linear models' 95% intervals cover the truth, how wide they are, and what they cost."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import signal, special

import cvxstat as cs
from benchmarks.measure import Settings, best_seconds
from cvxstat.core.parallel import seeded_map

ROWS = 100
SLOPES = np.array([0.5, 0.3, -0.3])
FIRMS = np.repeat(np.arange(10), [3, 4, 5, 6, 8, 10, 12, 14, 16, 22])
UNIT = cs.Gaussian(scale=1)
ROUNDING = 1e-9


@dataclass(frozen=True)
class Sample:
    """A problem, its true parameters, and the problem whose table sets the unit of width."""

    problem: cs.LinearProblem
    truth: np.ndarray
    reference: cs.LinearProblem


Draw = Callable[[np.random.Generator], Sample]


def correlated(rng: np.random.Generator, count: int, correlation: float) -> np.ndarray:
    """Normal columns with equal correlations."""
    common = rng.normal(size=(ROWS, 1))
    return np.sqrt(correlation) * common + np.sqrt(1 - correlation) * rng.normal(size=(ROWS, count))


def modelled(kind: str, X: np.ndarray, eta: np.ndarray, rng: np.random.Generator) -> Callable[..., cs.LinearProblem]:
    """The factory of this kind, on a response drawn from its own model."""
    if kind == "logistic":
        return partial(cs.logistic, X, rng.random(ROWS) < special.expit(eta))
    if kind == "Poisson":
        return partial(cs.poisson, X, rng.poisson(np.exp(eta)))
    noise = {"Gaussian": cs.Gaussian(), "median": cs.Laplace(), "Huber": cs.Huber()}[kind]
    return partial(cs.regression, X, eta + rng.normal(size=ROWS), noise=noise)


def right_model(kind: str, rng: np.random.Generator) -> Sample:
    """No constraint, and data that follow the model."""
    X = correlated(rng, 3, 0.5)
    factory = modelled(kind, X, X @ SLOPES, rng)
    return Sample(factory(), np.append(0, SLOPES), factory(errors="model"))


def awkward(name: str, rng: np.random.Generator) -> Sample:
    """Data or models for which the textbook's standard errors fail."""
    X = correlated(rng, 3, 0.5)
    noise = rng.normal(size=ROWS)
    truth = np.append(0, SLOPES)
    factory: Callable[..., cs.LinearProblem] = cs.regression
    options: dict[str, Any] = {}
    if "uneven" in name:
        noise *= np.exp(0.7 * X[:, 0])
    if "t₃" in name:
        noise = rng.standard_t(3, ROWS)
    if "outlier" in name:
        noise[0] = 1e6
    if "three rows" in name:
        X[:, 0] = np.arange(ROWS) < 3
    if "one row" in name:
        X[:, 0] = np.arange(ROWS) < 1
    if "clusters" in name:
        X[:, 0] = rng.normal(size=10)[FIRMS]
        noise += rng.normal(size=10)[FIRMS]
        options["cluster"] = FIRMS
    if "two ways" in name:
        years = np.arange(ROWS) % 10
        X[:, 1] += rng.normal(size=10)[years]
        noise += rng.normal(size=10)[years]
        options["cluster"] = [FIRMS, years]
    if "survey" in name:
        options["weights"] = 1000 * rng.lognormal(0, 0.7, ROWS)
    laws = {"median": cs.Laplace(), "Huber": cs.Huber(), "dead zone": cs.DeadZone(half_width=0.5)}
    laws["quantile 0.9"] = cs.Quantile(tau=0.9)
    for word, law in laws.items():
        if word in name:
            options["noise"] = law
    if "quantile 0.9" in name:
        truth[0] = special.ndtri(0.9)
    if "lasso" in name:  # it shrinks each slope by about two standard errors
        options |= {"noise": UNIT, "prior": cs.Laplace(scale=0.05)}
    if "Gaussian prior" in name:
        truth[1] = 0.1 * rng.normal()
        options |= {"noise": UNIT, "prior": cs.Gaussian(scale=[0.1, np.inf, np.inf])}
    y = X @ truth[1:] + noise
    if "overdispersed" in name:
        truth[0] = 1.5
        factory = cs.poisson
        y = rng.poisson(np.exp(1.5 + X @ SLOPES) * rng.gamma(2, 0.5, ROWS))
    if "exposures" in name:
        factory = cs.poisson
        options["weights"] = rng.integers(10, 1000, ROWS)
        y = rng.poisson(options["weights"] * np.exp(X @ SLOPES) * rng.gamma(20, 0.05, ROWS)) / options["weights"]
    if "logistic" in name:
        factory = cs.logistic
        y = rng.random(ROWS) < special.expit(X @ SLOPES)
        options = {"prior": cs.Laplace(scale=0.1)}
    plain = {key: value for key, value in options.items() if key not in ("cluster", "prior")}
    return Sample(factory(X, y, **options), truth, factory(X, y, errors="model", **plain))


def constrained(kind: str, name: str, rng: np.random.Generator) -> Sample:
    """Each truth lies where its constraints do most harm to the usual intervals: on many of them at once."""
    bands = np.eye(10)[np.arange(ROWS) % 10, 1:]
    X, slopes, constraint = {
        "2 signs, correlated at 0.95, one near 0": (correlated(rng, 2, 0.95), [0.5, 0.3], lambda b: b >= 0),
        "30 signs, all but one at 0": (correlated(rng, 30, 0.8), np.eye(30)[0], lambda b: b >= 0),
        "20 signs of positive columns, all at 0": (rng.random((ROWS, 20)), np.zeros(20), lambda b: b >= 0),
        "10 ordered bands, all equal": (bands, np.zeros(9), lambda b: cp.diff(cp.hstack([0, b])) >= 0),
        "simplex of 8, at a vertex": (correlated(rng, 8, 0.8), np.eye(8)[0], lambda b: [b >= 0, cp.sum(b) == 1]),
        "simplex of 8, at the centre": (correlated(rng, 8, 0.8), [1 / 8] * 8, lambda b: [b >= 0, cp.sum(b) == 1]),
        "ball in 3, on its surface": (correlated(rng, 3, 0.5), [0.2, 0.2, 0.1], lambda b: cp.norm(b) <= 0.3),
    }[name]
    problem = modelled(kind, X, X @ slopes, rng)()
    return Sample(problem.subject_to(known=constraint), np.append(0, slopes), problem)


KINDS = ["Gaussian", "logistic", "Poisson", "median"]
AWKWARD = [
    "uneven noise",
    "overdispersed counts",
    "a rate with whole exposures",
    "a level with three rows",
    "ten unequal clusters",
    "ten clusters in two ways",
    "survey weights",
    "lasso",
    "logistic lasso",
    "a Gaussian prior on one term",
    "median, t₃ noise",
    "median, uneven noise",
    "median, survey weights",
    "median, a level with three rows",
    "median, ten unequal clusters",
    "quantile 0.9",
    "dead zone",
    "Huber, t₃ noise",
    "Huber, uneven noise",
    "Huber, survey weights",
    "Huber, a level with one row",
    "Huber, one gross outlier",
]
CONSTRAINTS = [
    "2 signs, correlated at 0.95, one near 0",
    "30 signs, all but one at 0",
    "20 signs of positive columns, all at 0",
    "10 ordered bands, all equal",
    "simplex of 8, at a vertex",
    "simplex of 8, at the centre",
    "ball in 3, on its surface",
]
UNCONSTRAINED = {kind: partial(right_model, kind) for kind in [*KINDS, "Huber"]}
UNCONSTRAINED |= {name: partial(awkward, name) for name in AWKWARD}
CONSTRAINED = {f"{kind}: {name}": partial(constrained, kind, name) for kind in KINDS for name in CONSTRAINTS}
BOOTSTRAPPED = {
    name: (UNCONSTRAINED | CONSTRAINED)[name]
    for name in [
        "uneven noise",
        "a rate with whole exposures",
        "ten unequal clusters",
        "lasso",
        "a Gaussian prior on one term",
        "Gaussian: 20 signs of positive columns, all at 0",
    ]
}


def outcome(draw: Draw, resamples: int, rng: np.random.Generator) -> np.ndarray:
    """For each parameter: whether it is covered, its width, and the reference's. No resamples means the fit's table."""
    sample = draw(rng)
    with warnings.catch_warnings(action="ignore", category=cs.AccuracyWarning):
        result = sample.problem.bootstrap(resamples, rng=rng, progress=False) if resamples else sample.problem.solve()
    low, high = result.to_frame()[["low", "high"]].to_numpy().T
    try:
        reference = sample.reference.solve().to_frame()
        unit = (reference["high"] - reference["low"]).to_numpy()
    except cs.NoEstimateError:
        unit = np.full(len(low), np.nan)
    return np.array([(low - ROUNDING <= sample.truth) & (sample.truth <= high + ROUNDING), high - low, unit])


def outcome_if_any(draw: Draw, resamples: int, rng: np.random.Generator) -> np.ndarray | None:
    """None where the sample has no estimate, as when a band has no events."""
    try:
        return outcome(draw, resamples, rng)
    except cs.NoEstimateError:
        return None


def coverage(cases: dict[str, Draw], samples: int, resamples: int, n_jobs: int) -> pd.DataFrame:
    """A missing interval counts as a miss. Widths are medians, since a few samples are all but separated."""
    rows = []
    for name, draw in cases.items():
        outcomes = seeded_map(partial(outcome_if_any, draw, resamples), samples, rng=0, n_jobs=n_jobs, label=name)
        covered, widths, units = np.moveaxis([one for one in outcomes if one is not None], 1, 0)
        shares = 100 * covered.mean(axis=0)
        ratios = np.nanmedian(widths / units, axis=0)
        rows.append([name, shares.min(), shares.mean(), ratios[0], ratios[1:].mean()])
    return pd.DataFrame(rows, columns=["case", "least %", "mean %", "intercept's width", "slopes' width"])


def _line(problem: cs.LinearProblem, truth: float, row: int = 1) -> tuple[float, float]:
    return _judged(problem.solve().to_frame().iloc[row], truth)


def _judged(table: pd.Series | pd.DataFrame, truth: float | np.ndarray) -> tuple[float, float]:
    """The share of some intervals that hold the truth, and their median width."""
    return np.mean((table["low"] <= truth) & (truth <= table["high"])), np.median(table["high"] - table["low"])


def _noisy_minority(tau: float, rng: np.random.Generator) -> tuple[float, float]:
    is_noisy = 1.0 * (np.arange(500) % 10 == 0)
    y = rng.normal(0, 1 + 4 * is_noisy)
    return _line(cs.regression(is_noisy, y, noise=cs.Quantile(tau=tau)), 4 * special.ndtri(tau))


def _whole_numbers(rng: np.random.Generator) -> tuple[float, float]:
    y = rng.normal(40.4, 10, 3000).round()
    return _line(cs.regression(np.resize([0.0, 1.0], 3000), y, noise=cs.Laplace()), 0)


def _joint_test(is_skewed: bool, rng: np.random.Generator) -> tuple[float, float]:
    data = {"group": np.arange(600) % 30, "y": rng.lognormal(size=600) if is_skewed else rng.normal(size=600)}
    return cs.regression("y ~ C(group)", data).solve().test("group").p_value >= 0.05, np.nan


def _chosen_ridge(rng: np.random.Generator) -> tuple[float, float]:
    X = rng.normal(size=(ROWS, 30))
    problem = cs.regression(X, rng.normal(0.6 * X[:, 0]), noise=UNIT, prior=UNIT)
    return _judged(problem.path([1000, 300, 100, 30, 10]).best.to_frame().iloc[1], 0.6)


def _many_columns(rng: np.random.Generator) -> tuple[float, float]:
    X = rng.normal(size=(800, 100))
    y = rng.logistic(size=800) < X @ np.repeat([0.8, 0], [25, 75])
    return _judged(cs.logistic(X, y).solve().to_frame()[1:26], 0.8)


def _separated(rng: np.random.Generator) -> tuple[float, float]:
    treated = np.resize([0.0, 1.0], 120)
    y = rng.logistic(size=120) < -1 - 3.5 * treated
    return _line(cs.logistic(treated, y).subject_to(plausible=lambda b: b >= -10), -3.5)


def _short_gamma_panel(rng: np.random.Generator) -> tuple[float, float]:
    unit = np.arange(900) % 300
    effects = rng.normal(size=300)[unit]
    x = rng.normal(effects / 2)
    data = {"y": rng.exponential(np.exp(effects + x / 2)), "x": x, "unit": unit}
    return _line(cs.glm("y ~ x | unit", data, family=cs.Gamma()), 0.5, row=0)


def _one_treated(effects: str, rng: np.random.Generator) -> tuple[float, float]:
    unit, year = np.indices((30, 12)).reshape(2, -1)
    walks = rng.normal(size=(30, 12)).cumsum(axis=1).ravel()
    data = {"y": walks, "treated": 1.0 * ((unit == 0) & (year >= 6)), "unit": unit, "year": year}
    return _judged(cs.regression(f"y ~ treated {effects}", data, cluster="unit").solve().to_frame().loc["treated"], 0)


def _series(is_trend: bool, rng: np.random.Generator) -> tuple[float, float]:
    x, y = signal.lfilter([1], [1, -0.8], rng.normal(size=(2, 300)))[:, 100:]
    time = np.arange(200)
    return _line(cs.regression(time / 200 if is_trend else x, y, time=time), 0)


def _late_change(rng: np.random.Generator) -> tuple[float, float]:
    y = signal.lfilter([1], [1, -0.8], rng.normal(size=250))[100:]
    time = np.arange(150)
    return _line(cs.regression(1.0 * (time >= 135), y, time=time, lags=10), 0)


def _short_panel(rng: np.random.Generator) -> tuple[float, float]:
    unit, year = np.indices((25, 12)).reshape(2, -1)
    y = signal.lfilter([1], [1, -0.8], rng.normal(size=(25, 62)))[:, 50:].ravel()
    data = {"y": y, "treated": 1.0 * ((unit < 8) & (year >= 6)), "unit": unit, "year": year}
    return _line(cs.regression("y ~ treated | unit + year", data, time="year"), 0, row=0)


def _censored_panel(rng: np.random.Generator) -> tuple[float, float]:
    unit = np.arange(450) // 3
    effects = rng.normal(size=150)[unit]
    x = rng.normal(effects / 2)
    y = rng.normal(x + effects)
    data = {"low": np.where(y > 0, y, -np.inf), "high": np.maximum(y, 0), "x": x, "unit": unit}
    return _line(cs.interval_regression("low + high ~ x | unit", data), 1, row=0)


def _many_hazards(rng: np.random.Generator) -> tuple[float, float]:
    X = rng.normal(size=(400, 40))
    times, ends = rng.exponential(np.exp(-0.7 * X[:, :3].sum(axis=1))), rng.exponential(size=400)
    return _judged(cs.cox(X, np.c_[np.minimum(times, ends), times < ends]).solve().to_frame()[:3], 0.7)


def _many_levels(rng: np.random.Generator) -> tuple[float, float]:
    X = rng.normal(size=(300, 40))
    grades = np.digitize(rng.logistic(0.8 * X[:, :6].sum(axis=1)), [-1, 1])
    return _judged(cs.ordinal(X, grades).solve().to_frame()[2:8], 0.8)


def _wide_prior(rng: np.random.Generator) -> tuple[float, float]:
    X, slopes = rng.normal(size=(60, 8)), rng.normal(0, 3, 8)
    fit = cs.logistic(X, rng.logistic(X @ slopes) > 0, prior=cs.Gaussian(scale=3)).solve()
    return _judged(fit.to_frame()[1:], slopes)


def _banded_survey(rng: np.random.Generator) -> tuple[float, float]:
    x = rng.normal(size=300)
    bands = np.floor(rng.normal(x))[:, None] + [0, 1]
    return _line(cs.interval_regression(x, bands, weights=rng.uniform(50, 500, 300)), 1)


def _new_response(are_counts: bool, rng: np.random.Generator) -> tuple[float, float]:
    x = np.append(rng.random(300), np.full(200, 0.95))
    y = rng.negative_binomial(2, 2 / (2 + np.exp(4 * x))) if are_counts else rng.normal(x, 0.3 + 2 * x)
    ends = (cs.poisson if are_counts else cs.regression)(x[:300], y[:300]).solve().prediction([[0.95]]).iloc[0]
    return np.mean((ends["new_low"] <= y[300:]) & (y[300:] <= ends["new_high"])), ends["new_high"] - ends["new_low"]


def _population_margin(rng: np.random.Generator) -> tuple[float, float]:
    x = rng.normal(size=200)
    return _judged(cs.regression("y ~ x + I(x**2)", {"x": x, "y": rng.normal(x**2)}).solve().margins(), 0)


def _monotone_band(simultaneous: bool, rng: np.random.Generator) -> tuple[float, float]:
    x = np.append([0, 1], rng.random(298))
    grid = np.linspace(0, 1, 50)
    problem = cs.regression("y ~ bs(x, df=8)", {"x": x, "y": rng.normal(np.maximum(2 * x - 1, 0) ** 2, 0.3)})
    band = problem.subject_to(up=cs.increasing("x")).solve().prediction({"x": grid}, simultaneous=simultaneous)
    share, width = _judged(band, np.maximum(2 * grid - 1, 0) ** 2)
    return share == 1 if simultaneous else share, width


HARD = {
    "a median, where a tenth of 500 rows are five times as noisy": partial(_noisy_minority, 0.5),
    "the same, for the quantile 0.9": partial(_noisy_minority, 0.9),
    "a median of 3,000 whole numbers": _whole_numbers,
    "a joint test of 30 groups of 20, log-normal noise": partial(_joint_test, True),
    "the same, Gaussian noise": partial(_joint_test, False),
    "a ridge chosen by cross-validation, 100 × 30": _chosen_ridge,
    "logistic, 800 × 100": _many_columns,
    "logistic, often separated and held by a bound": _separated,
    "gamma, three rows for each absorbed level": _short_gamma_panel,
    "one treated cluster of 30, with C(...) terms": partial(_one_treated, "+ C(unit) + C(year)"),
    "the same, absorbed": partial(_one_treated, "| unit + year"),
    "200 rows of AR(0.8), with time=": partial(_series, False),
    "the same, for a trend": partial(_series, True),
    "a change in the last 15 of 150 such rows, with lags=10": _late_change,
    "25 absorbed units over 12 such periods, with time= alone": _short_panel,
    "Tobit, three rows for each absorbed level": _censored_panel,
    "Cox, 400 × 40, half censored": _many_hazards,
    "ordinal, 300 × 40": _many_levels,
    "logistic, 60 × 8, with slopes from a Gaussian prior of scale 3": _wide_prior,
    "interval regression with survey weights": _banded_survey,
    "a new response where the noise is greatest": partial(_new_response, False),
    "the same, for overdispersed counts": partial(_new_response, True),
    "a parabola's marginal effect in the population": _population_margin,
    "a monotone spline's band, averaged along it": partial(_monotone_band, False),
    "the same, simultaneous, at all of 50 points": partial(_monotone_band, True),
}


def hard_coverage(samples: int, n_jobs: int) -> pd.DataFrame:
    """For a test, the share of true hypotheses that it keeps."""
    rows = []
    for name, case in HARD.items():
        with warnings.catch_warnings(action="ignore", category=cs.AccuracyWarning):
            shares, widths = np.transpose(seeded_map(case, samples, rng=0, n_jobs=n_jobs, label=name))
        rows.append([name, 100 * shares.mean(), np.median(widths)])
    return pd.DataFrame(rows, columns=["case", "covered %", "width"])


def costs(n_rows: int) -> pd.DataFrame:
    """Whole calls, from the arrays to the table."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 50))
    y = X @ rng.normal(size=50) / np.sqrt(n_rows) + rng.normal(size=n_rows)
    with_ones = sm.add_constant(X)
    small = cs.regression(X[:100, :5], y[:100]).subject_to(signs=lambda b: b >= 0)

    def plain_cvxpy() -> None:
        b = cp.Variable(5)
        cp.Problem(cp.Minimize(cp.sum_squares(y[:100] - cp.Variable() - X[:100, :5] @ b)), [b >= 0]).solve()

    curve = {"x": rng.random(n_rows // 10), "z": X[: n_rows // 10, 0]}
    curve["y"] = rng.normal(np.maximum(2 * curve["x"] - 1, 0) ** 2, 0.3)

    def spline(**shape: Any) -> cs.Fit:
        return cs.regression("y ~ bs(x, df=8) + z", curve).subject_to(**shape).solve()

    band, free_band, shaped_table, free_table = best_seconds(
        lambda: spline(up=cs.increasing("x")).prediction(curve),
        lambda: spline().prediction(curve),
        lambda: spline(up=cs.increasing("x")).to_frame(),
        lambda: spline().to_frame(),
    )
    free, signed, theirs, resamples, plain = best_seconds(
        lambda: cs.regression(X, y).solve().to_frame(),
        lambda: cs.regression(X, y).subject_to(signs=lambda b: b >= 0).solve().to_frame(),
        lambda: sm.OLS(y, with_ones).fit(cov_type="HC2").conf_int(),
        lambda: small.bootstrap(100, rng=0, progress=False),
        plain_cvxpy,
    )
    rows = [
        (f"the default table, {n_rows:,} × 50", free, "statsmodels with HC2", theirs, 1),
        ("the same under 50 signs", signed, "the same, unconstrained", theirs, 2),
        ("one resample of 100 × 5 under signs", resamples / 100, "plain cvxpy", plain, 0.25),
        (f"a monotone spline's band at {n_rows // 10:,} rows", band, "the same, with no shape", free_band, 3),
        ("its table", shaped_table, "the same, with no shape", free_table, 3),
    ]
    table = pd.DataFrame(rows, columns=["problem", "s", "peer", "peer s", "target"])
    table.insert(4, "ratio", table["s"] / table["peer s"])
    return table


def run(settings: Settings) -> Iterator[tuple[str, pd.DataFrame]]:
    """The tables."""
    samples, under_constraints, bootstrapped, resamples = (5, 2, 2, 10) if settings.quick else (1000, 400, 200, 199)
    yield "The cost of intervals", costs(5_000 if settings.quick else 100_000)
    yield (
        f"Coverage on {ROWS} rows, in {samples:,} samples, and width over that of errors='model'",
        coverage(UNCONSTRAINED, samples, 0, settings.n_jobs),
    )
    yield (
        f"Coverage where the textbook's intervals fail, in {under_constraints} samples",
        hard_coverage(under_constraints, settings.n_jobs),
    )
    yield (
        f"Coverage under inequalities, in {under_constraints} samples, and width over that without the constraints",
        coverage(CONSTRAINED, under_constraints, 0, settings.n_jobs),
    )
    yield (
        f"Coverage of the bootstrap, in {bootstrapped} samples of {resamples} resamples",
        coverage(BOOTSTRAPPED, bootstrapped, resamples, settings.n_jobs),
    )
