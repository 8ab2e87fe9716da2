"""Drawing a model of real data: a response for each family of likelihoods, and then terms and options."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from benchmarks.sweep import losses, responses, terms
from benchmarks.sweep.datasets import ROWS_KEPT, Column, Table, UnsuitableError, draw_table
from benchmarks.sweep.existence import Estimate
from benchmarks.sweep.model import Model, Reference
from benchmarks.sweep.responses import EVERYTHING, Response

MOST_ROWS = (60, 200, 200, 500, 500, 500, ROWS_KEPT)
MOST_ROWS_OF_A_LINEAR_PROGRAM = 500
MOST_COLUMNS = 30
ROWS_PER_COLUMN = 4
MOST_ABSORBED_LEVELS = 40

Drawn = tuple[Column, Response]


def _is_amount(column: Column) -> bool:
    return column.is_number and column.levels > 4


def _is_nonnegative(column: Column) -> bool:
    return column.is_number and column.values.min() >= 0


def _is_positive(column: Column) -> bool:
    return column.is_number and column.values.min() > 0


def _is_count(column: Column) -> bool:
    return _is_nonnegative(column) and not (column.values % 1).any()


def _link(rng: np.random.Generator) -> str:
    return str(rng.choice(["logit", *losses.LINKS]))


def _scale(rng: np.random.Generator, y: np.ndarray) -> float | None:
    """A stated scale, or none."""
    return float(f"{y.std() * rng.uniform(0.3, 1):.3g}") if rng.random() < 0.5 else None


def _gaussian(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(lambda column: column.is_number)
    return column, responses.least_squares(column.values)


def _robust(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(_is_amount)
    y, noise = column.values, str(rng.choice(["Huber", "Huber", "Logistic", "Gumbel"]))
    scale = _scale(rng, y)
    return column, responses.huber(y, scale) if noise == "Huber" else responses.with_noise(y, noise, scale)


def _piecewise(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(_is_amount)
    y, tau = column.values, float(rng.choice([0.05, 0.25, 0.9]))
    common = [responses.median(y), responses.quantile(y, tau)]
    rare = [responses.dead_zone(y, responses.spread(y) / 4), responses.frontier(y), responses.minimax(y)]
    return column, rng.choice(2 * common + rare)


def _binomial(rng: np.random.Generator, table: Table) -> Drawn:
    if rng.random() < 0.2:
        events, others = table.take(_is_count), table.take(lambda column: _is_count(column) and _is_positive(column))
        is_share = (events.values <= others.values).all()
        trials = others.values if is_share else events.values + others.values
        shares = Column(f"{events.name} and {others.name}", events.values / trials, is_number=True)
        if shares.levels == 1:
            raise UnsuitableError
        return shares, responses.binomial(shares.values, _link(rng), trials)
    column = table.find(lambda column: column.levels == 2) or table.take(lambda column: True)
    is_event = column.values > rng.choice(column.values[column.values < column.values.max()])
    return column, responses.binomial(1.0 * is_event, _link(rng))


def _counts(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.find(lambda column: _is_count(column) and not _is_positive(column)) or table.take(_is_count)
    y, theta = column.values, float(rng.choice([0.5, 5]))
    rare = [responses.additive_poisson(y), responses.negative_binomial(y, None), responses.negative_binomial(y, theta)]
    return column, rng.choice(4 * [responses.poisson(y)] + rare)


def _amounts(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(_is_nonnegative)
    is_gamma = _is_positive(column) and rng.random() < 0.7
    return column, responses.tweedie(column.values, 2 if is_gamma else float(rng.choice([1.1, 1.5, 1.9])))


def _intervals(rng: np.random.Generator, table: Table) -> Drawn:
    """A real response, which is then top-coded, cut off below, censored at random or put into bands."""
    column = table.take(_is_amount)
    y, kind = column.values, rng.integers(4)
    cuts = np.sort(rng.choice(np.unique(y)[1:-1], 3, replace=False))
    edges, band = np.r_[-np.inf, cuts, np.inf], np.digitize(y, cuts)
    low, high = [
        (np.minimum(y, cuts[2]), np.where(y >= cuts[2], np.inf, y)),
        (np.where(y <= cuts[0], -np.inf, y), np.maximum(y, cuts[0])),
        (y, np.where(rng.random(len(y)) < 0.4, np.inf, y)),
        (edges[band], edges[band + 1]),
    ][kind]
    return column, responses.intervals(np.c_[low, high], str(rng.choice(list(responses.NOISES))), _scale(rng, y))


def _ordinal(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(lambda column: 3 <= column.levels <= 10)
    return column, responses.ordinal(column.codes, _link(rng))


def _multinomial(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(lambda column: 3 <= column.levels <= 5)
    return column, responses.multinomial(column.codes)


def _quantiles(rng: np.random.Generator, table: Table) -> Drawn:
    column = table.take(_is_amount)
    taus = np.sort(rng.choice([0.05, 0.1, 0.25, 0.5, 0.75, 0.9], rng.integers(2, 4), replace=False))
    return column, responses.quantiles(column.values, taus)


FAMILIES: dict[str, Callable[[np.random.Generator, Table], Drawn]] = {
    "gaussian": _gaussian,
    "robust": _robust,
    "piecewise": _piecewise,
    "binomial": _binomial,
    "counts": _counts,
    "amounts": _amounts,
    "intervals": _intervals,
    "ordinal": _ordinal,
    "multinomial": _multinomial,
    "quantiles": _quantiles,
}
LINEAR_PROGRAMS = ("piecewise", "quantiles")


def draw_model(
    rng: np.random.Generator,
    family: str,
    allowed: frozenset[str] = EVERYTHING,
    suits: Callable[[Model], bool] = lambda model: True,
) -> Model:
    """A model of a family, with options from those `allowed`. One that does not suit is drawn again."""
    while True:
        with suppress(UnsuitableError):
            if suits(model := _draw(rng, family, allowed)):
                return model


def _draw(rng: np.random.Generator, family: str, allowed: frozenset[str]) -> Model:
    most_rows = min(rng.choice(MOST_ROWS), MOST_ROWS_OF_A_LINEAR_PROGRAM if family in LINEAR_PROGRAMS else ROWS_KEPT)
    table = draw_table(rng, most_rows)
    column, response = FAMILIES[family](rng, table)
    used = {"y": column}

    def wants(option: str, chance: float) -> bool:
        return rng.random() < chance and option in response.takes & allowed

    prior = "lasso" if wants("lasso", 0.08) else "ridge" if wants("ridge", 0.03) else None
    absorbed = _absorbed(rng, table, response) if wants("absorbed", 0.35) and not prior else {}
    weights, offset = response.trials, None
    if wants("weights", 0.25) and weights is None and (found := table.find(_is_positive)):
        used["weights"], weights = found, found.values
    if wants("offset", 0.15) and (found := table.find(_is_positive)):
        used["offset"], offset = found, response.unit * np.log(found.values / np.median(found.values))
    chosen, shapes = _terms(rng, table, used, is_penalised=prior is not None)
    source = f"{table.name}, where " + ", ".join(f"{name} is {each.name}" for name, each in (used | absorbed).items())
    model = Model(source, response, chosen, shapes, absorbed, weights, offset, prior)

    # A few collinear models test the refusal. A shape might make one of them well posed, which is not judged.
    if not prior and Reference(model).rank() is not Estimate.EXISTS:
        if rng.random() < 0.7:
            raise UnsuitableError
        return replace(model, shapes={})
    return model


def _absorbed(rng: np.random.Generator, table: Table, response: Response) -> dict[str, Column]:
    most = min(MOST_ABSORBED_LEVELS, table.rows // 2)
    found = [table.find(lambda column: column.levels <= most) for _ in range(rng.integers(1, 4))]
    absorbed = {f"g{index}": column for index, column in enumerate(found) if column}
    return {} if response.name == "logit" and len(absorbed) == 1 else absorbed  # a case for the conditional likelihood


def _terms(
    rng: np.random.Generator, table: Table, used: dict[str, Column], is_penalised: bool
) -> tuple[list[terms.Term], dict[str, str]]:
    """Terms and their shapes. The columns that they take are added to those `used`."""
    chosen, shapes = [], {}
    free = MOST_COLUMNS if is_penalised else min(MOST_COLUMNS, table.rows // ROWS_PER_COLUMN)
    is_shaped = rng.random() < 0.4
    for index, column in enumerate(table.unused[: None if is_penalised else rng.integers(1, 6)]):
        name = f"x{index}"
        if is_penalised and column.is_number:
            term = terms.line(name, (column.values - column.values.mean()) / column.values.std())
        else:
            term = terms.draw_term(rng, name, column)
        if term.columns.shape[1] > free:
            continue
        free -= term.columns.shape[1]
        chosen.append(term)
        used[name] = column
        if is_shaped and rng.random() < 0.7:
            shapes[name] = str(rng.choice([s for s, (order, _) in terms.SHAPES.items() if order in term.derivatives]))
    if not chosen:
        raise UnsuitableError
    plain = [term for term in chosen if term.text in used.keys() - shapes.keys()]
    if len(plain) > 1 and plain[0].columns.shape[1] == 1 and plain[1].columns.shape[1] <= free and rng.random() < 0.3:
        chosen.append(terms.product(*plain[:2]))
    return chosen, shapes
