"""The reports: tables in Markdown, the performance profile, and the versions and hardware behind them."""

import platform
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import cpuinfo
import cvxpy as cp
import numpy as np
import pandas as pd
import psutil
from matplotlib.figure import Figure

from benchmarks import scores, specialists
from benchmarks.attempts import DEFAULT, PLAIN

PACKAGES = ("cvxstat", "cvxpy", "numpy", "scipy")
PEERS = (*specialists.MODULES, "celer", "lifelines", "pyfixest", "dask")
# Solvers whose package has another name.
SOLVER_PACKAGES = {"HIGHS": "highspy", "GUROBI": "gurobipy", "SCIP": "pyscipopt", "CBC": "cylp", "COPT": "coptpy"}

Section = tuple[str, pd.DataFrame]


def environment(*others: str) -> dict[str, Any]:
    """The hardware, and the versions of the packages that are measured and of any `others`."""
    found = {
        "processor": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "logical cores": psutil.cpu_count(),
        "memory, GiB": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
    }
    solvers = [SOLVER_PACKAGES.get(solver, solver.lower()) for solver in cp.installed_solvers()]
    for package in (*PACKAGES, *solvers, *others):
        with suppress(metadata.PackageNotFoundError):  # a checkout, or a solver that another package ships
            found[package] = metadata.version(package)
    return found


def setup_section(setup: Mapping[str, Any]) -> Section:
    """A setup as a table."""
    return "Setup", pd.DataFrame({"item": list(setup), "value": [str(value) for value in setup.values()]})


def solver_sections(runs: pd.DataFrame) -> list[Section]:
    """The tables of judged runs."""
    mean = f"shifted geometric mean of CPU seconds (shift {scores.SHIFT:g} s; a failure counts as the time limit)"
    return [
        ("Success, on the problems that each route takes", scores.successes(runs)),
        (f'How often "optimal" was false: proved wrong by more than {scores.WRONG:g}', scores.claims(runs)),
        ("The instances on which it was false", scores.false_claims(runs)),
        ("How far above the optimum the specialists stop at their defaults, relative to it", scores.shortfalls(runs)),
        (f"The default route's worst times, against {scores.REFERENCE}", scores.worst_ratios(runs)),
        ("Percentage solved, by conditioning", scores.successes_by(runs, "conditioning")),
        ("Percentage solved, by size", scores.successes_by(runs, "size")),
        (f"Time: {mean}", scores.times(runs)),
        ("The same mean, by problem", scores.times_by_problem(runs)),
    ]


def markdown(sections: Iterable[Section]) -> str:
    """Titled tables, in which text stays text."""
    parts = []
    for title, table in sections:
        cells = table.astype(object).map(_cell).rename(columns=_text)
        body = cells.to_markdown(index=False, disable_numparse=True) if len(cells) else "No rows."
        parts.append(f"## {_text(title)}\n\n{body}\n")
    return "\n".join(parts)


def _cell(value: Any) -> str:
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, float | np.floating):
        return f"{value:.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return _text(value)


def _text(value: Any) -> str:
    return re.sub(r"[\\|<\[*`$]", r"\\\g<0>", " ".join(str(value).split()))


def draw_profile(ratios: pd.DataFrame, path: Path) -> None:
    """For each route, the share of instances that it solved within each factor of the fastest."""
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    ax = figure.subplots()
    end = 2 * ratios.to_numpy()[np.isfinite(ratios)].max(initial=5)
    solvers = list(dict.fromkeys(route.removeprefix(PLAIN) for route in ratios if route != DEFAULT))
    for route, column in ratios.items():
        factors = np.r_[1, np.sort(column[np.isfinite(column)]), end]
        shares = [100 * np.mean(column <= factor) for factor in factors]
        color = "black" if route == DEFAULT else f"C{solvers.index(route.removeprefix(PLAIN))}"
        ax.step(factors, shares, where="post", color=color, ls="--" if route.startswith(PLAIN) else "-", label=route)
    ax.set(xscale="log", xlim=(1, end), ylim=(0, 102), title=f"Performance profile of {len(ratios)} convex instances")
    ax.set(xlabel="CPU time, as a multiple of the fastest route's", ylabel="instances solved, %")
    ax.grid(alpha=0.3)
    figure.legend(loc="outside right upper")
    figure.savefig(path, dpi=110)
