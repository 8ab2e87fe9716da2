"""Reading the guesses at a model's parameters."""

from collections.abc import Mapping
from functools import reduce
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import number, require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.tables import as_frame, read_array, read_matrix
from cvxstat.design.nonlinear.ranges import GuessRanges

NODE_COUNTS = (16, 8, 4)  # of the quadrature in each of one, two, and more ranges
REFINEMENT = 4  # times as many nodes, in the rule that looks for a pole


def read_ranges(at: Any) -> GuessRanges | None:
    """The guesses, if some are tuples ``(low, high)``."""
    ranges = {name: value for name, value in at.items() if isinstance(value, tuple)} if isinstance(at, Mapping) else {}
    if not ranges:
        return None
    ends = []
    for name, value in ranges.items():
        if len(value) != 2:
            raise InputError(
                f"The guess at {name!r} is a tuple, so it must be a range (low, high). Put guesses in a list."
            )
        low = number(value[0], f"The low end of {name!r}")
        ends.append((low, number(value[1], f"The high end of {name!r}", low)))
    fixed = read_scenarios({**at, **{name: value[0] for name, value in ranges.items()}})
    require_memory(
        100.0 * fixed.size * NODE_COUNTS[-1] ** len(ranges), "Crossing the ranges", "Pass a frame of scenarios."
    )
    return GuessRanges(list(ranges), *np.transpose(ends), fixed, list(fixed.columns))


def uniform_prior(
    at: Mapping[str, Any], ranges: GuessRanges, refined: str | None = None
) -> tuple[pd.DataFrame, Floats]:
    """Scenarios and their probabilities, by Gauss and Legendre's rule on each range. One may be `refined`."""
    n_nodes = NODE_COUNTS[min(len(ranges.names), len(NODE_COUNTS)) - 1]
    guesses, masses = dict(at), {name: np.ones(np.size(value)) for name, value in at.items()}
    for name, low, high in zip(ranges.names, ranges.low, ranges.high, strict=True):
        nodes, masses[name] = np.polynomial.legendre.leggauss(n_nodes * (REFINEMENT if name == refined else 1))
        guesses[name] = low + (high - low) * (nodes + 1) / 2
    probabilities = reduce(np.multiply.outer, masses.values()).ravel()
    return read_scenarios(guesses), probabilities / probabilities.sum()


def read_scenarios(at: Any) -> pd.DataFrame:
    """A row for each scenario: from a frame, or from a dict of guesses, whose lists are crossed."""
    if isinstance(at, Mapping | pd.Series):
        guesses = {name: np.atleast_1d(read_array(value, f"The guess at {name!r}")) for name, value in at.items()}
        for name, values in guesses.items():
            if values.ndim > 1 or not len(values):
                raise InputError(f"The guess at {name!r} must be a number or a list of numbers.")
        size = 100.0 * prod(map(len, guesses.values())) * len(guesses)
        require_memory(size, "Crossing the guesses", "Pass a frame with a sample of scenarios.")
        scenarios = pd.DataFrame(list(product(*guesses.values())), columns=pd.Index(guesses))
    elif as_frame(at, "at") is not None:
        table = read_matrix(at, "at")
        scenarios = pd.DataFrame(table.values, table.index, pd.Index(table.names))
    else:
        raise InputError("at must be a dict of guesses, such as {'ed50': 25}, or a frame with a row for each scenario.")
    if scenarios.empty or not all(isinstance(name, str) for name in scenarios.columns):
        raise InputError("at must name at least one parameter, and give it a guess.")
    return scenarios


def read_probabilities(weights: Any, scenarios: pd.DataFrame) -> Floats:
    """The scenarios' weights, scaled to sum to 1."""
    given = np.ones(len(scenarios)) if weights is None else np.atleast_1d(read_array(weights, "weights"))
    if given.shape != (len(scenarios),) or given.min() <= 0:
        raise InputError(f"weights must be a positive number for each of the {len(scenarios)} scenarios.")
    if isinstance(weights, pd.Series) and not weights.index.equals(scenarios.index):
        raise InputError("The index of weights differs from that of the scenarios. Align them.")
    return given / given.sum()
