"""The sweep's judge, on answers that are known from elsewhere, and a sample of the sweep and the restatements."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import cvxstat as cs
from benchmarks import harness
from benchmarks.__main__ import main
from benchmarks.outcomes import RIGHT, Outcome
from benchmarks.restate.pairs import Pair
from benchmarks.sweep import losses, responses, terms
from benchmarks.sweep.datasets import Column
from benchmarks.sweep.existence import Estimate
from benchmarks.sweep.judge import Fitting
from benchmarks.sweep.model import Model, Reference

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:benchmarks")  # the judge works with infinite ends

RNG = np.random.default_rng(0)
X = RNG.normal(size=200)
Y = 1 + X + RNG.normal(size=200)
COUNTS = 1.0 * RNG.poisson(np.exp(0.5 * X))
LINE = [terms.line("x", X)]
GROUPS = Column("g", np.repeat([0.0, 1, 2, 3], 50), is_number=False)
SAMPLES = {"sweep": range(10, 16), "restate": range(4)}


@pytest.mark.parametrize(
    ("part", "family"), [(part, name) for part in SAMPLES for name in harness.PARTS[part].families]
)
def test_a_quick_sample_is_right(part, family):
    assert not [str(trial) for trial in harness.run(part, [family], SAMPLES[part]) if trial.outcome not in RIGHT]


def test_a_path_on_which_the_simplex_method_cycles_still_ends():
    assert harness.run_case("sweep", "piecewise", 1549).outcome in RIGHT


@pytest.mark.parametrize("seed", [763, 770])
def test_the_choice_of_firths_estimate_does_not_depend_on_the_partitions(seed):
    assert harness.run_case("restate", "dask", seed).outcome in RIGHT


def answer(params):
    claims = {"status": "optimal", "method": "", "iterations": 1, "gap": 0.0, "scale": 1.0}
    return SimpleNamespace(intercept=params[0], coef=np.array(params[1:]), **claims)


def outcome(model, params, strength=0.0):
    return Fitting(model, lambda _: [(strength, answer(params))]).judge()[0]


@pytest.mark.parametrize(
    ("response", "family"),
    [
        (responses.least_squares(Y), sm.families.Gaussian()),
        (responses.poisson(COUNTS), sm.families.Poisson()),
        (responses.binomial(1.0 * (Y > 1), "logit"), sm.families.Binomial()),
        (responses.binomial(1.0 * (Y > 1), "probit"), sm.families.Binomial(sm.families.links.Probit())),
        (responses.binomial(1.0 * (Y > 1), "cloglog"), sm.families.Binomial(sm.families.links.CLogLog())),
        (responses.negative_binomial(COUNTS, 2.0), sm.families.NegativeBinomial(alpha=0.5)),
        (responses.tweedie(np.exp(Y), 2), sm.families.Gamma(sm.families.links.Log())),
        (responses.tweedie(COUNTS, 1.5), sm.families.Tweedie(var_power=1.5)),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_distance_is_in_standard_errors(response, family):
    peer = sm.GLM(response.y, sm.add_constant(X), family).fit(tol=1e-12)
    reference = Reference(Model("", response, LINE))
    one_error = peer.cov_params()[1] / peer.bse[1]
    assert reference.distance(answer(peer.params)).value < 1e-3
    assert reference.distance(answer(peer.params + one_error)).value == pytest.approx(1, rel=0.15)


@pytest.mark.parametrize("wild", [100, 1e8, 1e36])
def test_a_wild_response_hides_nothing_from_the_judge(wild):
    best = sm.QuantReg(np.r_[100, Y[1:]], sm.add_constant(X)).fit(p_tol=1e-10).params
    model = Model("", responses.median(np.r_[wild, Y[1:]]), LINE)
    assert outcome(model, best) == Outcome.OPTIMAL
    assert outcome(model, best + np.array([0, 0.02])) == Outcome.FALSE_STATUS


def test_a_shape_is_part_of_the_optimum():
    model = Model("", responses.least_squares(Y), LINE, {"x": "decreasing"})
    assert outcome(model, [Y.mean(), 0]) == Outcome.OPTIMAL
    assert outcome(model, [Y.mean(), -0.02]) == outcome(model, np.polyfit(X, Y, 1)[::-1]) == Outcome.FALSE_STATUS


def test_a_lasso_is_part_of_the_optimum():
    x = X - X.mean()
    model = Model("", responses.least_squares(Y), [terms.line("x", x)], prior="lasso")
    assert outcome(model, [Y.mean(), (x @ Y - 50) / (x @ x)], strength=50) == Outcome.OPTIMAL
    assert outcome(model, [Y.mean(), x @ Y / (x @ x)], strength=50) == Outcome.FALSE_STATUS


@pytest.mark.parametrize(("shapes", "estimate"), [({"g": "increasing"}, "SEPARATED"), ({"g": "decreasing"}, "EXISTS")])
def test_a_shape_decides_whether_a_group_with_no_events_has_an_estimate(shapes, estimate):
    model = Model("", responses.poisson(COUNTS * (GROUPS.values > 0)), [terms.factor("g", GROUPS)], shapes)
    assert Reference(model).estimate() is Estimate[estimate]


def test_refusals_are_judged():
    def refuse(_):
        raise cs.NoEstimateError

    model = Model("", responses.binomial(1.0 * (Y > 1), "logit"), LINE)
    separated = replace(model, response=responses.binomial(1.0 * (X > 0), "logit"))
    collinear = replace(model, terms=[*LINE, terms.line("z", 2 * X)])
    far = replace(model, terms=[terms.line("x", np.r_[1e12, X[1:]])])
    found = [Fitting(each, refuse).judge()[0] for each in (model, far, separated, collinear)]
    assert found == 2 * [Outcome.FALSE_ERROR] + 2 * [Outcome.REFUSED]
    assert outcome(separated, [0, 1e6]) == Outcome.FALSE_STATUS


def test_rows_that_two_factors_separate_are_found():
    a, b = (Column("", np.repeat(levels, 50), is_number=False) for levels in ([0, 0, 1, 1], [0, 1, 1, 1]))
    y = (COUNTS + 1) * (a.values == b.values)
    reference = Reference(Model("", responses.poisson(y), LINE, absorbed={"a": a, "b": b}))
    assert reference.is_kept.tolist() == (y > 0).tolist()


@pytest.mark.parametrize("law", losses.LINKS.values(), ids=list(losses.LINKS))
def test_the_derivatives_of_an_interval(law):
    ends, step = np.array([[-np.inf, 0.3], [-1.0, 0.5], [1.0, 2.0], [0.7, np.inf]]), 1e-6
    _, slopes, curvatures = losses.between(law, *ends.T)
    for end, move in enumerate(step * np.eye(2)):
        above, below = losses.between(law, *(ends + move).T), losses.between(law, *(ends - move).T)
        np.testing.assert_allclose((above[0] - below[0]) / (2 * step), slopes[:, end], atol=1e-6)
        np.testing.assert_allclose((above[1] - below[1]) / (2 * step), curvatures[:, end], atol=1e-6)


def test_a_restatement_that_differs_is_seen():
    model = Model("", responses.least_squares(Y), LINE)
    for frame in (model.frame.assign(y=Y + 0.02 * X), pd.concat([model.frame] * 2)):
        assert Pair("", model, lambda frame=frame: model.problem(frame)).judge()[0] == Outcome.DISAGREEMENT


def spin():
    while True:
        pass


def test_outcomes_are_saved_by_seed_and_compared(tmp_path, monkeypatch, capsys):
    def run(judge, *more):
        family = {"gaussian": lambda _: SimpleNamespace(description="=1", judge=judge)}
        monkeypatch.setitem(harness.PARTS, "sweep", replace(harness.PARTS["sweep"], families=family))
        code = main(["sweep", "--seed", "7", "--cases", "1", "--output", str(tmp_path), *more])
        return code, *pd.read_csv(tmp_path / "sweep-cases.csv").loc[0, ["seed", "outcome"]]

    monkeypatch.setattr(harness, "STALL", 0.2)
    assert run(lambda: (Outcome.OPTIMAL, "")) == (0, 7, "optimal")
    assert run(lambda: (Outcome.INACCURATE, "")) == (1, 7, "inaccurate")
    assert run(lambda: 1 / 0) == (1, 7, "crash")
    assert run(spin, "--against", str(tmp_path)) == (1, 7, "stall")
    assert "|gaussian|7|crash|stall|" in capsys.readouterr().out.replace(" ", "")
