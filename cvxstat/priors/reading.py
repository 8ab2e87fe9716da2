"""From the user's `prior` argument to the priors of a model."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Indices
from cvxstat.data.variables import NamedVariable
from cvxstat.distributions import Gaussian, Law, Penalty
from cvxstat.distributions.piecewise_linear import PiecewiseLinear
from cvxstat.priors.base import Prior
from cvxstat.priors.group import GroupLaplace, GroupPrior
from cvxstat.priors.kinked import KinkedPrior
from cvxstat.priors.penalty import PenaltyPrior, ShapedPenalty
from cvxstat.priors.smooth import CorrelatedPrior, IndependentPrior

PriorArgument = Law | Penalty | GroupLaplace | Sequence[Law | Penalty | GroupLaplace] | None


@record
class StatedPrior:
    """A checked prior on the `covered` columns, which waits to be told where their coefficients lie in θ."""

    covered: Indices
    build: Callable[[Indices, int, float], Prior]
    on_variables: Penalty | None = None  # a penalty that reaches the intercept or a smooth term, which needs the layout

    def placed(self, coefficients: Indices, size: int) -> Prior:
        """The prior on θ of this `size`, in which all the model's coefficients have the positions `coefficients`."""
        return self.build(coefficients[self.covered], size, 1.0)


def read_priors(
    prior: Any,
    names: Sequence[str],
    terms: Sequence[str],
    outputs: Sequence[Hashable] | None = None,
    variables: Callable[[], Sequence[cp.Variable]] | None = None,
) -> list[StatedPrior]:
    """The priors, whose penalties add, on columns with these `names` from these `terms`.

    Where each column has a coefficient for each of several `outputs`, a prior covers them all alike. A `Penalty`
    receives the first of the `variables` on which constraints are stated, if those are given.
    """
    given = [] if prior is None else list(prior) if isinstance(prior, list | tuple) else [prior]
    stated = [
        _read_penalty(one, variables()) if isinstance(one, Penalty) and variables else _read(one, names, terms, outputs)
        for one in given
    ]
    return [one for one in stated if len(one.covered)]


def _read(prior: Any, names: Sequence[str], terms: Sequence[str], outputs: Sequence[Hashable] | None) -> StatedPrior:
    if isinstance(prior, Law):
        return _read_law(prior, names, terms, outputs is not None)
    if isinstance(prior, GroupLaplace):
        numbers, scales = prior.numbered(names, terms)
        covered = np.flatnonzero(np.isfinite(scales[numbers]))
        used, groups = np.unique(numbers[covered], return_inverse=True)
        groups = groups if outputs is None else np.repeat(groups, len(outputs))
        return StatedPrior(covered, partial(GroupPrior, groups=groups, rates=1 / scales[used]))
    if isinstance(prior, Penalty):
        labels = [names] if outputs is None else [names, outputs]
        coef = NamedVariable(tuple(max(len(axis), 1) for axis in labels), "coef", labels)
        shaped = ShapedPenalty(prior.frozen_on(coef), coef.shape)
        return StatedPrior(np.arange(len(names)), partial(PenaltyPrior, shaped=shaped))
    raise InputError(f"prior must be a distribution, such as Laplace(scale=1), or a list of them, not {prior!r}.")


def _read_penalty(penalty: Penalty, variables: Sequence[cp.Variable]) -> StatedPrior:
    first, *others = variables
    frozen, reaches_others = penalty.frozen_within(first, others)
    covered = np.arange(first.shape[0])
    if first.ndim > 1 and not reaches_others and not frozen.parameters:
        # A multinomial column that the penalty leaves out needs its reference class.
        form = frozen.conic_form(first.shape)
        is_touched = (abs(form.A).sum(axis=0) + np.abs(form.c))[: form.n] > 0
        covered = np.flatnonzero(is_touched.reshape(first.shape).any(axis=1))
        if 0 < len(covered) < first.shape[0]:
            frozen = frozen.after(np.eye(first.shape[0])[:, covered], np.zeros(first.shape))
    build = partial(PenaltyPrior, shaped=ShapedPenalty(frozen, (len(covered), *first.shape[1:])))
    return StatedPrior(covered, build, frozen if reaches_others else None)


def _read_law(law: Law, names: Sequence[str], terms: Sequence[str], has_outputs: bool) -> StatedPrior:
    is_correlated = isinstance(law, Gaussian) and law.cov is not None
    if law.scale is None and not is_correlated:
        raise InputError(f"The prior needs its {law.scale_name}, as in {type(law).__name__}({law.scale_name}=1).")
    if not law.unit.all():
        raise InputError(f"The prior's {law.scale_name} must not be 0. Fix a coefficient with a constraint.")
    covered, law = law.on_columns(names, terms)
    if is_correlated:
        return StatedPrior(covered, partial(CorrelatedPrior, law=law))
    if has_outputs:
        law = law.mapped(lambda values: values[:, None])
    kind = KinkedPrior if isinstance(law, PiecewiseLinear) else IndependentPrior
    return StatedPrior(covered, partial(kind, law=law))
