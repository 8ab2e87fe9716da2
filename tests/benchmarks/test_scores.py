"""Verdicts and tables, on rows whose right reading is known."""

import csv

import numpy as np
import pandas as pd
import pytest

from benchmarks import problems, report, scores
from benchmarks.attempts import Attempt
from benchmarks.records import Records, write_csv


def judge(directory, routes, problem="lasso"):
    records = Records(directory, {})
    for route, row in routes.items():
        records.append(Attempt(problem, "small", "benign", 0, route), {"cpu_seconds": 0.3} | row)
    return scores.judged(records.read(), tol=1e-6, time_limit=10)


def certified(status, primal, dual, violation=0.0, **claim):
    return {"status": status, "primal_value": primal, "dual_value": dual, "violation": violation} | claim


def says(value, status="optimal"):
    return {"solver_status": status, "solver_value": value}


def plain(value, status="optimal"):
    return {"status": "unchecked"} | says(value, status)


def test_a_claim_is_false_only_where_it_is_proved_wrong(tmp_path):
    runs = judge(
        tmp_path,
        {
            "default": certified("optimal", 5.0, 5.0, cpu_seconds=0.1),
            "right": certified("optimal", 5.0, 5.0, **says(5.0)),
            "weak bound": certified("inaccurate", 5.0, -np.inf, **says(5.0)),
            "poor point": certified("inaccurate", 5.1, 4.0, **says(5.0)),
            "outside": certified("inaccurate", 4.0, 3.0, 0.1, **says(5.0)),
            "modest": certified("inaccurate", 5.1, 4.0, **says(5.1, "optimal_inaccurate")),
            "plain right": plain(5.00001),
            "plain high": plain(5.01),
            "plain low": plain(4.99),
            "plain nan": plain(np.nan),
            "plain denial": plain(np.inf, "infeasible"),
            "slow": {"status": "timeout"},
            "unfit": {"status": "unsupported"},
        },
    )

    def routes(column):
        return set(runs["route"][runs[column]])

    assert routes("solved") == {"default", "right", "plain right"}
    assert routes("false") == {"poor point", "outside", "plain high", "plain low", "plain nan"}
    assert routes("unproved") == {"weak bound"}
    assert routes("denied") == {"plain denial"}
    assert "unfit" not in set(runs["route"])
    assert scores.successes(runs).set_index("route").loc["slow", ["solved", "timeout"]].tolist() == [0, 1]
    assert scores.claims(runs).set_index("route").loc["plain low", "false %"] == 100
    assert scores.times(runs).set_index("route").loc[["right", "slow"], "ratio"].tolist() == pytest.approx([3, 100])
    assert scores.performance_ratios(runs).iloc[0][["right", "slow"]].tolist() == pytest.approx([3, np.inf])


def test_specialists_and_plain_solvers_are_held_to_one_tolerance(tmp_path):
    routes = {
        "default": certified("optimal", 5.0, 5.0),
        "glum": certified("inaccurate", 5.00001, 4.0),
        "plain SCS": plain(5.00001),
        "skglm": certified("inaccurate", 5.01, 4.0),
        "plain OSQP": plain(5.01),
        "statsmodels": certified("inaccurate", 5.0, 4.0, violation=0.1),
    }
    runs = judge(tmp_path, routes)
    assert runs["charged"].tolist() == [0.3, 0.3, 0.3, 10, 10, 10]
    (named,) = scores.false_claims(runs).dropna(axis=1).to_numpy().tolist()
    assert named == ["plain OSQP", "lasso", "small", "benign", 0, "5.01", "5", "5"]


def test_without_bounds_a_claim_is_neither_false_nor_a_success(tmp_path):
    assert judge(tmp_path, {"plain SCS": plain(5.0)})["unproved"].tolist() == [True]


def test_a_log_determinant_near_zero_is_not_judged_relatively(tmp_path):
    routes = {"default": certified("optimal", 0.0, 0.0), "plain SCS": plain(1e-5), "plain OSQP": plain(0.01)}
    assert judge(tmp_path, routes, "sparse precision")["false"].tolist() == [False, False, True]


def test_the_shifted_geometric_mean():
    assert scores.shifted_geometric_mean(pd.Series([1, 9]) - scores.SHIFT) == pytest.approx(3 - scores.SHIFT)


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1+1", "\r\n=1+1", " =1+1", "\0=1+1"])
def test_text_in_a_csv_is_no_formula(tmp_path, text):
    records = Records(tmp_path, {})
    records.append(Attempt("lasso", "small", "benign", 0, "SCS"), {"message": text, "dual_value": -np.inf})
    write_csv(tmp_path / "table.csv", pd.DataFrame({text: [text], "number": [-1e-9]}))
    _, run = csv.reader(records.path.read_text().splitlines())
    header, row = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert run[-1] == header[0] == row[0] == "'" + text.strip("\0\t\r\n ")
    assert float(row[1]) == -1e-9
    assert records.read()["dual_value"].tolist() == [-np.inf]


def test_text_in_a_report_is_no_markup():
    text = report.markdown([("title", pd.DataFrame({"a|b": ["<b>x</b>\n$y$"]}))])
    assert r"a\|b" in text
    assert r"\<b>x\</b> \$y\$" in text


@pytest.mark.parametrize("conditioning", problems.CONDITIONINGS)
@pytest.mark.parametrize("problem", problems.KINDS)
def test_every_small_instance_has_an_answer_that_its_seed_decides(problem, conditioning):
    first, again, other = (problems.instance(problem, "small", conditioning, seed)().solve() for seed in (0, 0, 1))
    assert first.status == ("optimal" if problems.KINDS[problem].convex else "stationary")
    assert first.primal_value == again.primal_value != other.primal_value
