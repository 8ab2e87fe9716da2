"""The linear inequalities on a formula's coefficients that give its predictor a shape in one variable."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse

from cvxstat.core.errors import InputError, listed
from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats
from cvxstat.data.covariates import Covariate
from cvxstat.data.formulas.blocks import ColumnBlock
from cvxstat.data.formulas.codings import Coding, Factor
from cvxstat.data.formulas.expressions import Expression
from cvxstat.data.formulas.terms import Terms, frame_of, read_codings, variables_of
from cvxstat.data.shapes.breaks import constants, knots
from cvxstat.data.shapes.piecewise import NotPiecewiseSmoothError, as_piecewise

MOST_INEQUALITIES = 200_000  # of inequalities, beyond which no route would finish
PARTS_IN_ALL = 1024  # of the range, shared among the curves: it moves a fit by a few hundredths of a standard error
MOST_FOLLOWED_CURVES = 256  # that are followed one by one, when a single expression holds the variable and its partners
MOST_VALUES_AS_LEVELS = 64  # of a number, up to which each observed one can be treated as a level
MOST_CHECKS = 1000  # observed values at which a curve is checked
SAME_DIRECTION = 10  # decimals to which two rows must agree to be one inequality
ON_A_LINE = 1e-9  # the second singular value of points on a line, relative to the first, is rounding

Range = tuple[float, float]


@dataclass(frozen=True)
class ShapeRows:
    """The shape of the predictor in the variable `name`: its slope (`derivative` 1) or its curvature (2).

    It holds `over` a range, or else over the observed one.
    `holds_all_rows` says that the terms' frame has every fitted row, and not only the extremes and the levels.
    """

    terms: Terms
    name: str
    derivative: int
    order: Sequence[Hashable] | None
    over: Range | None
    holds_all_rows: bool

    def rows(self) -> sparse.csr_array:
        """R such that ``R @ coef >= 0`` makes the derivative non-negative, whatever the other variables are."""
        if not self._blocks:
            raise self._refusal("it has only one level")
        self.terms.require_row_wise(self._codings, f"so the shape in {self.name!r} cannot be enforced")
        partners = {name: self._settings(name) for name in variables_of(self._codings) if name != self.name}
        # A partner inside one of the variable's own expressions, as in I(x * z), changes the curve itself.
        inner = {name: values for name, values in partners.items() if name in variables_of(self._own)}
        outer = {name: values for name, values in partners.items() if name not in inner}
        self._require_few(inner, 1, MOST_FOLLOWED_CURVES)
        n_parts = PARTS_IN_ALL // math.prod(map(len, partners.values()))
        stacked = []
        inner_settings = _crossed(inner)
        for row in range(len(inner_settings)):
            fixed = {name: inner_settings[name].iloc[[row]] for name in inner}
            own_rows = self._differences(fixed) if self._covariate.levels else self._derivatives(fixed, n_parts)
            self._require_few(partners, own_rows.shape[0], MOST_INEQUALITIES)
            stacked.append(self._spread(own_rows, _crossed(fixed | outer)))
        rows = sparse.vstack(stacked, format="csr")
        if any(block.is_pooled for block in self._blocks):
            rows = sparse.vstack([rows, self._for_new_levels(rows)], format="csr")
        rows.eliminate_zeros()
        return rows[np.diff(rows.indptr) > 0]

    def holds_beyond(self) -> bool:
        """Whether a number's shape on its observed range is then its shape everywhere."""
        if self.over is not None or any(len(block.parts) > 1 for block in self._own_blocks):
            return False
        first, *others = (coding.expression for coding in self._own)
        if all(map(self._ends_straight, (first, *others))):
            return True
        return self.derivative == 1 and not others and first.curve is not None and first.curve.is_of_rising

    def _for_new_levels(self, rows: sparse.csr_array) -> sparse.csr_array:
        """The conditions at a level that the fit has not seen, whose pooled slope is 0."""
        n_shared = sum(block.width for block in self.terms.blocks if not block.is_pooled)
        distinct = sparse.csr_array(np.unique(rows[:, :n_shared].toarray(), axis=0))
        distinct.resize(distinct.shape[0], rows.shape[1])
        return distinct

    @cached_property
    def _covariate(self) -> Covariate:
        return self.terms.covariate(self.name)

    @cached_property
    def _blocks(self) -> dict[ColumnBlock, int]:
        """The blocks that hold the variable, and the position of the first column of each."""
        starts = np.cumsum([0, *(block.width for block in self.terms.blocks)]).tolist()
        pairs = zip(self.terms.blocks, starts, strict=False)
        return {block: start for block, start in pairs if any(self._reads(part.coding) for part in block.parts)}

    @cached_property
    def _codings(self) -> list[Coding]:
        return list(dict.fromkeys(part.coding for block in self._blocks for part in block.parts))

    @cached_property
    def _own(self) -> list[Coding]:
        return [coding for coding in self._codings if self._reads(coding)]

    @cached_property
    def _own_blocks(self) -> list[ColumnBlock]:
        """Each block with only those parts that read the variable."""
        return [replace(b, parts=tuple(part for part in b.parts if self._reads(part.coding))) for b in self._blocks]

    def _reads(self, coding: Coding) -> bool:
        return self.name in coding.expression.variables

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"The shape in {self.name!r} cannot be enforced: {reason}.")

    def _differences(self, fixed: Mapping[str, pd.Series]) -> sparse.csr_array:
        """Differences of the variable's own columns from level to level."""
        levels, places = self._levels_in_order()
        column = self.terms.conformed(self.name, pd.Series(levels), "the levels")
        readings = read_codings(self._own, _crossed({self.name: column, **fixed}), f"The levels of {self.name!r}")
        values = sparse.hstack([block.sparse(readings) for block in self._own_blocks], format="csr")
        slopes = sparse.csr_array((values[1:] - values[:-1]) / np.diff(places)[:, None])
        return slopes if self.derivative == 1 else slopes[1:] - slopes[:-1]

    def _levels_in_order(self) -> tuple[list[Hashable], Floats]:
        """The observed levels, and their places on the axis: numbers at their values, and others at equal steps."""
        observed = self._covariate.levels
        dtype = self.terms.frame[self.name].dtype
        if self.order is not None:
            order = list(self.order)
        elif not self._covariate.ordered:
            raise InputError(
                f"The levels of {self.name!r} have no order: as text they sort as {listed(observed, 6)}. "
                f"Pass order=[...], or make {self.name!r} an ordered categorical."
            )
        else:
            is_declared = isinstance(dtype, pd.CategoricalDtype) and dtype.ordered
            order = dtype.categories.tolist() if is_declared else list(observed)
        step = {level: place for place, level in enumerate(order)}
        if forgotten := [level for level in observed if level not in step]:
            raise InputError(f"order must list every level of {self.name!r}, but it lacks {listed(forgotten)}.")
        levels = self._within_range(sorted(observed, key=step.__getitem__))
        if all(isinstance(level, Real) for level in levels) and (np.diff(np.array(levels, float)) > 0).all():
            return levels, np.array(levels, float)
        return levels, np.array([step[level] for level in levels], float)

    def _within_range(self, levels: list[Hashable]) -> list[Hashable]:
        if self.over is None:
            return levels
        low, high = self.over
        if not all(isinstance(level, Real) for level in levels):
            raise InputError(f"over is a range of numbers, but the levels of {self.name!r} are {listed(levels, 6)}.")
        within = [level for level, value in zip(levels, np.array(levels, float), strict=True) if low <= value <= high]
        if len(within) < 2:
            raise self._refusal(f"fewer than two of its levels lie from {low:g} to {high:g}")
        return within

    def _points(self) -> Floats:
        """The ends of the range on which the shape must hold, and some observed values between them."""
        observed = _thinned(self.terms.frame[self.name])
        if self.over is None:
            return observed
        low, high = self.over
        if np.isinf(self.over).any():
            if not all(self._ends_straight(coding.expression) for coding in self._own):
                raise self._refusal(
                    f"only {self.name} and s({self.name}) can be followed to infinity, so give over two finite ends"
                )
            # Any stretch of a straight line speaks for all of it.
            width = np.ptp(observed)
            low = min(observed[0], high - width) if low == -np.inf else low
            high = max(observed[-1], low + width) if high == np.inf else high
        return np.array([low, *observed[(observed > low) & (observed < high)], high])

    @staticmethod
    def _ends_straight(expression: Expression) -> bool:
        return expression.is_column or (expression.curve is not None and expression.curve.is_of_column)

    def _derivatives(self, fixed: Mapping[str, pd.Series], n_parts: int) -> sparse.csr_array:
        """Conditions on the variable's own columns for the sign of their derivative over the range."""
        if self.order is not None:
            raise InputError(f"order is for a factor's levels, but {self.name!r} is a number in this model.")
        texts = listed([coding.expression.text for coding in self._own])
        if all(any(learner.function == "cc" for learner in coding.expression.learners()) for coding in self._own):
            raise self._refusal(f"the cyclic spline {texts} ends where it starts, so it could only be flat")
        observed = self._points()
        if len(observed) == 1:
            raise self._refusal("it has the same value in every row")

        def frame_at(points: Floats) -> pd.DataFrame:
            return _crossed({self.name: pd.Series(points), **fixed})

        def functions(points: Floats) -> Floats:
            readings = read_codings(self._own, frame_at(points), f"A grid over the range of {self.name!r}")
            return np.hstack([block.dense(readings) for block in self._own_blocks])

        expressions = [coding.expression for coding in self._own]
        try:
            curve = as_piecewise(
                functions, observed, knots(expressions, frame_at, _grid(observed)), constants(expressions)
            )
        except NotPiecewiseSmoothError:
            raise self._refusal(f"there are too many breaks in {texts}, or no bound on its values") from None
        jumps = curve.jumps()
        if self.derivative == 2 and len(jumps):
            raise self._refusal(f"a convex or concave curve has no jumps, but there are some in {texts}")
        at_breaks = jumps if self.derivative == 1 else curve.kinks()
        rows = np.vstack([curve.control_points(self.derivative, n_parts), at_breaks])
        return sparse.csr_array(_distinct(rows, curve.size))

    def _spread(self, own_rows: sparse.csr_array, settings: pd.DataFrame) -> sparse.csr_array:
        """Conditions on the variable's own columns as conditions on all coefficients, at each of the settings."""
        others = [coding for coding in self._codings if not self._reads(coding)]
        readings = read_codings(others, settings, f"What {self.name!r} interacts with")
        products = []
        positions = []
        first = 0
        for (block, start), own in zip(self._blocks.items(), self._own_blocks, strict=True):
            rest = tuple(part for part in block.parts if part not in own.parts)
            share = own_rows[:, first : first + own.width]
            if rest:
                products.append(sparse.kron(ColumnBlock(block.term, rest).sparse(readings), share, format="csr"))
            else:
                products.append(sparse.vstack([share] * len(settings), format="csr"))
            first += own.width
            numbers = np.arange(block.width).reshape([len(part.names) for part in block.parts], order="F")
            positions.append(start + numbers.transpose([block.parts.index(p) for p in own.parts + rest]).ravel("F"))
        rows = sparse.hstack(products, format="csr")
        shape = (rows.shape[0], len(self.terms.names))
        return sparse.csr_array((rows.data, np.concatenate(positions)[rows.indices], rows.indptr), shape=shape)

    def _settings(self, partner: str) -> pd.Series:
        """Values of another variable such that the shape holds at all of its values if it holds at these."""
        column = self.terms.frame[partner]
        if self.terms.covariate(partner).levels:
            return column.drop_duplicates()
        observed = _thinned(column)
        grid = _grid(observed)
        readers = [coding for coding in self._codings if partner in coding.expression.variables]
        values = self._trace(readers, partner, grid)
        is_multiplied_once = all(sum(part.coding in readers for part in block.parts) <= 1 for block in self._blocks)
        if is_multiplied_once and not any(isinstance(coding, Factor) for coding in readers):
            # The derivative is linear in these values, so on a segment it is least at one of the ends.
            spread = np.ptp(values, axis=0)
            centred = (values - values.mean(axis=0)) / np.where(spread > 0, spread, 1)
            left, singular, _ = np.linalg.svd(centred, full_matrices=False)
            if (singular[1:] <= ON_A_LINE * singular[0]).all():
                along = left[:, 0]
                ends = np.array([along.argmin(), along.argmax()] if singular[0] else [0, -1])
                return pd.Series(np.unique(grid[ends]))
        distinct = np.unique(values, axis=0, return_index=True)[1]
        if len(distinct) <= MOST_VALUES_AS_LEVELS:
            return pd.Series(grid[distinct])
        if self.holds_all_rows and len(observed) <= MOST_VALUES_AS_LEVELS:
            return pd.Series(observed)
        texts = listed([coding.expression.text for coding in readers])
        raise self._refusal(
            f"it interacts with a curve in {partner!r}, through {texts}. "
            f"Let it interact with one column made from {partner!r}, or with bands of it"
        )

    def _trace(self, readers: Sequence[Coding], partner: str, grid: Floats) -> Floats:
        """What some codings read along a grid of one variable, at a few settings of any others that they need."""
        frame = self.terms.frame
        others = [name for name in variables_of(readers) if name != partner]
        rng = np.random.default_rng(0)
        traces = []
        for _ in range(8 if others else 1):
            fixed = {name: frame[name].drop_duplicates().sample(random_state=rng) for name in others}
            along = _crossed({partner: pd.Series(grid), **fixed})
            traces += read_codings(readers, along, f"A grid over the range of {partner!r}").values()
        return np.column_stack(traces)

    def _require_few(self, settings: Mapping[str, pd.Series], rows_each: int, most: int) -> None:
        n_settings = math.prod(map(len, settings.values()))
        if n_settings * rows_each > most:
            raise self._refusal(f"it would have to hold at {n_settings:,} combinations of {listed(settings)}")


def _crossed(values: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Every combination of the values of some variables. There is one combination of none."""
    sizes = [len(column) for column in values.values()]
    choices = np.indices(sizes).reshape(len(sizes), math.prod(sizes))
    columns = {
        name: pd.Series(column.array[chosen], dtype=column.dtype)
        for (name, column), chosen in zip(values.items(), choices, strict=True)
    }
    return frame_of(columns, math.prod(sizes))


def _thinned(column: pd.Series) -> Floats:
    """The distinct values of a number, in order, or an even selection of them that includes the extremes."""
    values = np.unique(column.to_numpy(float))
    return values[np.unique(np.linspace(0, len(values) - 1, MOST_CHECKS).round().astype(int))]


def _grid(observed: Floats) -> Floats:
    return np.union1d(observed, np.linspace(observed[0], observed[-1], MOST_CHECKS))


def _distinct(rows: Floats, size: Floats) -> Floats:
    """The rows without those that are a positive multiple of an earlier one."""
    scaled = rows / np.where(size > 0, size, 1)
    directions = scaled / np.abs(scaled).max(axis=1, keepdims=True)
    return rows[np.sort(np.unique(directions.round(SAME_DIRECTION) + 0.0, axis=0, return_index=True)[1])]
