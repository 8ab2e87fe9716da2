"""Reading the guesses at a model's parameters."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from cvxstat.core.arguments import require_memory
from cvxstat.core.errors import InputError
from cvxstat.core.types import Floats
from cvxstat.data.tables import as_frame, read_array, read_matrix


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
