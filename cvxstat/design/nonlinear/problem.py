"""The design problem whose worst case is taken over ranges of guesses."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd

from cvxstat.core.errors import AccuracyWarning
from cvxstat.core.types import Floats
from cvxstat.design.evaluation import Evaluation
from cvxstat.design.exact.request import SheetOptions
from cvxstat.design.exact.sheet import share_of
from cvxstat.design.nonlinear.ranges import GuessRanges, Result
from cvxstat.design.problem import DesignProblem
from cvxstat.design.result import Design, ExactDesign
from cvxstat.problems.run import Run


class RangeDesignProblem(DesignProblem):
    """Each answer is that of a problem in finitely many scenarios, among which are the worst that were found for it."""

    def __init__(self, ranges: GuessRanges, problem_at: Callable[[pd.DataFrame], DesignProblem]) -> None:
        vars(self).update(vars(problem_at(ranges.scenarios(ranges.grid()))))
        self._ranges = ranges
        self._problem_at = problem_at

    def _at(self, scenarios: pd.DataFrame) -> DesignProblem:
        problem = self._problem_at(scenarios)
        problem._constraints, problem._n_runs = self._constraints, self._n_runs
        return problem

    def _covered(
        self,
        result_of: Callable[[DesignProblem], Result],
        efficiency_of: Callable[[Result, DesignProblem], float],
        run: Run,
        places: Floats | None = None,
    ) -> tuple[Result, Floats, bool]:
        return self._ranges.covered(
            self._ranges.grid() if places is None else places,
            lambda scenarios: result_of(self._at(scenarios)),
            lambda result, scenario: efficiency_of(result, self._at(scenario)),
            lambda: run.expired,
        )

    def _best_weights(self, run: Run) -> tuple[Design, Floats, bool]:
        return self._covered(lambda problem: problem._solve(run), _efficiency_of_weights, run)

    def _solve(self, run: Run) -> Design:
        design, _, is_covered = self._best_weights(run)
        return replace(design, status=design.status if is_covered else "inaccurate", solve_time=run.elapsed)

    def _certify(self, point: Any, run: Run) -> Design:
        places = self._best_weights(run)[1]
        design, _, is_covered = self._covered(lambda own: own._certify(point, run), _efficiency_of_weights, run, places)
        return design if is_covered else replace(design, status="inaccurate")

    def _evaluate(self, design: Any, n_runs: int | None, scale: float, variance_ratio: float | None) -> Evaluation:
        def score(problem: DesignProblem) -> Evaluation:
            return problem._evaluate(design, n_runs, scale, variance_ratio)

        found, _, is_covered = self._covered(score, lambda _, problem: score(problem).efficiency, Run(progress=False))
        _warn_unless(is_covered)
        return found

    def _exact(
        self, options: SheetOptions, rng: np.random.Generator, run: Run, given: ExactDesign | None = None
    ) -> ExactDesign:
        planned = copy.copy(self)
        planned._n_runs = options.n_runs
        places = planned._best_weights(share_of(run, 1 / 4))[1]
        first = self._at(self._ranges.scenarios(places))._exact(options, rng, share_of(run, 2 / 3))

        def score(problem: DesignProblem) -> ExactDesign:
            return (
                first
                if len(problem._candidates.probabilities) == len(places)
                else problem._exact(options, rng, run, first)
            )

        found, _, is_covered = self._covered(score, lambda _, problem: score(problem).efficiency, run, places)
        _warn_unless(is_covered)
        return replace(found, solve_time=run.elapsed)

    def _model(self, *variables: cp.Variable) -> tuple[cp.Expression, list[cp.Constraint]]:
        places = self._best_weights(Run(progress=False))[1]
        return self._at(self._ranges.scenarios(places))._model(*variables)

    def _describe(self) -> str:
        ranges = ", ".join(self._ranges.names)
        return f"{self._aim.name}-optimal design, {len(self._candidates):,} candidates, worst case over {ranges}"


def _efficiency_of_weights(design: Design, problem: DesignProblem) -> float:
    return problem._certify(design.weights, Run(progress=False)).efficiency


def _warn_unless(is_covered: bool) -> None:
    if not is_covered:
        message = (
            "The search for the worst guess did not finish, so the efficiency may be lower elsewhere in the ranges."
        )
        warnings.warn(message, AccuracyWarning, stacklevel=4)
