"""Named solvers, on planted problems and on extreme ones. They may fail, but what is claimed for them must be true."""

from dataclasses import replace

import numpy as np

from benchmarks.fuzz import extremes
from benchmarks.fuzz.case import Case
from benchmarks.fuzz.families import covariance, design, detectors, linear
from benchmarks.sweep.judge import Fitting

MOST_ROWS = 300
OPTIONS = {"CLARABEL": {}, "SCS": {"max_iters": 2000}}  # SCS would otherwise take minutes over the worst of these


def make(rng: np.random.Generator) -> Case | Fitting:
    """A case."""
    solver = str(rng.choice(["CLARABEL", "CLARABEL", "SCS"]))
    named = {"solver": solver, "solver_options": OPTIONS[solver]}
    if rng.random() < 0.5:
        case = rng.choice([linear, linear, covariance, design, detectors]).make(rng)
        return replace(case, description=f"{solver}: {case.description}", named=named)
    while len((model := extremes.extreme(rng)).X) > MOST_ROWS or model.absorbed:
        pass
    return Fitting(model, lambda problem: [(0.0, problem.solve(**named, progress=False))], f"{solver}: ", False)
