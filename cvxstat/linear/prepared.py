"""A problem sorted into the parts that routes and the certificate work with. It is compiled once."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cvxstat.conic.constraints import Constraints
from cvxstat.conic.form import ConicForm
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.likelihoods.base import Likelihood
from cvxstat.linear.candidate import Candidate
from cvxstat.linear.model import Model
from cvxstat.linear.objectives import objective_of
from cvxstat.linear.objectives.base import Objective
from cvxstat.linear.terms.base import Term
from cvxstat.linear.terms.bounds import Bounds
from cvxstat.linear.terms.conic import ConicTerm
from cvxstat.linear.terms.groups import GroupTerm
from cvxstat.linear.terms.hinges import HingeTerm
from cvxstat.linear.terms.kinks import KinkTerm
from cvxstat.linear.terms.smooth import Smooth
from cvxstat.priors.base import Prior
from cvxstat.priors.group import GroupPrior
from cvxstat.priors.kinked import KinkedPrior, Kinks
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.problems.run import Run


class Restrictions:
    """The user's `constraints`, with their conic `form` in θ and the simple `bounds` among them, or None."""

    def __init__(self, constraints: Constraints, model: Model) -> None:
        self.constraints = constraints
        self.form = model.layout.restated(constraints.form) if constraints else None
        self.bounds = None if self.form is None else Bounds.of(self.form)
        self.box = Kinks.box(self.bounds.floor, self.bounds.ceiling) if self.bounds and len(self.bounds.rows) else None

    @cached_property
    def stated_bounds(self) -> Bounds:
        """The simple bounds on the user's own variables, among which may be one on an intercept."""
        return self.bounds if self.bounds and self.form is self.constraints.form else Bounds.of(self.constraints.form)


class Prepared:
    """Minimise the sum of the `terms`, subject to the constraints.

    Paths, folds and bootstraps are loops over ``with_...``, which keep what does not change. It holds the work of one
    solve, so threads must not share it.

    Attributes
    ----------
    size : int
        The number of entries of θ.
    terms : list of Term
        What the certificate loops over. A route that exploits one kind of term finds it under the names below.
    smooth : Smooth
        The differentiable part of the loss, and the differentiable priors.
    hinges : Hinges or None
        The piecewise-linear part of the loss.
    kinks : Kinks or None
        The piecewise-linear priors, and the constraints that are simple bounds.
    groups : GroupPrior or None
        The group lasso. It is among the `kinked_priors`, with the piecewise-linear ones.
    conic_priors : list of Prior
        The priors that are known only as conic forms.
    """

    def __init__(self, model: Model, restrictions: Restrictions, objective: Objective | None = None) -> None:
        self.model = model
        self.size = model.layout.size
        self.restrictions = restrictions
        self.objective = objective or objective_of(model.observations)
        self.hinges = self.objective.hinges
        self.smooth = Smooth(self.objective, [prior for prior in model.priors if isinstance(prior, SmoothPrior)])
        self.kinked_priors: list[Prior] = []
        self.conic_priors: list[Prior] = []
        self.prior_kinks: Kinks | None = None
        self.groups: GroupPrior | None = None
        for prior in model.priors:
            if isinstance(prior, KinkedPrior) and (summed := prior.kinks.plus(self.prior_kinks)) is not None:
                self.kinked_priors.append(prior)
                self.prior_kinks = summed
            elif isinstance(prior, GroupPrior) and prior.strength and self.groups is None:
                self.kinked_priors.append(prior)
                self.groups = prior
            elif not isinstance(prior, SmoothPrior):
                self.conic_priors.append(prior)
        self.kinks = self.prior_kinks
        if restrictions.box is not None:
            self.kinks = restrictions.box.plus(self.prior_kinks)

    @cached_property
    def terms(self) -> list[Term]:
        """In the order in which they absorb each other's slopes."""
        terms: list[Term] = []
        if self.hinges is not None:
            terms.append(HingeTerm(self.hinges, self.objective))
        if self.form is not None and not self.is_separable:
            n_penalty_rows = sum(form.rows for form in self.penalty_forms)
            bounds = self.restrictions.bounds
            terms.append(ConicTerm(self.form, bounds, n_penalty_rows, self.conic_priors, self.objective))
        if self.kinks is not None:
            terms.append(KinkTerm(self.kinks, self.prior_kinks, self.objective))
        if self.groups is not None:
            terms.append(GroupTerm(self.groups))
        if self.smooth.exists:
            terms.append(self.smooth)
        return terms

    def has_only(self, *kinds: type[Term]) -> bool:
        """Whether every term is of one of these kinds."""
        return set(map(type, self.terms)).issubset(kinds)

    @classmethod
    def of(cls, model: Model, constraints: Constraints, run: Run | None = None) -> "Prepared":
        return cls(model, Restrictions(constraints, model), objective_of(model.observations, run))

    def with_likelihood(self, likelihood: Likelihood) -> "Prepared":
        return Prepared(self.model.with_likelihood(likelihood), self.restrictions)

    def with_priors(self, priors: tuple[Prior, ...]) -> "Prepared":
        return Prepared(replace(self.model, priors=priors), self.restrictions, self.objective)

    def with_strength(self, strength: float) -> "Prepared":
        return Prepared(self.model.with_strength(strength), self.restrictions, self.objective)

    @property
    def constraints(self) -> Constraints:
        return self.restrictions.constraints

    @cached_property
    def is_separable(self) -> bool:
        """Whether all that is not smooth in θ, the hinges aside, is among the `kinks` and the `groups`."""
        bounds = self.restrictions.bounds
        return (bounds is None or bounds.is_whole) and not self.conic_priors and self.objective.conic_form is None

    @cached_property
    def may_vanish(self) -> Mask:
        """Whether each entry of θ is one that a prior can hold at exactly 0."""
        mask = np.zeros(self.size, bool) if self.kinks is None else self.kinks.may_vanish
        if self.groups is None:
            return mask
        is_allowed = True if self.kinks is None else (self.kinks.floor <= 0) & (self.kinks.ceiling >= 0)
        return mask | (self.groups.scattered(1.0).astype(bool) & is_allowed)

    def kkt_ratio(self, gradient: Floats) -> Floats:
        """For each entry, the gradient over the most that the priors can offer at 0. Up to 1, they hold it there.

        Under one sparse prior, this is the multiple of that prior which would just hold it.
        """
        shares = np.full(self.size, np.inf)
        if self.kinks is not None:
            shares = self.kinks.kkt_ratio(gradient)
            gradient = gradient + np.clip(-gradient, *self.kinks.at_zero)
        return shares if self.groups is None else np.minimum(shares, self.groups.kkt_ratio(gradient))

    def dual_slope(self, candidate: Candidate) -> Floats:
        """What a candidate's multipliers and the slopes of its hinges add to the gradient, beside what the kinks do."""
        slope = np.zeros(self.size)
        if self.hinges is not None and len(candidate.slopes):
            slope += self.hinges.gradient(candidate.slopes)
        if self.form is not None and len(candidate.multipliers) and not self.is_separable:
            slope += (self.form.c + candidate.multipliers[: self.form.rows] @ self.form.matrix)[: self.size]
        return slope

    @cached_property
    def penalty_forms(self) -> list[ConicForm]:
        """The conic part of the loss, if it has one, and then the `conic_priors`."""
        loss = [] if self.objective.conic_form is None else [self.objective.conic_form]
        return loss + [prior.form() for prior in self.conic_priors]

    @cached_property
    def form(self) -> ConicForm | None:
        """The constraints and then the `penalty_forms`. A candidate's multipliers belong to this."""
        return stack([self.restrictions.form, *self.penalty_forms])

    @cached_property
    def whole_form(self) -> ConicForm | None:
        """`form`, and then the `kinked_priors`: all that a conic subproblem carries unchanged."""
        return self.whole_form_on(np.ones(self.size, bool))

    def whole_form_on(self, is_kept: Mask) -> ConicForm | None:
        """The same for a θ that is 0 outside this mask."""
        priors = [prior if is_kept.all() else prior.on(is_kept) for prior in self.kinked_priors]
        return stack([self.form, *(prior.form() for prior in priors if prior.positions.size)])

    @cached_property
    def unconfined(self) -> Indices:
        """The entries of θ that no prior keeps finite."""
        if not self.model.priors:
            return np.arange(self.size)
        is_free = np.ones(self.size, bool)
        for prior in self.model.priors:
            is_free[prior.confined] &= not prior.strength
        return is_free.nonzero()[0]

    @cached_property
    def flat_directions(self) -> ConicForm | None:
        """Of quadratic priors that confine no entry, such as a graph's Laplacian, the moves that change none."""
        flat = [prior for prior in self.smooth.priors if prior.strength and not len(prior.confined)]
        roots = [prior.as_squares(self.objective.start)[0] for prior in flat]
        return stack([ConicForm.equalities(root, np.zeros(root.shape[0])) for root in roots])

    def value(self, theta: Floats) -> float:
        """The objective, without its restrictions."""
        return sum(term.value(theta) for term in self.terms)

    def nonsmooth_value(self, theta: Floats) -> float:
        """The same without its smooth term."""
        return sum(term.value(theta) for term in self.terms if term is not self.smooth)

    def least_value(self) -> float:
        """The sum of the least values that the loss and each prior have on their own."""
        return self.objective.least_value() + sum(prior.least_value for prior in self.model.priors)


def stack(given: Sequence[ConicForm | None]) -> ConicForm | None:
    """The sum of the forms that there are, or None."""
    forms = [form for form in given if form is not None]
    return ConicForm.stack(*forms) if len(forms) > 1 else next(iter(forms), None)
