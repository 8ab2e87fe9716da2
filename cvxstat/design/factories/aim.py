"""What a design is for: the user's choice of criterion, and its form in whitened coordinates."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from cvxstat.core.arguments import choice
from cvxstat.core.errors import InputError, NoEstimateError, listed
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.data.tables import read_array
from cvxstat.design.criteria import DesignCriterion, Determinant, Eigenvalue, SubsetDeterminant, Trace
from cvxstat.design.factories.inputs import Candidates, assignments
from cvxstat.design.information.formula import FormulaModel
from cvxstat.design.information.spectrum import Information, root_of
from cvxstat.design.information.whitening import WhitenedCandidates, flattened, tall_root
from cvxstat.design.nonlinear.model import NonlinearModel

# A singular value below this is the candidates' rounding error, so terms are aliased and a target may do without them.
# One above it, though too small to work with, is a direction that the target's variance may well depend on.
ALIASED = 1e-14


@record
class Aim:
    """A criterion's `name`, and the combinations of coefficients that it covers, in the user's units.

    `targets` is scenarios × rows × terms. For criterion I its rows are the gradients of the predictions, which are
    averaged; they are None if they are the candidates' regressors.
    """

    name: str
    targets: Floats | None
    n_points: int = 1

    @classmethod
    def read(cls, candidates: Candidates, criterion: str, target: Any, terms: Any, over: Any) -> Self:
        choice(criterion, "criterion", ("D", "A", "E", "c", "I"))
        if (criterion == "c") != (target is not None):
            raise InputError("criterion='c' needs a target, and no other criterion takes one.")
        if terms is not None and criterion in ("c", "I"):
            raise InputError(f"terms= goes with criterion 'D', 'A' or 'E', not {criterion!r}.")
        if over is not None and criterion != "I":
            raise InputError("over= holds the points over which predictions are averaged, so it needs criterion='I'.")
        if criterion == "I":
            points = candidates.points if over is None else candidates.rows(over, "over")
            if not len(points):
                raise InputError("over has no rows.")
            is_plain = over is None and points.deviations is None
            return cls(criterion, None if is_plain else flattened(points.mean_gradients), len(points))
        targets = _target(target, candidates) if criterion == "c" else _coefficients(criterion, terms, candidates)
        return cls(criterion, np.broadcast_to(targets, (candidates.n_scenarios, *targets.shape[-2:])))

    def criterion(self, space: WhitenedCandidates, candidates: Candidates) -> DesignCriterion:
        """The criterion in `space`, whose columns are the candidates' terms and then any block effects."""
        n = len(candidates.names)
        n_nuisance = space.sizes.shape[2] - n
        if candidates.scenarios is not None and space.n < n + n_nuisance:
            raise _not_identified(space, candidates.scenarios)
        if space.n < n + n_nuisance and (self.name == "I" or space.dropped.max() > ALIASED):
            raise self._not_spanned(space, candidates)
        if self.targets is None and not n_nuisance:
            return _prediction_variance(root_of(space.uniform_information()), space.n)
        targets = flattened(candidates.points.regressors) if self.targets is None else self.targets
        targets = np.pad(targets, [(0, 0), (0, 0), (0, n_nuisance)])
        if not space.spans(targets).all():
            raise self._not_spanned(space, candidates)
        if self.name == "I":
            roots = np.array([tall_root(rows) for rows in space.apply(targets)]) / np.sqrt(self.n_points)
            return _prediction_variance(roots.mT, space.n - n_nuisance)
        needs_regular = targets.shape[1] == n and self.name != "c"
        if self.name == "D" and needs_regular and not n_nuisance:
            return Determinant.whole(n, space.log_determinant)
        kind = {"D": SubsetDeterminant, "E": Eigenvalue}.get(self.name, Trace)
        return kind.of(space.apply(targets).mT, needs_regular)

    def _not_spanned(self, space: WhitenedCandidates, candidates: Candidates) -> NoEstimateError:
        names = candidates.names
        width = space.sizes.shape[2]
        lost = ~np.all(space.spans(np.eye(width)[: len(names)]), axis=0)
        also = ", nor the target" if self.name == "c" else ""
        subject, remedy = "The candidates span", "Add candidates with more levels"
        if candidates.region is not None:
            subject, remedy = "The region spans", "Widen it"
        return NoEstimateError(
            f"{subject} only {space.n} of {width} dimensions, so no design can estimate "
            f"{listed(np.array(names)[lost].tolist())}{also}. {remedy}, drop terms, or give prior_information."
        )


def _not_identified(space: WhitenedCandidates, scenarios: pd.DataFrame) -> NoEstimateError:
    scenario = int(space.values[:, -1].argmin())
    alone = space.only(scenario)
    lost = ~alone.spans(np.eye(space.sizes.shape[2]))[0, : scenarios.shape[1]]
    return NoEstimateError(
        f"At {assignments(dict(scenarios.iloc[scenario]))}, no design on these candidates can identify "
        f"{listed(scenarios.columns[lost])}. Change the guess, write a number in place of a parameter, or "
        "add candidates."
    )


def coefficient_vector(given: Any, argument: str, names: Sequence[str], absent: float = 0.0) -> Floats:
    """A number for each term, from a vector, a term's name, or a mapping from names to numbers."""
    given = {given: 1.0} if isinstance(given, str) else given
    if isinstance(given, Mapping) or (isinstance(given, pd.Series) and given.index.dtype.kind != "i"):
        unknown = [name for name in dict(given) if name not in names]
        if unknown:
            raise InputError(f"{argument} names {listed(unknown)}, but the terms are {listed(names, 30)}.")
        numbers = dict(zip(dict(given), read_array(list(dict(given).values()), argument), strict=True))
        given = [numbers.get(name, 0.0) for name in names]
        return np.where([name in numbers for name in names], read_array(given, argument), absent)
    vector = np.atleast_1d(read_array(given, argument).squeeze())
    if vector.shape != (len(names),):
        raise InputError(f"{argument} must have one entry for each of the {len(names)} terms, not {vector.shape}.")
    return vector


def _target(target: Any, candidates: Candidates) -> Floats:
    """One row, or for a function of a nonlinear model's parameters, its gradient in each scenario."""
    if isinstance(candidates.model, NonlinearModel) and (isinstance(target, str) or callable(target)):
        rows = (
            np.eye(len(candidates.names))[[candidates.names.index(target)]]
            if target in candidates.names
            else candidates.model.gradients(target)
        )
    else:
        rows = coefficient_vector(target, "target", candidates.names)[None]
    if not rows.any(axis=1).all():
        raise InputError("target is 0, or does not vary with the parameters, so every design estimates it exactly.")
    return rows[:, None]


def _coefficients(criterion: str, terms: Any, candidates: Candidates) -> Floats:
    """A row for each coefficient that the criterion covers. To name one of a factor's is to name its control."""
    rows = np.eye(len(candidates.names))
    positions = _positions(terms, candidates)
    model = candidates.model
    if criterion != "D" and isinstance(model, FormulaModel):
        named = [] if terms is None else list(terms) if pd.api.types.is_list_like(terms) else [terms]
        singly = {term.replace(" ", "") for term in named} - {term.replace(" ", "") for term in model.columns_by_term}
        if not singly:
            rows = model.with_levels_alike()
    return rows[positions]


def _positions(terms: Any, candidates: Candidates) -> list[int]:
    """Of the coefficients that `terms` names, singly or by a formula's term that has several."""
    names = candidates.names
    if terms is None:
        return list(range(len(names)))
    terms = list(terms) if pd.api.types.is_list_like(terms) else [terms]
    columns = {name: [j] for j, name in enumerate(names)}
    known = columns if candidates.model is None else candidates.model.columns_by_term | columns
    known = {name.replace(" ", ""): positions for name, positions in known.items()} | known
    found = [known.get(term, known.get(term.replace(" ", ""))) if isinstance(term, str) else None for term in terms]
    unknown = [term for term, positions in zip(terms, found, strict=True) if not positions]
    if unknown or not terms:
        raise InputError(f"terms must be some of {listed(names, 30)}, not {listed(unknown) or 'none'}.")
    return sorted({j for positions in found for j in positions or ()})


def _prediction_variance(targets: Floats, n_terms: int) -> Trace:
    """Criterion I. If the predictions involve only some directions, the design need not estimate the others."""
    if not targets.any(axis=(1, 2)).all():
        raise NoEstimateError("Every prediction is 0, so every design predicts alike. Use another criterion.")
    spectrum = Information.of(targets.mT)
    most = np.count_nonzero(spectrum.values, axis=1).max()
    return Trace.of(spectrum.root.mT[..., :most], needs_regular=spectrum.rank >= n_terms)
