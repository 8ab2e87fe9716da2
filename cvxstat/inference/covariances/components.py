"""What it costs an interval that the variances of pooled terms are estimated, by Satterthwaite's (1946) method.

A contrast between a few groups rests on their variance, so it has about as many degrees of freedom as there are groups.
"""

import numpy as np

from cvxstat.core.types import Floats
from cvxstat.inference.covariances.bread import Bread
from cvxstat.linalg.arrays import column_squares
from cvxstat.priors.terms import VANISHED_EDF, TermPrior


def variance_components(terms: tuple[TermPrior, ...], bread: Bread) -> tuple[Floats, ...]:
    """For each pooled term, a matrix whose form in a unit direction is the root of what the term adds to 1 / df."""
    components = []
    for prior in terms:
        if prior.term.kind != "pooled":
            continue
        positions = prior.positions.ravel()
        roots = prior.strength**0.5 * bread.whitening[positions]
        local = 0.0 if bread.local is None else prior.strength * column_squares(bread.local[positions]).sum()
        edf = len(positions) - np.square(roots).sum() - local
        if edf < VANISHED_EDF:
            continue
        # Twice the information on the logarithm of the variance; for many levels, a lower bound will do.
        information = edf**2 / len(positions) if local else np.square(np.eye(len(roots)) - roots @ roots.T).sum()
        components.append(roots.T @ roots / information**0.5)
    return tuple(components)
