"""A run sheet by coordinate exchange, from the request to the result."""

from dataclasses import replace

import numpy as np

from cvxstat.conic.constraints import Prices
from cvxstat.core.errors import InfeasibleError, InputError, NoEstimateError, listed
from cvxstat.core.types import Floats, Indices
from cvxstat.design.certificate import certify, check_constraints, prices_of_relaxation
from cvxstat.design.coordinate.annealing import SWEEPS, Annealing
from cvxstat.design.coordinate.bound import RelaxedSheet, relaxation
from cvxstat.design.coordinate.chains import SheetModel
from cvxstat.design.coordinate.hadamard import hadamard_starts
from cvxstat.design.coordinate.lattice import Lattice, ListedLattice, RegionLattice
from cvxstat.design.coordinate.listing import proved_by_listing
from cvxstat.design.coordinate.monomials import with_monomials
from cvxstat.design.coordinate.penalty import LimitPenalty
from cvxstat.design.coordinate.polish import polished
from cvxstat.design.exact.limits import Limits
from cvxstat.design.exact.request import SheetRequest
from cvxstat.design.exact.sheet import share_of
from cvxstat.design.factories.inputs import Candidates
from cvxstat.design.information.spectrum import Information
from cvxstat.design.model import DesignModel
from cvxstat.design.result import ExactDesign, design_of, sheet_status
from cvxstat.design.statement import DesignStatement
from cvxstat.problems.run import Run

VISIT_ENTRIES = 5000  # in one run's trials in all the designs: their arithmetic then costs as much as NumPy's calls
LEAST_DESIGNS = 8
MOST_DESIGNS = 64
POLISHED_ENTRIES = 20_000  # in the trials of one round
ROWS_PER_GROUP = 20
CONSTRAINED_SWEEPS = 3  # times as many


def sheet_by_coordinates(
    statement: DesignStatement, request: SheetRequest, rng: np.random.Generator, run: Run, given: ExactDesign | None
) -> ExactDesign:
    """The best sheet found, or the `given` one as this statement scores it."""
    candidates, plots = statement.candidates, request.plots  # the sheet is scored by the model itself
    statement = replace(statement, candidates=with_monomials(candidates))
    plain = statement.model(request.n_runs, request.cap, prior=request.known(statement.prior))
    if not plain.criterion.is_smooth:
        raise InputError("Split plots and regions take the criteria D, A, I and c, but not E.")
    sheet = _sheet_model(statement, request) if request.effects else SheetModel(plain, np.zeros((1, 0)), request.groups)
    request.require_enough_runs(sheet.model)
    _require_enough_plots(statement, request, plain)
    relaxed = relaxation(plain, plots, statement.robust, share_of(run, 1 / 2))
    sheet = replace(sheet, model=relaxed.pooled(sheet.model))
    is_proved = False
    if given is not None:
        order = given.order
    elif candidates.region is None:
        assert plots is not None
        lattice = ListedLattice(candidates, plots.hard)
        order = lattice.positions(_searched(sheet, lattice, relaxed, request, rng, run)[0])
        order, is_proved = proved_by_listing(relaxed.pooled(plain), plots, lattice.hard_setting, order, run)
        order = order[_shuffled(request, rng)]
    else:
        settings = _in_region(sheet, relaxed, request, rng, run)[_shuffled(request, rng)]
        distinct, order = np.unique(settings, axis=0, return_inverse=True)
        candidates = replace(candidates, points=candidates.at(distinct), factors=candidates.region.frame(distinct))
    return _result(sheet, candidates, order.ravel(), relaxed, request, is_proved, run)


def _sheet_model(statement: DesignStatement, request: SheetRequest) -> SheetModel:
    """Its coordinates come from the candidates, each put in a group at random."""
    assert request.effects is not None
    points, coding = statement.candidates.points, request.effects.new_coding()
    n_rows = max(2 * len(points), ROWS_PER_GROUP * len(coding))
    groups = np.random.default_rng(0).permutation(np.arange(n_rows) % len(coding))
    regressors = points.take(np.arange(n_rows) % len(points)).with_effects(coding[groups])
    model = statement.model(request.n_runs, request.cap, regressors, request.effects.prior(statement.prior))
    return SheetModel(model, coding, request.groups)


def _require_enough_plots(statement: DesignStatement, request: SheetRequest, plain: DesignModel) -> None:
    """Terms of the hard factors alone have one value in each plot, so they need as many plots as they are."""
    plots, response = request.plots, statement.candidates.model
    if plots is None or response is None or not plain.criterion.needs_regular:
        return
    is_held = np.array([set(names) <= set(plots.hard) for names in response.factors_by_column])
    if not is_held.any():
        return
    least = is_held.sum() - Information.of(plain.prior[..., is_held]).rank
    if len(plots.sizes) < least:
        raise NoEstimateError(
            f"The terms {listed(np.array(statement.candidates.names)[is_held].tolist())} do not vary within a "
            f"whole plot, so they need at least {least} new plots, not {len(plots.sizes)}. Add plots, or drop terms."
        )


def _searched(
    sheet: SheetModel,
    lattice: Lattice,
    relaxed: RelaxedSheet,
    request: SheetRequest,
    rng: np.random.Generator,
    run: Run,
) -> Indices:
    """Designs × runs × factors: the best allowed design, and then the last population from its best to its worst."""
    n_trials = lattice.run_trials(lattice.pool[:1], rng).shape[1]
    affordable = VISIT_ENTRIES // (n_trials * sheet.model.regressors[:, 0].size)
    n_designs = request.starts or int(np.clip(affordable, LEAST_DESIGNS, MOST_DESIGNS))
    penalty = _penalty(relaxed, request, n_designs)
    search = Annealing(sheet, lattice, penalty, relaxed.dual.loss + run.tol / 2, rng, run)
    if lattice.is_complete and lattice.n_levels.max() == 2 and not lattice.is_hard.any():
        starts = hadamard_starts(request.n_runs, len(lattice.n_levels), n_designs, rng)
        if starts is not None:
            search.start(starts % lattice.n_levels)
            search.descend()
    if search.best is None or not search.is_done:
        search.start(lattice.random_designs(n_designs, request.groups, rng))
        search.anneal(SWEEPS * (CONSTRAINED_SWEEPS if penalty else 1))
    ranked = search.codes[np.argsort(search.chains.losses)]
    return ranked if search.best is None else np.concatenate([search.best[None], ranked])


def _penalty(relaxed: RelaxedSheet, request: SheetRequest, n_designs: int) -> LimitPenalty | None:
    model = relaxed.model
    if not model.allowed:
        return None
    limits = Limits(model.allowed, np.array([request.n_runs]))
    if limits.bounds_conflict:
        raise InfeasibleError(
            f"With n_runs={request.n_runs}, no whole numbers of runs can satisfy {listed(model.constraints)}, though "
            "fractions can. Change n_runs, or loosen the constraints."
        )
    if not limits.complete and relaxed.dual.held is not None:
        limits.cut(relaxed.dual.held, lasting=True)
    return LimitPenalty(limits, n_designs)


def _in_region(
    sheet: SheetModel, relaxed: RelaxedSheet, request: SheetRequest, rng: np.random.Generator, run: Run
) -> Floats:
    """The setting of each run."""
    lattice = RegionLattice(sheet.model.candidates, request.plots.hard if request.plots else ())
    designs = lattice.settings(_searched(sheet, lattice, relaxed, request, rng, run))
    region = sheet.model.candidates.region
    assert region is not None
    if not region.ranges:
        return designs[0]
    entries = 6 * len(region.ranges) * request.n_runs * sheet.model.regressors[:, 0].size
    return polished(sheet, designs[: max(POLISHED_ENTRIES // entries, 1)], lattice.is_hard, rng, run)


def _shuffled(request: SheetRequest, rng: np.random.Generator) -> Indices:
    """The runs in random order within each group. Whole plots of one size also change places at random."""
    sizes = request.sizes
    places = np.arange(len(sizes))
    if request.plots is not None:
        places[np.argsort(sizes, kind="stable")] = np.lexsort([rng.random(len(sizes)), sizes])
    return np.lexsort([rng.random(request.n_runs), places[request.groups]])


def _result(
    sheet: SheetModel,
    candidates: Candidates,
    order: Indices,
    relaxed: RelaxedSheet,
    request: SheetRequest,
    is_proved: bool,
    run: Run,
) -> ExactDesign:
    """`order` holds each run's position among the `candidates`, which for a region are the settings in use."""
    n_runs, dual = request.n_runs, relaxed.dual
    model = replace(sheet.model.on(sheet.regressors(candidates.points.take(order))), candidates=candidates)
    runs, shares = np.arange(n_runs), np.full(n_runs, 1 / n_runs)
    loss = model.loss(runs, shares)
    if loss == np.inf and not run.expired:
        allowed = f" that satisfies {listed(model.constraints)}" if model.constraints else ""
        raise NoEstimateError(
            f"With n_runs={n_runs}, no design{allowed} was found to estimate "
            f"{model.unestimable(model.spectrum(runs, shares))}. Add runs or whole plots, or drop terms."
        )
    counts = np.bincount(order, minlength=len(candidates))
    check = check_constraints(relaxed.model, np.flatnonzero(counts), counts[counts > 0] / n_runs)
    if not request.repeats:
        check = replace(check, violations=check.violations | {"repeats=False": (counts.max() - 1) / n_runs})
    prices = (
        Prices() if relaxed.proposal is None else prices_of_relaxation(relaxed.model, relaxed.proposal, dual, check)
    )
    certificate = certify(model, loss, check, dual)
    status = sheet_status(certificate, is_proved or loss <= dual.loss + run.tol, run.tol)
    if candidates.region is not None:
        dual = dual.at(candidates.points.regressors, relaxed.model.prior)
    conclusion = run.conclude(certificate, "coordinate exchange", prices, status)
    design = design_of(conclusion, replace(model, allowed=relaxed.model.allowed), runs, shares, dual, n_runs)
    return request.sheet(replace(design, weights=counts / n_runs, _plane=None), counts, order)
