"""The data with the laws of their errors, read from the `operator` and `noise` arguments."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property, record
from cvxstat.core.types import Floats, Indices, Mask
from cvxstat.data.model_data import ModelData
from cvxstat.distributions import Law
from cvxstat.saddlepoint.calibration.bands import Bands, Marginal
from cvxstat.saddlepoint.calibration.base import EstimatedErrors
from cvxstat.saddlepoint.calibration.cells import Cells
from cvxstat.saddlepoint.calibration.covariates import Covariates
from cvxstat.saddlepoint.calibration.rounding import RoundedCells
from cvxstat.saddlepoint.calibration.stated import StatedErrors, checked_law, law_parameters, read_law
from cvxstat.saddlepoint.density.terms import NOISE_SCALE, RandomTerm
from cvxstat.saddlepoint.factories.recording import Recording, Records
from cvxstat.saddlepoint.factories.variables import Variable, follow, named_by, numeric_variables, recorded_values
from cvxstat.saddlepoint.routes.basis import design_matrix, shares_of
from cvxstat.saddlepoint.row_model import RowModel

Operator = Law | Recording | Mapping[Hashable, Law | Recording]


@record
class ErrorModel:
    """`H` is the model matrix as recorded, and `y` has the noise's centre taken off.

    The `stated` errors have known laws, and those of the `calibrations` are estimated. `counts` is the number of rows
    that each stands for in those estimates, or None for 1.
    """

    data: ModelData
    H: Floats
    y: Floats
    counts: Floats | None
    noise: Law
    noise_term: RandomTerm
    variables: Mapping[str, Variable]
    stated: Sequence[StatedErrors]
    calibrations: Sequence[EstimatedErrors]
    steps: Mapping[str, float]
    at_limit: Mapping[str, Mask]

    @property
    def n_counted(self) -> float:
        return len(self.y) if self.counts is None else float(self.counts.sum())

    @cached_property
    def stated_terms(self) -> tuple[RandomTerm, ...]:
        return self._terms_of(self.stated)

    def _terms_of(self, laws: Sequence[StatedErrors]) -> tuple[RandomTerm, ...]:
        return tuple(term for errors in laws for term in errors.terms(self.variables) if term.size.any())

    def calibrated(self) -> Iterator[tuple[EstimatedErrors, int, Variable]]:
        """Each variable whose law is estimated, with its calibration and its position in that."""
        for calibration in self.calibrations:
            for j, variable in enumerate(calibration.variables):
                yield calibration, j, variable

    def positions(self, rows: Indices) -> list[int]:
        """Where these rows stood in the input."""
        return (rows if self.data.rows is None else self.data.rows[rows]).tolist()

    def design(self, laws: Sequence[StatedErrors] = (), n_spare: int = 0) -> Floats:
        """The transposed model matrix in new memory, moved to the centres of these laws."""
        design = design_matrix(self.H, self.data.columns.has_intercept, n_spare)
        for errors in laws:
            for variable, shift in errors.shifts(self.variables):
                variable.move(design, shift)
        return design

    def calibrated_design(self, n_spare: int = 0) -> Floats:
        """`design`, at the centres of the stated laws and at the means of the estimated ones."""
        design = self.design(self.stated, n_spare)
        for calibration, j, variable in self.calibrated():
            variable.move(design, calibration.shift(j))
        return design

    def row_model(self, design: Floats, terms: Sequence[RandomTerm]) -> RowModel:
        shares, total = shares_of(self.data.weights, len(self.y))
        return RowModel(design, self.y, (*terms, self.noise_term), self.noise, shares, total)

    def in_full(self) -> RowModel:
        """The model in which every entry has its whole law, in new memory."""
        estimated = [errors for calibration in self.calibrations for errors in calibration.laws()]
        return self.row_model(self.design([*self.stated, *estimated]), self.stated_terms + self._terms_of(estimated))

    @cached_property
    def published(self) -> RowModel:
        """`in_full`, for callers that leave it as it is."""
        return self.in_full()


def read_error_model(data: ModelData, operator: Operator, noise: Law, are_frequencies: bool) -> ErrorModel:
    """Check the laws against the data, and estimate those that follow from how H was recorded."""
    H = data.X.to_dense()
    columns = data.columns
    records = Records()
    for description, names, role in _assignments(operator, data):
        recorded = recorded_values(columns, H, names)
        if isinstance(description, Recording):
            description._read(recorded, names, records)
        else:
            law = checked_law(description, role, "a law, Rounded, Banded, Clipped or SignificantDigits")
            records.stated.append(read_law(law, role, data, names, recorded, by_row=isinstance(operator, Mapping)))
    variables = follow(columns, records.uncertain)
    stated = records.stated
    if any(variable.transform for variable in variables.values()):
        stated = [errors.transformed(variables, recorded_values(columns, H, errors.names)) for errors in stated]
    counts = data.weights if are_frequencies or data.weights is None else _effective_counts(data.weights)
    loc, scale = law_parameters(checked_law(noise, "noise"), "noise", data, None)
    errors = ErrorModel(
        data=data,
        H=H,
        y=data.y - loc[0],
        counts=counts,
        noise=noise,
        noise_term=RandomTerm.of(noise, [NOISE_SCALE], scale),
        variables=variables,
        stated=stated,
        calibrations=_calibrations(records, variables, data, H, counts),
        steps=records.steps,
        at_limit=records.at_limit,
    )
    _require_random(errors)
    return errors


def _assignments(operator: Operator, data: ModelData) -> list[tuple[object, list[str], str]]:
    """Each description, the variables that it describes, and what to call it in a message."""
    columns = data.columns
    if not isinstance(operator, Mapping):
        names = numeric_variables(columns)
        return [(operator, names, "operator")] if names else []
    names = named_by(operator, columns.names, "operator", columns.covariate_names)
    return [(value, [name], f"operator[{key!r}]") for name, (key, value) in zip(names, operator.items(), strict=True)]


def _effective_counts(weights: Floats) -> Floats:
    """Sampling weights, scaled so that their sum is Kish's effective sample size."""
    relative = weights / weights.max()
    return relative * (relative.sum() / (relative @ relative))


def _calibrations(
    records: Records, variables: Mapping[str, Variable], data: ModelData, H: Floats, counts: Floats | None
) -> list[EstimatedErrors]:
    """A transform makes a rounded variable's cells unequal, so they are calibrated as bands."""
    grids = {name: grid for name, grid in records.grids.items() if variables[name].transform is None}
    bandings = records.bandings | {name: grid.banding() for name, grid in records.grids.items() if name not in grids}
    if not grids and not bandings:
        return []
    marginals = {name: Marginal.of(variables[name], banding, counts) for name, banding in bandings.items()}
    covariates, places = _covariates(data, H, [variables[name] for name in [*grids, *marginals]], marginals)
    calibrations: list[EstimatedErrors] = []
    if grids:
        cells = Cells.of(list(grids.values()), counts)
        rounded = [variables[name] for name in grids]
        calibrations.append(RoundedCells(rounded, cells, covariates, [places[name] for name in grids], counts))
    if marginals:
        standardized = Covariates.of(covariates.copy() if grids else covariates, counts)
        calibrations += [
            Bands(variables[name], one, standardized, places[name], counts) for name, one in marginals.items()
        ]
    return calibrations


def _covariates(
    data: ModelData, H: Floats, variables: Sequence[Variable], marginals: Mapping[str, Marginal]
) -> tuple[Floats, dict[str, int]]:
    """What a row says about its true values, and the column of each calibrated variable in that.

    It is H, with each such variable once in place of all its terms, and a band's mean in place of its arbitrary code.
    """
    first = int(data.columns.has_intercept)
    if not marginals and all(variable.loads is None and variable.name in data.columns.names for variable in variables):
        return H, {variable.name: int(variable.positions[0]) - first for variable in variables}
    own = [
        marginals[variable.name].imputed()
        if variable.name in marginals
        else recorded_values(data.columns, H, [variable.name])
        for variable in variables
    ]
    others = np.delete(H, np.concatenate([variable.positions for variable in variables]) - first, axis=1)
    return np.column_stack([*own, others]), {variable.name: j for j, variable in enumerate(variables)}


def _require_random(errors: ErrorModel) -> None:
    if errors.noise.unit.all():
        return
    is_random = np.zeros(len(errors.y), bool)
    for term in (*errors.stated_terms, errors.noise_term):
        is_random |= (term.size[:, None] * (1.0 if term.width is None else term.width)).any(axis=0)
    for calibration, j, variable in errors.calibrated():
        is_random |= (calibration.variance(j) > 0) & (variable.loads is None or variable.loads.any(axis=0))
    if not is_random.all():
        raise InputError(
            f"The rows at {listed(errors.positions(np.flatnonzero(~is_random)), 6)} have no error in y or in H, so "
            f"they have no density. Give noise a positive {errors.noise.scale_name}."
        )
