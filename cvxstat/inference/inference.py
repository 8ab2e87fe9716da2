"""A fit's intervals and tests, worked out when they are first asked for."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse, stats

from cvxstat.conic.cones import Zero
from cvxstat.conic.constraints import Constraints
from cvxstat.conic.form import ConicForm
from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats, Indices
from cvxstat.inference.covariances.approximation import Approximation
from cvxstat.inference.covariances.sandwich import approximate
from cvxstat.inference.evidence.base import Evidence
from cvxstat.inference.intervals.constrained import Intervals, intervals
from cvxstat.inference.intervals.hypotheses import HypothesisTest, distance_test
from cvxstat.inference.intervals.projection import Projection
from cvxstat.inference.intervals.region import Region, equalities, has_inequalities
from cvxstat.linalg.arrays import Explicit, Weights, dense
from cvxstat.linalg.blocks import row_blocks

# Gives the evidence for the model under these equalities alone; the flag says whether the fit obeyed anything more.
# Where there is none, it raises NoEstimateError with the end of the sentence "No standard errors: ...".
Source = Callable[[ConicForm, bool], Evidence]

BLOCK = 2**20  # entries in the directions of the contrasts that are treated together
NEGLIGIBLE_DF = 0.05  # of a curve, for which its test takes no further direction
CONTRADICTED = 0.01  # the p-value below which the summary warns

INEQUALITIES = (
    "Standard errors are those of the fit without the inequalities. Intervals and p-values use the inequalities, and "
    "take them as true."
)
UNDETERMINED = (
    "Where there is no standard error, the data do not determine the coefficient, and any interval is merely the "
    "range that the constraints allow."
)
NEGATIVE = (
    "A variance from two ways of clustering is a difference, and here one is negative. The greater of the two "
    "ways' own variances takes its place."
)
CONTRADICTION = "The data contradict the constraints, so the intervals may be far too narrow. See test_constraint()."


class Inference:
    """All that a fit says of its own uncertainty.

    Parameters
    ----------
    params : ndarray
        The estimate.
    source : callable
        Gives the `Evidence`.
    constraints : Constraints
    order : ndarray of int
        The position of each of the `params` among the constraints' variables.
    is_optimal : bool
        If not, intervals are centred a Newton step away.
    """

    def __init__(
        self, params: Floats, source: Source, constraints: Constraints, order: Indices, is_optimal: bool = True
    ) -> None:
        self.params = params
        self._source: Source | None = source
        self._constraints: Constraints | None = constraints
        self._names = tuple(constraints)
        self._forms: dict[tuple[str, ...], ConicForm] = {}
        self._order = order
        self._is_optimal = is_optimal
        self._laws: dict[str | None, Approximation | str] = {}  # by the constraint left out; a string says why not

    def without_rows(self) -> "Inference":
        """A copy that has done all the work for which it needs the data, and no longer holds them."""
        for name in (None, *self._names):
            self._law_without(name)
        copy = object.__new__(Inference)
        vars(copy).update(vars(self), _source=None, _constraints=None)  # their variables know the columns
        return copy

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "region"}

    @property
    def law(self) -> Approximation | None:
        law = self._law_without(None)
        return None if isinstance(law, str) else law

    @cached_property
    def region(self) -> Region | None:
        """None unless there are inequalities."""
        if not has_inequalities(self._form(self._names)):
            return None
        law = self.law
        if law is None:
            scale = np.where(self.params == 0, np.abs(self.params).max() or 1.0, np.abs(self.params))
        else:
            spread = np.sqrt(np.abs(law.meat.diagonal()).mean()) if law.meat.any() else 1.0
            directions = law.directions(self.unit_contrasts())
            scale = spread * (np.linalg.norm(directions, axis=1) + np.linalg.norm(law.blind, axis=1))
        return Region(self._in_params(self._names), self.params, scale)

    @property
    def notes(self) -> tuple[str, ...]:
        law = self._law_without(None)
        if isinstance(law, str):
            return (f"No standard errors: {law}",)
        contrasts = self.unit_contrasts()
        notes = {
            INEQUALITIES: self.region is not None,
            CONTRADICTION: self.region is not None and self._is_contradicted(law),
            UNDETERMINED: not law.is_estimable(contrasts).all(),
            NEGATIVE: bool(law.fallbacks) and law.is_negative(law.directions(contrasts)).any(),
        }
        return (*law.notes, *(note for note, applies in notes.items() if applies))

    def expansion(self) -> tuple[Floats, Floats]:
        """The point at which to expand a function of the parameters, and the move from there to the law's centre."""
        law = self.law
        if law is None:
            return self.params, np.zeros(len(self.params))
        point = law.centre if law.is_shrunk or law.holds_estimate else self.params
        return point, law.centre - point

    def unit_contrasts(self) -> Explicit:
        """A contrast for each of the parameters."""
        size = len(self.params)
        return np.eye(size) if size**2 <= BLOCK else sparse.eye_array(size, format="csr")

    def covariance(self, size: int) -> Floats:
        """That of the first so many parameters."""
        if self.law is None:
            return np.full((size, size), np.nan)
        contrasts = self.unit_contrasts()[:size]
        covariance = self.law.covariance(self.law.directions(contrasts))
        unknown = ~self.law.is_estimable(contrasts)
        covariance[unknown] = np.nan
        covariance[:, unknown] = np.nan
        return covariance

    def of_contrasts(
        self, contrasts: Explicit, level: float, constants: Weights = 0.0, variances: Weights = 0.0
    ) -> Intervals:
        """For ``contrasts @ params + constants``, with `variances` as in `of_functions`."""
        if self.law is None:
            return Intervals.unavailable(contrasts.shape[0])
        estimates = contrasts @ self.params + constants
        centres = contrasts @ self.law.centre + constants
        return self.of_functions(contrasts, estimates, centres, level, True, variances)

    def of_functions(
        self,
        gradients: Explicit,
        estimates: Floats,
        centres: Floats,
        level: float,
        is_linear: bool = False,
        variances: Weights = 0.0,
    ) -> Intervals:
        """For smooth functions, by the delta method, from their values at the estimate and at ``law.centre``.

        `variances` are those that they would have if the parameters were known.
        """
        law = self.law
        if law is None or not len(estimates):
            return Intervals.unavailable(len(estimates))
        variances = np.broadcast_to(variances, len(estimates))
        parts = [
            intervals(
                law, self.region, gradients[rows], estimates[rows], centres[rows], level, is_linear, variances[rows]
            )
            for rows in row_blocks(len(estimates), len(self.params), BLOCK)
        ]
        return Intervals.joined(parts)

    @cached_property
    def curved_df(self) -> float | None:
        """Under curved constraints, the estimate's degrees of freedom: its divergence (Kato, 2009). Otherwise None."""
        law = None if self._form(self._names).is_polyhedral else self.law
        if law is None or not law.meat.any():
            return None
        law = law.outer or law
        stderr = np.sqrt(np.abs(law.meat.diagonal()).mean())
        moves = stderr * np.hstack([law.loadings, law.blind])
        projection = Projection(self._in_params(self._names).substitute(moves, law.centre - law.skew), len(law.meat))
        try:
            return projection.divergence(projection.nearest(np.zeros(len(law.meat))))
        except NoEstimateError:
            return None

    def test(self, matrix: Floats, values: Floats) -> HypothesisTest:
        """Of ``matrix @ params = values``."""
        law = self._required(None)
        if not law.is_estimable(matrix).all():
            raise NoEstimateError("The hypothesis cannot be tested, since the data do not determine its left side.")
        test = distance_test(law, ConicForm.equalities(matrix, values))
        if len(matrix) > 1 or (self.region is None and not law.holds_estimate):
            return test
        single = self.of_contrasts(matrix, 0.95, -values)
        return HypothesisTest(float(single.statistic[0] ** 2), float(single.p_value[0]), test.df)

    def test_effects(self, plain: Indices, curves: list[Indices], strengths: list[float]) -> HypothesisTest:
        """That the `plain` parameters are 0, and those of each penalised curve too, as far as the data can tell."""
        law = self._required(None)
        units = self.unit_contrasts()
        rows = [dense(units[plain])]
        for positions, strength in zip(curves, strengths, strict=True):
            shrinkage, directions = np.linalg.eigh(strength * law.loadings[positions] @ law.loadings[positions].T)
            count = math.ceil(np.sum(1 - np.minimum(shrinkage, 1) ** 2) - NEGLIGIBLE_DF)
            rows.append(directions[:, :count].T @ units[positions])
        matrix = np.vstack(rows)
        return self.test(matrix, np.zeros(len(matrix)))

    def test_constraint(self, name: str) -> HypothesisTest:
        names = self._names
        if name not in names:
            known = f"Its constraints are {listed(names)}." if names else "It has none."
            raise InputError(f"The fit has no constraint named {name!r}. {known}")
        law, form = self._required(name), self._in_params((name,))
        if law.local_variances(form.A[:, : form.n]).any():
            raise NoEstimateError("A constraint on the effects of so many pooled levels has no test.")
        return distance_test(law, form)

    def _required(self, name: str | None) -> Approximation:
        law = self._law_without(name)
        if isinstance(law, str):
            raise NoEstimateError(f"There is no test, since there are no standard errors: {law}")
        return law

    def _law_without(self, name: str | None) -> Approximation | str:
        """The law of the estimate under the equalities of all the constraints but this one."""
        if name in self._laws:
            return self._laws[name]
        if name is not None and not self._form((name,)).rows_in(Zero).any():
            return self._law_without(None)
        assert self._source is not None
        stated = self._form(tuple(other for other in self._names if other != name))
        known = equalities(stated)
        is_held = name is not None or has_inequalities(stated) or not self._is_optimal
        try:
            evidence = self._source(known, is_held)
            self._laws[name] = approximate(evidence, self.params, known.A[:, self._order])
        except NoEstimateError as error:
            self._laws[name] = str(error)
        except np.linalg.LinAlgError:
            self._laws[name] = "the information at this point is not finite."
        return self._laws[name]

    def _form(self, names: tuple[str, ...]) -> ConicForm:
        """These constraints, on their own variables."""
        if names not in self._forms:
            assert self._constraints is not None
            chosen = self._constraints if names == self._names else self._constraints.only(names)
            self._forms[names] = chosen.form.without_idle_rows()
        return self._forms[names]

    def _in_params(self, names: tuple[str, ...]) -> ConicForm:
        return self._form(names).substitute(sparse.eye_array(len(self.params), format="csr")[:, self._order])

    def _is_contradicted(self, law: Approximation) -> bool:
        """Whether the inequalities moved some parameter further than Scheffé's bound allows, if they are true."""
        law = law.outer or law
        contrasts = self.unit_contrasts()
        moves = self.params - (law.centre - law.skew)
        variances = law.variances(law.directions(contrasts))
        usable = np.flatnonzero(law.is_estimable(contrasts) & (variances > 0))
        if law.is_shrunk or not len(usable):
            return False
        squares = moves[usable] ** 2 / variances[usable]
        worst = usable[[np.argmax(squares)]]
        df = min(law.degrees_of_freedom(law.directions(dense(contrasts[worst])))[0], 1e6)
        count = min(len(law.meat), self._form(self._names).rows)
        return bool(stats.f.sf(squares.max() / count, count, df) < CONTRADICTED)
