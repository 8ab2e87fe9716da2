"""Reading the `operator` and `noise` arguments into terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.model_data import ModelData
from cvxstat.core.types import Array
from cvxstat.distributions import Law, Uniform
from cvxstat.saddlepoint.basis import design_matrix
from cvxstat.saddlepoint.cells import Cells, tilted_cells
from cvxstat.saddlepoint.recording import Recording, Rounded
from cvxstat.saddlepoint.terms import Term


@dataclass(frozen=True)
class ErrorModel:
    """The data with the laws of their errors. The parameters θ are the intercept, the coefficients, and σ.

    σ multiplies the noise, which is the last term: it is the noise's scale if that is unknown, and 1 otherwise.
    `shifts` move columns of the design to the centres of their laws, and `y` has the noise's centre taken off.
    """

    data: ModelData
    y: Array
    terms: tuple[Term, ...]
    shifts: tuple[tuple[Array, Array], ...]
    cells: Mapping[int, Cells]  # of the rounded columns of H
    noise: Law

    @property
    def estimates_scale(self) -> bool:
        return self.noise.scale is None

    def positions(self, rows: Array) -> list[int]:
        """Where these rows stood in the input."""
        return (rows if self.data.rows is None else self.data.rows[rows]).tolist()

    def design(self, *, means: bool = False) -> Array:
        """The transposed model matrix at the centres of its entries' laws, or roughly at their `means`."""
        design = design_matrix(self.data.X, self.data.columns.has_intercept)
        for columns, shift in self.shifts:
            design[columns] += shift
        for term in self.terms[:-1] if means else ():
            if term.is_skewed:
                design[term.columns] += term.size[:, None] * term.rough_means()
        return design


def read_errors(data: ModelData, operator: Any, noise: Any) -> ErrorModel:
    """Check the laws against the data, and derive those that follow from how H was recorded."""
    names, first = data.columns.names, int(data.columns.has_intercept)
    terms, shifts, cells = [], [], {}

    def add(law: Law, columns: Sequence[int], loc: Array, scale: Array, tilt: Array | None = None) -> None:
        if loc.any():
            shifts.append((np.add(columns, first), loc))
        term = Term.of(law, np.add(columns, first), np.broadcast_to(scale, (len(columns), scale.shape[1])), tilt)
        if term.size.any():
            terms.append(term)

    for model, columns, role in _assignments(operator, names):
        own = [names[j] for j in columns]
        if isinstance(model, Rounded):
            cells |= zip(columns, model._cells(data.X[:, columns], own), strict=True)
        elif isinstance(model, Recording):
            law = model._law(data.X[:, columns], own)
            add(law, columns, np.atleast_2d(law.loc).T, np.atleast_2d(law._unit).T)
        else:
            law = checked_law(model, role, "a law, Rounded, SignificantDigits or Clipped")
            if law.scale is None:
                raise InputError(f"{role} needs its {law._scale_name}, since that decides the answer.")
            add(law, columns, *_parameters(law, role, data, None if isinstance(operator, Mapping) else own))
    if rounded := [j for j in sorted(cells) if cells[j].step]:
        add(Uniform(), rounded, *tilted_cells(data.X, {j: cells[j] for j in rounded}))
    loc, scale = _parameters(checked_law(noise, "noise"), "noise", data, None)
    terms.append(Term.of(noise, [first + len(names)], scale))
    errors = ErrorModel(data, data.y - loc[0], tuple(terms), tuple(shifts), cells, noise)
    random = np.broadcast_to(sum(term.rough_variance(np.sign(term.size)) for term in terms), len(data.y))
    if not random.all():
        raise InputError(
            f"The rows at {listed(errors.positions(np.flatnonzero(random == 0)), 6)} have no error in y or in H, "
            f"so they have no density. Give noise a positive {noise._scale_name}."
        )
    return errors


def column_positions(keys: Any, names: Sequence[str], argument: str) -> list[int]:
    """The positions of columns that are given by name or index."""
    positions = []
    for key in keys:
        is_index = isinstance(key, int | np.integer) and not isinstance(key, bool) and -len(names) <= key < len(names)
        if str(key) not in names and not is_index:
            raise InputError(f"{argument} refers to the column {key!r}, but the columns are {listed(names)}.")
        position = names.index(str(key)) if str(key) in names else int(key) % len(names)
        if position in positions:
            raise InputError(f"{argument} refers to the column {names[position]!r} twice.")
        positions.append(position)
    return positions


def _assignments(operator: Any, names: Sequence[str]) -> list[tuple[Any, list[int], str]]:
    """Each model, its columns, and what to call it in a message."""
    if not isinstance(operator, Mapping):
        return [(operator, list(range(len(names))), "operator")] if names else []
    positions = column_positions(operator, names, "operator")
    return [(model, [j], f"operator[{key!r}]") for j, (key, model) in zip(positions, operator.items(), strict=True)]


def checked_law(law: Any, role: str, expected: str = "a law, such as cs.Gaussian()") -> Law:
    """The argument, if it is a law of independent entries with a finite scale."""
    if not isinstance(law, Law):
        raise InputError(f"{role} must be {expected}, not {law!r}.")
    if getattr(law, "cov", None) is not None:
        raise InputError(f"{role} must have independent entries: give Gaussian a scale in place of cov.")
    if not np.isfinite(law._unit).all():
        raise InputError(f"The {law._scale_name} of {role} must be finite.")
    return law


def _parameters(law: Law, role: str, data: ModelData, names: Sequence[str] | None) -> list[Array]:
    """The law's loc and scale on the rows in use, transposed. It covers the columns `names`, or else one column."""
    law = law._fitted_to((data.n_given,) if names is None else (data.n_given, len(names)), role, names)
    parameters = [np.atleast_2d(value if names is None else np.atleast_2d(value).T) for value in (law.loc, law._unit)]
    return [value if data.rows is None or value.shape[1] == 1 else value[:, data.rows] for value in parameters]
