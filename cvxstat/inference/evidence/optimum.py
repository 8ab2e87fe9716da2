"""From the optimum of a model with a linear predictor to the evidence on which its intervals rest."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import NoEstimateError
from cvxstat.core.records import record
from cvxstat.core.types import Floats, Indices
from cvxstat.data.sampling import Sampling, TimeSeries
from cvxstat.inference.evidence.base import Errors, Evidence, SharedFields
from cvxstat.inference.evidence.bias_reduction import penalized_kind
from cvxstat.inference.evidence.incidental import without_incidental_bias
from cvxstat.inference.evidence.joint import joint_evidence
from cvxstat.inference.evidence.partitioned import PartitionedEvidence
from cvxstat.inference.evidence.rows import has_shrunken_scale, is_model_trusted, panel_units, row_evidence
from cvxstat.inference.evidence.skewness import laplace_gradient
from cvxstat.likelihoods.base import SmoothLikelihood
from cvxstat.likelihoods.family import Family
from cvxstat.likelihoods.joint.base import JointLikelihood
from cvxstat.likelihoods.multinomial import Multinomial
from cvxstat.likelihoods.ordinal import Ordinal
from cvxstat.linalg.arrays import dense
from cvxstat.priors.base import Prior
from cvxstat.priors.penalty import PenaltyPrior
from cvxstat.priors.smooth import SmoothPrior
from cvxstat.priors.terms import TermPrior
from cvxstat.rows.observations import Observations, Rows

MOST_REDUCED = 2000  # parameters times indices, for Firth's estimate
AMPLE_ROWS = 50  # times the parameters' number squared: with more rows, a free logistic fit has no bias that matters
AMPLE_COMPARED = 10  # the same where levels, classes or rows are compared, so that each row says more
BIASED = 0.55  # standard errors, at which 95% intervals cover 91%
BIASED_IF_HELD = 0.25  # a bound keeps a separated estimate short, which hides some of its bias
SKEWED = 0.15  # standard errors between a posterior's mode and its mean

REDUCED = (
    "The estimates are biased away from 0, or held only by a bound or a prior. So standard errors, intervals and tests "
    "are those of Firth's estimate, and are stretched to hold these."
)

# Solves the same data under these equalities and priors alone, or raises NoEstimateError.
Refit = Callable[[ConicForm, tuple[Prior, ...]], tuple[Rows, Floats]]


def gaussian_priors(priors: tuple[Prior, ...]) -> tuple[SmoothPrior, ...]:
    """The priors that intervals believe: Gaussian ones, unless they share a coefficient with another kind.

    Those of smooth and pooled terms are part of the model, and are always believed.
    """
    priors = tuple(prior.gaussian or prior if isinstance(prior, PenaltyPrior) else prior for prior in priors)
    gaussian = [prior for prior in priors if isinstance(prior, SmoothPrior) and prior.is_quadratic]
    others = [prior for prior in priors if prior not in gaussian]
    return tuple(
        one
        for one in gaussian
        if isinstance(one, TermPrior) or not any(np.isin(one.positions, other.positions).any() for other in others)
    )


@record
class Optimum:
    """The θ that a linear model's fit found, with all that its intervals depend on.

    `order` gives the position of each of the fit's ``params`` among the layout's variables.
    """

    data: Rows
    theta: Floats
    order: Indices
    refit: Refit
    priors: tuple[Prior, ...] = ()
    errors: Errors | None = None
    believes_priors: bool = True
    clusters: tuple[Indices, ...] = ()
    sampling: Sampling = None
    counts_rows: bool = False

    def __call__(self, equalities: ConicForm, is_held: bool) -> Evidence:
        """The evidence near the optimum under these equalities, with no inequality and no prior but Gaussian ones.

        One Newton step from the fit reaches that optimum in least squares. In another smooth model it comes close
        enough if the constraints are true. A prior's shrinkage or a robust loss calls for a second fit.
        """
        likelihood = self.data.likelihood
        if not likelihood.is_random:
            raise NoEstimateError("perfect measurements have no noise.")
        if not likelihood.is_regular:
            raise NoEstimateError("under noise with a hard edge, estimates are not normal. Use problem.bootstrap().")
        believed = gaussian_priors(self.priors) if self.believes_priors else self._terms
        is_shrunk = len(believed) < len(self.priors)
        is_moved = is_held or is_shrunk
        if is_shrunk and self._is_wide(believed, equalities):
            raise NoEstimateError("the prior's shrinkage cannot be undone with more parameters than rows.")
        is_quadratic = isinstance(likelihood, SmoothLikelihood) and likelihood.is_quadratic
        if is_quadratic or not (is_shrunk or (is_held and likelihood.is_robust)):
            evidence = self._evidence(self.data, self.theta, believed, is_stationary=not is_moved)
            evidence = self._within_levels(evidence, self.data, self.theta, equalities)
            is_kept_finite = is_held or bool(believed)
            reduced = self._bias_reduced(evidence, self.theta, equalities, believed, is_kept_finite)
            if reduced is None and evidence.errors is None and is_kept_finite:
                return replace(evidence, may_be_separated=self._may_be_separated(equalities, believed))
            return reduced or evidence
        try:
            data, theta = self.refit(equalities, believed)
        except NoEstimateError as error:
            if is_shrunk:
                raise NoEstimateError("the shrinkage cannot be undone: only the prior gives an estimate.") from error
            return self._evidence(self.data, self.theta, believed, is_stationary=False)
        evidence = self._evidence(data, theta, believed, is_stationary=True)
        evidence = replace(evidence, params=data.layout.variables(theta)[self.order])
        evidence = self._within_levels(evidence, data, theta, equalities)
        return self._bias_reduced(evidence, theta, equalities, believed, bool(believed)) or evidence

    @property
    def _terms(self) -> tuple[TermPrior, ...]:
        return tuple(prior for prior in self.priors if isinstance(prior, TermPrior))

    @property
    def _ways(self) -> tuple[Indices, ...]:
        """Those of clustering. A panel's blocks of time are short, so by default its absorbed units are a way too."""
        rows, sampling = self.data, self.sampling
        if self.errors is not None or not isinstance(sampling, TimeSeries) or len(self.clusters) != 1:
            return self.clusters
        factors = [] if rows.effects is None else [factor.codes for factor in rows.effects.factors.codes]
        if isinstance(rows.likelihood, JointLikelihood):
            factors = [rows.likelihood.strata]
        return (*panel_units(factors, self.clusters[0]), *self.clusters) if sampling.lags is None else self.clusters

    def _within_levels(self, evidence: Evidence, rows: Rows, theta: Floats, equalities: ConicForm) -> Evidence:
        """The evidence without the bias that absorbed effects give."""
        if self.errors is not None or not isinstance(rows, Observations) or rows.effects is None:
            return evidence
        in_theta = dense(equalities.A[:, self.order] @ evidence.jacobian)
        return without_incidental_bias(evidence, rows, theta, self.order, in_theta)

    def _bias_reduced(
        self, evidence: Evidence, theta: Floats, equalities: ConicForm, believed: tuple[SmoothPrior, ...], is_held: bool
    ) -> Evidence | None:
        """The evidence at Firth's estimate, if that is far from the θ of this `evidence`; or with a posterior's skew.

        `is_held` if an inequality or a prior may be keeping θ finite.
        """
        rows = self.data
        family = rows.likelihood
        size = rows.layout.size
        if self.errors is not None or rows.effects is not None or size * rows.n_indices > MOST_REDUCED:
            return None
        compares = isinstance(family, Multinomial | Ordinal | JointLikelihood)
        if not (compares or isinstance(family, Family)) or self._terms or not size:
            return None
        ample = AMPLE_COMPARED if compares else AMPLE_ROWS * family.has_trials
        is_doubtful = is_held or evidence.sample_size < ample * size**2
        if not is_doubtful or not rows.parts.total(_may_recede, max):
            return None
        dispersion = 1.0 if evidence.errors == "model" else evidence.pearson() / evidence.sample_size
        in_theta = dense(equalities.A[:, self.order] @ evidence.jacobian)
        penalized = penalized_kind(rows)(rows, theta, believed, in_theta, dispersion)
        bias, slope = penalized.bias()
        may_be_hidden = is_held and not believed and bias > BIASED_IF_HELD
        # A posterior's mean lies as far beyond its mode as Firth's estimate lies short of it, to first order.
        outer = replace(evidence, may_be_separated=True, skew=-slope if believed and slope is not None else None)
        if not (bias > BIASED or (may_be_hidden and self._may_be_separated(equalities, ()))):
            return replace(outer, skew=None, outer=outer) if believed and bias > SKEWED else None
        centre = penalized.corrected()
        return replace(
            self._evidence(rows, centre, believed, is_stationary=True),
            params=rows.layout.variables(centre)[self.order],
            outer=outer if is_held else None,
            holds_estimate=not evidence.is_shrunk,
            may_be_separated=is_held,
            notes=(REDUCED,),
        )

    def _may_be_separated(self, equalities: ConicForm, believed: tuple[SmoothPrior, ...]) -> bool:
        """Whether only the inequalities or the prior may be keeping the estimate finite."""
        if not self.data.parts.total(_may_recede, max):
            return False
        if believed:
            return True
        try:
            self.refit(equalities, ())
        except NoEstimateError:
            return True
        return False

    def _is_wide(self, believed: tuple[SmoothPrior, ...], equalities: ConicForm) -> bool:
        n_unknown = self.data.layout.size - sum(prior.positions.size for prior in believed) - equalities.rows
        return n_unknown > self.data.greatest_rank

    def _evidence(self, rows: Rows, theta: Floats, believed: tuple[SmoothPrior, ...], is_stationary: bool) -> Evidence:
        is_trusted = partial(is_model_trusted, self.counts_rows, len(self.priors) > len(self._terms))
        errors = self.errors
        if errors is None and isinstance(rows, Observations) and not self.clusters and self.sampling is None:
            if is_trusted(rows) and not has_shrunken_scale(rows):
                errors = "model"
            elif rows.effects is not None:
                errors = "HC1"
        prior = None
        if believed:
            hessians = [one.hessian(theta) for one in believed]
            prior = np.sum([one.gradient(theta) for one in believed], axis=0), sum(hessians[1:], hessians[0])
        shared: SharedFields = {
            "jacobian": rows.layout.jacobian(theta)[self.order],
            "errors": errors,
            "prior": prior,
            "terms": self._terms,
            "skew": laplace_gradient(rows, theta, self._terms),
            "is_shrunk": len(believed) < len(self.priors),
            "is_stationary": is_stationary,
        }
        of_rows = joint_evidence if isinstance(rows.likelihood, JointLikelihood) else row_evidence
        of_part = partial(of_rows, theta, self.counts_rows, self.errors is None, self._ways, self.sampling, shared)
        if isinstance(rows, Observations):
            return of_part(rows)
        return PartitionedEvidence.of(rows, of_part, is_trusted, shared)


def _may_recede(data: Observations) -> bool:
    return data.likelihood.existence.may_recede(data)
