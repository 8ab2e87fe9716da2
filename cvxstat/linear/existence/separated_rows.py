"""Rows that a combination of absorbed effects separates, whatever the coefficients.

They say nothing of the coefficients, and are left out. See Correia, Guimarães and Zylkin (2019), "Verifying the
existence of maximum likelihood estimates for generalized linear models".
"""

from collections.abc import Sequence

import numpy as np

from cvxstat.core.types import Floats, Mask
from cvxstat.linalg.levels import NormalEquations
from cvxstat.linalg.matrix import Codes, side_by_side

MOST_STEPS = 100
CLOSED_WEIGHT = 1e2  # any is valid; with a large one, the first step is most often a proof
OVERLAP = 0.9  # below 1, by more than the error of a step
TIE, CLEAR_GAIN = 1e-6, 1e-3  # of the largest gain along a step
TO_THE_EDGE = 0.7  # the share of a slack that one step may take


def separated_rows(factors: Sequence[Codes], sides: Floats) -> Mask:
    """Some rows whose η the effects can move for ever to their open `sides`, and none only if there are none.

    A row whose side is 0 is closed, and must stay as it is. A linear program in every level would be slow, so this is
    Newton's method on ``-Σ log(1 + side η) + CLOSED_WEIGHT Σ η² / 2``, whose steps are least squares on the factors.
    If a step less than doubles each slack ``1 + side η``, its residuals are positive multipliers that cancel in every
    level, which rule separation out (Stiemke's lemma). Otherwise the slacks of the separated rows keep doubling, and
    the step becomes the direction that separates them.
    """
    indicators = side_by_side(factors)
    is_open = sides != 0
    eta = np.zeros(len(sides))
    for _ in range(MOST_STEPS):
        slacks = 1 + sides * eta
        slopes = np.where(is_open, -sides / slacks, CLOSED_WEIGHT * eta)
        equations = NormalEquations(factors, np.where(is_open, slacks**-2, CLOSED_WEIGHT))
        step = -indicators.times(equations.solve(indicators.transposed_times(slopes)))
        growth = sides * step / slacks
        if growth.max() < OVERLAP:
            break
        gains = np.where(is_open, sides * step, -np.abs(step))
        if gains.min() >= -TIE * gains.max():
            return gains > CLEAR_GAIN * gains.max()
        eta += step * TO_THE_EDGE / max(-growth.min(), TO_THE_EDGE)
    return np.zeros(len(sides), bool)
