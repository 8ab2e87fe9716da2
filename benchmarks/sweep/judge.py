"""Setting what cvxstat makes of a model against its `Reference`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import cvxstat as cs
from benchmarks.outcomes import Outcome, Verdict, strictly
from benchmarks.sweep import responses
from benchmarks.sweep.existence import Estimate
from benchmarks.sweep.families import draw_model
from benchmarks.sweep.model import Model, Reference

FURTHEST = 0.05  # standard errors from the optimum: what `optimal` promises
FITS_JUDGED = 3  # of a path, whose other fits are judged by their status alone
NO_ESTIMATE = (Estimate.COLLINEAR, Estimate.SEPARATED)

Fits = list[tuple[float, Any]]  # each with the strength of its prior


def by_default(problem: cs.Problem) -> Fits:
    """The fit that a user gets."""
    return [(0.0, problem.solve(progress=False))]


def along_path(strengths: np.ndarray | None) -> Callable[[cs.Problem], Fits]:
    """The fits at some strengths, or on the default grid."""

    def solve(problem: Any) -> Fits:
        path = problem.path(strengths, progress=False)
        return list(zip(path.strengths, path.fits, strict=True))

    return solve


@dataclass(frozen=True)
class Fitting:
    """A model and a way to `solve` it. Unless it `must_succeed`, the status `inaccurate` is no failure."""

    model: Model
    solve: Callable[[cs.Problem], Fits] = by_default
    way: str = ""
    must_succeed: bool = True

    @property
    def description(self) -> str:
        return f"{self.way}{self.model}"

    def judge(self) -> Verdict:
        try:
            with strictly():
                fits = self.solve(self.model.problem())
        except cs.CvxstatError as error:
            return self._judge_refusal(error)
        return self._judge_fits(fits)

    def _judge_refusal(self, error: cs.CvxstatError) -> Verdict:
        estimate = Reference(self.model).estimate()
        outcomes = {Estimate.EXISTS: Outcome.FALSE_ERROR, Estimate.MARGINAL: Outcome.UNDECIDED}
        outcome = Outcome.FALSE_ERROR if isinstance(error, cs.InfeasibleError) else outcomes.get(estimate)
        return outcome or Outcome.REFUSED, f"{estimate.value}; {type(error).__name__}: {error}"

    def _judge_fits(self, fits: Fits) -> Verdict:
        model = self.model
        if model.response.name.startswith("Huber") and not fits[0][1].scale:
            model = replace(model, response=responses.median(model.response.y))  # as the manual says
        reference = Reference(model)
        estimate = reference.estimate()
        for strength, fit in fits:
            if fit.status != "optimal":
                outcome = Outcome.INACCURATE if self.must_succeed else Outcome.UNCLAIMED
                return outcome, f"{_claim(strength, fit)}; {estimate.value}"
        claim = _claim(*fits[0])
        if estimate in NO_ESTIMATE:
            return Outcome.FALSE_STATUS, f"{claim}; {estimate.value}"
        if model.absorbed and fits[0][1].n_obs > np.sum(~reference.is_separated):
            return Outcome.FALSE_STATUS, f"{claim}; it keeps rows that the absorbed factors separate"

        judged = [fits[index] for index in np.unique(np.linspace(0, len(fits) - 1, FITS_JUDGED).astype(int))]
        distances = [reference.distance(fit, strength) for strength, fit in judged]
        worst = int(np.argmax([distance.value for distance in distances]))
        evidence = f"{_claim(*judged[worst])}; {distances[worst].value:.2g} standard errors from the optimum"
        if distances[worst].value > FURTHEST:
            return Outcome.FALSE_STATUS, evidence
        if all(distance.is_settled and distance.value <= FURTHEST for distance in distances):
            return Outcome.OPTIMAL, evidence
        return Outcome.UNDECIDED, f"{evidence}, or more, since the judge did not converge"


def _claim(strength: float, fit: Any) -> str:
    where = f" at strength {strength:.3g}" if strength else ""
    return f"{fit.status} by {fit.method} in {fit.iterations} steps{where}, gap {fit.gap:.2g}"


def make(family: str, rng: np.random.Generator) -> Fitting:
    """A case of the sweep. Most paths are short, since the default one costs a hundred fits."""
    rng = np.random.default_rng([rng.integers(2**62), *family.encode()])  # or all families would share a data set
    model = draw_model(rng, family)
    if not model.prior:
        return Fitting(model)
    return Fitting(model, along_path(None if rng.random() < 0.15 else np.geomspace(100, 0.01, 5)))
