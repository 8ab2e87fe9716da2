"""From rows to verdicts: which runs succeeded, which claims were false, and how the routes' times compare."""

import cvxpy as cp
import numpy as np
import pandas as pd

from benchmarks import problems
from benchmarks.attempts import DEFAULT

INSTANCE = ["problem", "size", "conditioning", "seed"]
WRONG = 1e-4  # an error that makes a claim false: ten times the loosest tolerance that cvxpy gives a solver
SHIFT = 0.1  # seconds, which keeps the quickest runs from deciding a geometric mean


def judged(runs: pd.DataFrame, tol: float, time_limit: float) -> pd.DataFrame:
    """The supported runs, each judged against the best bounds on the optimum that any route proved.

    A failed certificate does not make a claim false, since the bound may be at fault. Only a proof does.
    """
    runs = runs[runs["status"] != "unsupported"].copy()
    instances = [runs[name] for name in INSTANCE]
    low = runs["dual_value"].groupby(instances).transform("max").fillna(-np.inf)
    high = runs["primal_value"].where(runs["violation"] <= tol).groupby(instances).transform("min").fillna(np.inf)
    slack = WRONG * _units(runs, low, high)
    value, claimed = runs["solver_value"], runs["solver_status"] == cp.OPTIMAL
    wrong_value = ~np.isfinite(value) | (value < low - slack) | (value > high + slack)
    wrong_point = (runs["primal_value"] > high + slack) | (runs["violation"] > WRONG)
    confirmed = (value <= low + slack) & (value >= high - slack)
    plain = runs["status"] == "unchecked"
    runs["solved"] = runs["status"].isin(["optimal", "stationary"]) | (plain & claimed & confirmed)
    runs["claimed"] = claimed
    runs["false"] = claimed & (wrong_value | wrong_point)
    runs["unproved"] = claimed & ~runs["solved"] & ~runs["false"]
    runs["denied"] = runs["solver_status"].isin([cp.INFEASIBLE, cp.UNBOUNDED, cp.settings.INFEASIBLE_OR_UNBOUNDED])
    runs["charged"] = runs["cpu_seconds"].where(runs["solved"], time_limit)
    return runs


def _units(runs: pd.DataFrame, low: pd.Series, high: pd.Series) -> np.ndarray:
    """What an error in the objective is relative to: the number of variables for a log-determinant, else itself."""
    logarithmic = [problems.KINDS[name].logarithmic for name in runs["problem"]]
    columns = [problems.shape(name, size)[1] for name, size in zip(runs["problem"], runs["size"], strict=True)]
    size = high.where(np.isfinite(high), low).abs()
    return np.where(logarithmic, columns, size.where(np.isfinite(size), 0))


def shifted_geometric_mean(seconds: pd.Series) -> float:
    """``exp(mean(log(t + SHIFT))) - SHIFT``."""
    return float(np.exp(np.log(seconds + SHIFT).mean()) - SHIFT)


def successes(runs: pd.DataFrame) -> pd.DataFrame:
    """For each route, the share of its runs that it solved, and what became of the rest."""
    routes = runs.groupby("route", sort=False)
    table = routes.agg(runs=("solved", "size"), solved=("solved", "sum"))
    table["solved %"] = 100 * table["solved"] / table["runs"]
    failures = runs["status"].where(~runs["solved"]).replace("unchecked", "inaccurate")
    for status in ("inaccurate", "timeout", "memory", "crash", "refused", "error"):
        table[status] = (failures == status).groupby(runs["route"]).sum()
    return table.reset_index()


def claims(runs: pd.DataFrame) -> pd.DataFrame:
    """For each solver, how often it said "optimal", and how often that was false."""
    named = runs[runs["route"] != DEFAULT]
    counts = named.groupby("route", sort=False)[["claimed", "false", "unproved", "denied"]].sum()
    counts.insert(2, "false %", 100 * counts["false"] / counts["claimed"])
    return counts.rename(columns={"claimed": "said optimal", "denied": "said infeasible or unbounded"}).reset_index()


def times(runs: pd.DataFrame) -> pd.DataFrame:
    """Each route's mean time. Routes take different problems, so each is set against the default on its own."""
    default = runs["charged"].where(runs["route"] == DEFAULT).groupby([runs[name] for name in INSTANCE])
    routes = runs.assign(default=default.transform("max")).groupby("route", sort=False)
    table = routes[["charged", "default"]].agg(shifted_geometric_mean)
    table.columns = ["seconds", "default on the same"]
    table["ratio"] = table["seconds"] / table["default on the same"]
    table["peak MiB"] = routes["peak_mib"].max()
    return table.reset_index()


def times_by_problem(runs: pd.DataFrame) -> pd.DataFrame:
    """The mean time of each kind of problem through each route."""
    return runs.pivot_table("charged", "problem", "route", shifted_geometric_mean, sort=False).reset_index()


def successes_by(runs: pd.DataFrame, column: str) -> pd.DataFrame:
    """The percentage that each route solved, at each value of a column."""
    return (100 * runs.pivot_table("solved", "route", column, "mean", sort=False)).reset_index()


def performance_ratios(runs: pd.DataFrame) -> pd.DataFrame:
    """Convex instances by routes: the time over the fastest success, and infinity for a route that had none."""
    convex = runs[np.array([problems.KINDS[name].convex for name in runs["problem"]], bool)]
    seconds = convex.assign(seconds=convex["cpu_seconds"].where(convex["solved"]))
    table = seconds.pivot(index=INSTANCE, columns="route", values="seconds")[convex["route"].unique()]
    return table.div(table.min(axis=1), axis=0).fillna(np.inf)
