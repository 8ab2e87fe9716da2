"""From rows to verdicts: which runs succeeded, which claims were false, and how the routes' times compare."""

import cvxpy as cp
import numpy as np
import pandas as pd

from benchmarks import problems, specialists
from benchmarks.attempts import DEFAULT, PLAIN

INSTANCE = ["problem", "size", "conditioning", "seed"]
WRONG = 1e-4  # an error that makes a claim false: ten times the loosest tolerance that cvxpy gives a solver
REFERENCE = PLAIN + "CLARABEL"
MOST_RATIOS = 8
VALUE_HEADINGS = {"solver_value": "claimed", "primal_value": "at its point", "low": "optimum from", "high": "to"}
SHIFT = 0.1  # seconds, which keeps the quickest runs from deciding a geometric mean


def judged(runs: pd.DataFrame, tol: float, time_limit: float) -> pd.DataFrame:
    """The supported runs, each judged against the best bounds on the optimum that any route proved.

    A failed certificate does not make a claim false, since the bound may be at fault. Only a proof does.
    """
    runs = runs[runs["status"] != "unsupported"].copy()
    instances = [runs[name] for name in INSTANCE]
    low = runs["dual_value"].groupby(instances).transform("max").fillna(-np.inf)
    high = runs["primal_value"].where(runs["violation"] <= tol).groupby(instances).transform("min").fillna(np.inf)
    units = _units(runs, low, high)
    slack = WRONG * units
    runs["shortfall"] = (runs["primal_value"] - low) / units
    value, claimed = runs["solver_value"], runs["solver_status"] == cp.OPTIMAL
    wrong_value = ~np.isfinite(value) | (value < low - slack) | (value > high + slack)
    wrong_point = (runs["primal_value"] > high + slack) | (runs["violation"] > WRONG)
    # Plain solvers and specialists were not asked for `tol`, so both are held to the looser `WRONG`.
    is_specialist = runs["route"].isin(list(specialists.MODULES))
    reached = value.where(claimed & (runs["status"] == "unchecked"))
    reached = reached.mask(is_specialist & (runs["violation"] <= WRONG), runs["primal_value"])
    confirmed = (reached <= low + slack) & (reached >= high - slack)
    runs["solved"] = runs["status"].isin(["optimal", "stationary"]) | confirmed
    runs["low"], runs["high"] = low, high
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
    named = runs[~runs["route"].isin([DEFAULT, *specialists.MODULES])]
    counts = named.groupby("route", sort=False)[["claimed", "false", "unproved", "denied"]].sum()
    counts.insert(2, "false %", 100 * counts["false"] / counts["claimed"])
    return counts.rename(columns={"claimed": "said optimal", "denied": "said infeasible or unbounded"}).reset_index()


def false_claims(runs: pd.DataFrame) -> pd.DataFrame:
    """Each instance on which a solver's "optimal" was proved false, with its claim and the bounds on the optimum."""
    columns = ["route", *INSTANCE, "solver_value", "primal_value", "violation", "low", "high"]
    table = runs.loc[runs["false"], columns]
    values = {name: table[name].map("{:.8g}".format, na_action="ignore") for name in VALUE_HEADINGS}
    return table.assign(**values).rename(columns=VALUE_HEADINGS)


def shortfalls(runs: pd.DataFrame) -> pd.DataFrame:
    """For each specialist and problem, how far its objective lies above the best lower bound."""
    own = runs[runs["route"].isin(list(specialists.MODULES))].groupby(["route", "problem"])
    table = own.agg(
        runs=("solved", "size"),
        answered=("shortfall", "count"),
        solved=("solved", "sum"),
        optimal=("status", lambda statuses: (statuses == "optimal").sum()),
        median=("shortfall", "median"),
        worst=("shortfall", "max"),
    )
    return table.reset_index()


def worst_ratios(runs: pd.DataFrame) -> pd.DataFrame:
    """The instances on which the default route is slowest, of those that the `REFERENCE` solves."""
    default = runs[runs["route"] == DEFAULT].set_index(INSTANCE)["charged"]
    plain = runs[(runs["route"] == REFERENCE) & runs["solved"]].set_index(INSTANCE)["cpu_seconds"]
    table = pd.DataFrame({"default s": default, "plain s": plain}).dropna()
    table["ratio"] = table["default s"] / table["plain s"]
    return table.sort_values("ratio", ascending=False).head(MOST_RATIOS).reset_index()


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
    convex = convex[~convex["route"].isin(list(specialists.MODULES))]  # each takes only a few of the problems
    seconds = convex.assign(seconds=convex["cpu_seconds"].where(convex["solved"]))
    table = seconds.pivot(index=INSTANCE, columns="route", values="seconds")[convex["route"].unique()]
    return table.div(table.min(axis=1), axis=0).fillna(np.inf)
