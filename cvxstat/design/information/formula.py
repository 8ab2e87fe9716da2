"""A linear model that is given by a formula."""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import TreatmentContrasts
from scipy import linalg, sparse

from cvxstat.core.records import cached_property
from cvxstat.core.types import Floats
from cvxstat.data.formulas.blocks import ColumnBlock, Part, dense_matrix
from cvxstat.data.formulas.codings import Factor
from cvxstat.data.formulas.reading import INTERCEPT, Terms
from cvxstat.data.tables import Table
from cvxstat.design.information.points import Points
from cvxstat.design.information.polynomials import degree_in

MADE_UP_ROWS_PER_COLUMN = 40  # of made-up data, so that every combination of levels in a term occurs
RECODING_ROUNDING = 1e-11


@dataclass(frozen=True)
class FormulaModel:
    """The `terms`, after any intercept."""

    terms: Terms

    @cached_property
    def _owners(self) -> list[ColumnBlock | None]:
        """Of each column. The intercept has none."""
        owners: list[ColumnBlock | None] = [block for block in self.terms.blocks for _ in range(block.width)]
        return [None, *owners] if self.terms.has_intercept else owners

    @property
    def columns_by_term(self) -> dict[str, list[int]]:
        names = [block.term if block else INTERCEPT for block in self._owners]
        return {term: [j for j, name in enumerate(names) if name == term] for term in set(names)}

    @property
    def factors_by_column(self) -> list[tuple[str, ...]]:
        return [
            tuple({name: None for part in block.parts for name in part.coding.expression.variables}) if block else ()
            for block in self._owners
        ]

    @property
    def level_codings(self) -> dict[str, tuple[list[Hashable], Floats]]:
        found = {}
        for block in self.terms.blocks:
            part = block.parts[0]
            if len(block.parts) == 1 and isinstance(part.coding, Factor) and part.matrix is not None:
                found[block.term] = part.coding.levels.tolist(), part.matrix.toarray()
        return found

    def degrees(self, variables: Collection[str]) -> dict[str, int] | None:
        of_coding = {
            coding: {
                name: degree_in(coding.expression, name) for name in coding.expression.variables if name in variables
            }
            for coding in self.terms.codings
        }
        if any(own and (isinstance(coding, Factor) or None in own.values()) for coding, own in of_coding.items()):
            return None
        highest: Counter[str] = Counter()
        for block in self.terms.blocks:
            highest |= sum((Counter(of_coding[part.coding]) for part in block.parts), Counter())
        return {name: highest[name] for name in variables}

    def points(self, settings: Any, argument: str) -> Points:
        return Points(self.with_intercept(self.terms.table(settings, argument)).values[None, :, None])

    def with_intercept(self, table: Table) -> Table:
        if not self.terms.has_intercept:
            return table
        return Table(np.column_stack([np.ones(len(table.values)), table.values]), (INTERCEPT, *table.names), None, True)

    def with_levels_alike(self) -> Floats:
        """The map from the coefficients to those of a coding in which no plain factor has a reference level.

        Both codings span the same columns on any data, so it is found on made-up data that are well conditioned.
        """
        blocks, n = self.terms.blocks, len(self._owners)
        if not any(_has_default_reference(part) for block in blocks for part in block.parts):
            return np.eye(n)
        rng, n_rows = np.random.default_rng(0), MADE_UP_ROWS_PER_COLUMN * n
        readings = {}
        for coding in self.terms.codings:
            if isinstance(coding, Factor):
                readings[coding] = rng.integers(len(coding.levels), size=n_rows)
            else:
                values = rng.normal(size=(n_rows, len(coding.names)))
                readings[coding] = (
                    values - values.mean(axis=1, keepdims=True) + 1 / len(coding.names)
                    if coding.spans_intercept
                    else values
                )
        recoded = [replace(block, parts=tuple(map(_orthogonal, block.parts))) for block in blocks]
        constant = np.ones((n_rows, int(self.terms.has_intercept)))
        stated, alike = (np.hstack([constant, dense_matrix(own, readings, n_rows)]) for own in (blocks, recoded))
        mapping = np.linalg.lstsq(alike, stated)[0]
        return np.where(np.abs(mapping) > RECODING_ROUNDING, mapping, 0.0)


def _has_default_reference(part: Part) -> bool:
    factor = part.coding
    is_reduced = isinstance(factor, Factor) and len(part.names) < len(factor.levels)
    return is_reduced and factor.contrasts == TreatmentContrasts()


def _orthogonal(part: Part) -> Part:
    """With orthogonal contrasts whose mean square is 1, like -1 and 1 for two levels."""
    if not _has_default_reference(part):
        return part
    n_levels = len(part.names) + 1
    return replace(part, matrix=sparse.csr_array(np.sqrt(n_levels) * linalg.helmert(n_levels).T))
