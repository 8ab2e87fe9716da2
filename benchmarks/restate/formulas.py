"""A random formula, whose least-squares fit must be the one that patsy's columns give."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import patsy

import cvxstat as cs
from benchmarks.outcomes import Outcome, Verdict, strictly

ROWS, NEW_ROWS = 300, 20
SAME = 1e-6  # for predictions of a response of scale 1
WORST_CONDITION = 1e6
NUMBERS = (
    "{}",
    "{}",
    "np.log({})",
    "I({}**2)",
    "center({})",
    "bs({}, df=4)",
    "bs({}, knots=[2, 3], degree=1)",
    "cr({}, df=3, constraints='center')",
    "I({} > 2.5)",
)
FACTORS = ("{}", "{}", "C({})", "C({}, Sum)", "C({}, Helmert)", "C({}, Poly)")
FORMS = {"x": NUMBERS, "z": NUMBERS, "text": FACTORS, "level": FACTORS, "flag": FACTORS[:3], "code": FACTORS[2:]}
PATTERNS = (
    "{0}",
    "{0} + {1}",
    "{0}:{1}",
    "{0} * {1}",
    "{0} + {0}:{1}",
    "{0} / {1}",
    "{0}:{1} + {2}",
    "{0}:{1}:{2}",
    "{0} * {1} * {2}",
    "{0}:{1} + {0}:{2}",
    "{0} * ({1} + {2})",
    "({0} + {1}):{2}",
    "({0} + {1} + {2})**2",
    "{0} * {1} - {1}",
    "{0} * {1} + {2} - {0}:{1}",
)
INTERCEPTS = ("{}", "{}", "0 + {}", "{} - 1")


@dataclass(frozen=True)
class Formula:
    """The right side of a formula, its `frame`, and what patsy's columns predict at the last rows."""

    description: str
    frame: pd.DataFrame
    expected: np.ndarray

    def judge(self) -> Verdict:
        try:
            with strictly():
                fit = cs.regression(f"y ~ {self.description}", self.frame).solve(progress=False)
                predicted = fit.predict(self.frame.tail(NEW_ROWS))
        except cs.CvxstatError as error:
            return Outcome.FALSE_ERROR, f"{type(error).__name__}: {error}"
        difference = np.abs(predicted - self.expected).max()
        outcome = Outcome.OPTIMAL if difference <= SAME else Outcome.DISAGREEMENT
        return outcome, f"predictions differ from patsy's by {difference:.2g}, with the columns {fit.names}"


def make(rng: np.random.Generator) -> Formula:
    """A case. One whose columns patsy leaves collinear is drawn again."""
    frame = pd.DataFrame(
        {
            "y": rng.normal(size=ROWS),
            "x": rng.uniform(1, 4, ROWS),
            "z": rng.uniform(1, 4, ROWS),
            "text": rng.choice(["north", "east", "south"], ROWS),
            "level": pd.Categorical.from_codes(rng.integers(3, size=ROWS), ["low", "middle", "high"]),
            "flag": rng.random(ROWS) < 0.5,
            "code": rng.choice([2, 10, 30], ROWS),
        }
    )
    while True:
        names = rng.permutation(list(FORMS))
        variables = [rng.choice(FORMS[name]).format(name) for name in names]
        right = str(rng.choice(INTERCEPTS).format(rng.choice(PATTERNS).format(*variables)))
        if "/" in right and FORMS[names[0]] is NUMBERS:
            continue  # cvxstat nests only within a factor, since this looks like a division
        columns = np.asarray(patsy.dmatrix(right, frame))
        if np.linalg.cond(columns) < WORST_CONDITION:
            return Formula(right, frame, columns[-NEW_ROWS:] @ np.linalg.lstsq(columns, frame["y"])[0])
