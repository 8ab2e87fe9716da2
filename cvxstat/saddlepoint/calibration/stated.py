"""Errors whose law is known in full: stated by the user, or implied by how the values were written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from cvxstat.core.errors import InputError
from cvxstat.core.records import record
from cvxstat.core.types import Floats
from cvxstat.data.model_data import ModelData
from cvxstat.distributions import Law
from cvxstat.saddlepoint.density.terms import RandomTerm
from cvxstat.saddlepoint.factories.variables import Variable

SIMPSON = np.array([1, 4, 1]) / 6
ON_BOUND = 1e-9  # relative: the rounding error of turning two ends into a centre and a half width


@record
class StatedErrors:
    """The laws of the true values of some variables, less the recorded ones.

    The parameters have a row for each variable or one for all, and a column for each row of data or one for all.
    `are_narrow_cells` says that the laws are uniform, on cells so narrow that a transform is nearly linear on each.
    """

    law: Law
    names: Sequence[str]
    loc: Floats
    scale: Floats
    tilt: Floats | None = None
    are_narrow_cells: bool = False

    @property
    def uncertain(self) -> list[str]:
        """The variables that are not exact in every row."""
        errs = np.broadcast_to(self.scale.any(axis=1) | self.loc.any(axis=1), len(self.names))
        return [name for name, has_error in zip(self.names, errs.tolist(), strict=True) if has_error]

    def transformed(self, variables: Mapping[str, Variable], recorded: Floats) -> Self:
        """The errors of the variables' transforms, where they have one. `recorded` is rows × names."""
        transforms = [variables[name].transform if name in variables else None for name in self.names]
        if not any(transforms):
            return self
        loc, scale = (np.broadcast_to(part, recorded.T.shape).copy() for part in (self.loc, self.scale))
        for j, transform in enumerate(transforms):
            if transform is None:
                continue
            if not self.are_narrow_cells:
                raise InputError(
                    f"The law of the error in {self.names[j]!r} is not that of the error in {transform.term!r}. Give "
                    f"operator a law for {transform.term!r} itself, or use Rounded, Banded, or Clipped with no scale."
                )
            cells = transform.monotone_on((recorded[:, j] + loc[j])[:, None] + np.outer(scale[j], [-1, 0, 1]))
            loc[j] = cells @ SIMPSON - transform(recorded[:, j])
            scale[j] = np.abs(cells[:, 2] - cells[:, 0]) / 2
        return replace(self, loc=loc, scale=scale)

    def shifts(self, variables: Mapping[str, Variable]) -> list[tuple[Variable, Floats]]:
        """What moves each variable to the centre of its law."""
        if not self.loc.any():
            return []
        centres = np.broadcast_to(self.loc, (len(self.names), self.loc.shape[1]))
        return [(variables[name], centre) for name, centre in zip(self.names, centres, strict=True) if centre.any()]

    def terms(self, variables: Mapping[str, Variable]) -> Iterator[RandomTerm]:
        """One term for all the variables that are plain columns, and a joint one for each of the others."""
        scale = np.broadcast_to(self.scale, (len(self.names), self.scale.shape[1]))
        own = {j: variables[name] for j, name in enumerate(self.names) if name in variables}
        plain = [j for j, variable in own.items() if variable.loads is None]
        if plain:
            rows = slice(None) if len(plain) == len(self.names) else plain
            positions = np.concatenate([own[j].positions for j in plain])
            yield RandomTerm.of(self.law, positions, scale[rows], None if self.tilt is None else self.tilt[rows])
        for j, variable in own.items():
            if variable.loads is not None:
                tilt = None if self.tilt is None else self.tilt[[j]]
                yield RandomTerm.of(self.law, variable.positions, variable.loads * scale[j], tilt, is_joint=True)


def read_law(
    law: Law, role: str, data: ModelData, names: Sequence[str], recorded: Floats, by_row: bool
) -> StatedErrors:
    """The user's law for these variables, whose parameters are given `by_row` for one, or else as the matrix is."""
    if law.scale is None:
        raise InputError(f"{role} needs its {law.scale_name}, since that decides the answer.")
    loc, scale = law_parameters(law, role, data, None if by_row else names)
    if loc.any():
        half_width = np.abs(scale) * (1 + ON_BOUND)
        holds_values = (np.abs(recorded.T - loc) <= half_width).all(axis=1)
        excludes_zero = (np.abs(loc) > half_width).any(axis=1)
        for j in np.flatnonzero(holds_values & excludes_zero):
            raise InputError(
                f"{role} lies around the values of {names[j]!r} themselves, but it must be the law of the error: the "
                "true value less the recorded one. Subtract the recorded values, or for bands use cs.Banded(edges)."
            )
    return StatedErrors(law, names, loc, scale)


def checked_law(law: Any, role: str, expected: str = "a law, such as cs.Gaussian()") -> Law:
    """The argument, if it is a law of independent entries with a finite scale."""
    if not isinstance(law, Law):
        raise InputError(f"{role} must be {expected}, not {law!r}.")
    if getattr(law, "cov", None) is not None:
        raise InputError(f"{role} must have independent entries: give Gaussian a scale in place of cov.")
    if not np.isfinite(law.unit).all():
        raise InputError(f"The {law.scale_name} of {role} must be finite.")
    return law


def law_parameters(law: Law, role: str, data: ModelData, names: Sequence[str] | None) -> list[Floats]:
    """The law's loc and scale on the rows in use, transposed. It covers the columns `names`, or else one column."""
    if names is None:
        law.require_rows(data.index, role)
    law = law.broadcast_to((data.n_given,) if names is None else (data.n_given, len(names)), role, names)
    parameters = [np.atleast_2d(value if names is None else np.atleast_2d(value).T) for value in (law.loc, law.unit)]
    return [value if data.rows is None or value.shape[1] == 1 else value[:, data.rows] for value in parameters]
