"""The options of the command line."""

import argparse
import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cvxpy as cp

from benchmarks import harness, problems, specialists, studies
from benchmarks.attempts import DEFAULT, FORMS, solver_of
from cvxstat.conic.solver import installed

SOLVERS, EXPORT, STUDIES, ALL = "solvers", "export", "studies", "all"
FULL = {
    "sizes": problems.SIZES,
    "conditioning": problems.CONDITIONINGS,
    "solvers": [DEFAULT, *cp.installed_solvers(), *specialists.installed()],
    "time_limit": 10.0,
    "output": Path("benchmark-results"),
}
QUICK = {
    "sizes": ("small",),
    "conditioning": ("scaled",),
    "solvers": [DEFAULT, "CLARABEL", "SCS", *specialists.installed()],
    "time_limit": 2.0,
    "output": Path("benchmark-results/quick"),
}
FAMILIES = dict.fromkeys((SOLVERS, EXPORT), problems.SHAPES) | {
    name: part.families for name, part in harness.PARTS.items()
}
QUICK_CASES = 20
LARGEST_NUMBER = 1e9


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with the defaults of a full or a quick run, and with groups of parts spelt out."""
    names = [module.name for module in pkgutil.iter_modules(studies.__path__)]
    groups = {name: [name] for name in (SOLVERS, *harness.PARTS, EXPORT, *names)}
    groups |= {STUDIES: names, ALL: [SOLVERS, *harness.PARTS, *names]}
    parser = _parser(names)
    options = parser.parse_args(arguments)
    for part in options.parts:
        if part not in groups:
            parser.error(f"there is no part named {part!r}. Choose from {', '.join(groups)}.")
    options.parts = list(dict.fromkeys(name for part in options.parts for name in groups[part]))
    for part, known in FAMILIES.items():
        if part in options.parts and (unknown := set(options.families or ()) - set(known)):
            parser.error(f"{part} has no family named {min(unknown)!r}. Choose from {', '.join(known)}.")
    for name, value in (QUICK if options.quick else FULL).items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    for part in harness.PARTS.keys() & options.parts:
        if options.against and not (options.against / f"{part}-cases.csv").is_file():
            parser.error(f"--against must be a directory with {part}-cases.csv, which {options.against} is not.")
    if not options.jobs:
        parser.error("--jobs must be a number of workers, or -1 for all cores.")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output must be a directory that can be written: {error}")
    return options


def _parser(study_names: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Benchmark cvxstat's routes against solvers and against peers."
    )
    seeded = ", ".join(harness.PARTS)
    parts = f"{SOLVERS} (the default), {seeded}, {EXPORT}, a study ({', '.join(study_names)}), {STUDIES}, or {ALL}"
    parser.add_argument("parts", nargs="*", default=[SOLVERS], metavar="part", help=parts)
    parser.add_argument("--quick", action="store_true", help="small sizes: about a minute for the solvers")
    parser.add_argument("--output", type=Path, help=f"directory (default {FULL['output']}, or {QUICK['output']})")
    parser.add_argument("--jobs", type=int, default=-1, help="workers for the studies' simulations (default all cores)")
    families = "; ".join(f"of {part}: {', '.join(known)}" for part, known in FAMILIES.items() if part != EXPORT)
    parser.add_argument("--families", nargs="+", metavar="FAMILY", help=families)

    add = parser.add_argument_group(seeded).add_argument
    cases = ", ".join(f"{part.cases} for {name}" for name, part in harness.PARTS.items())
    add("--cases", type=_positive(int), help=f"of each family (default {cases}, or {QUICK_CASES} if quick)")
    add("--against", type=Path, metavar="DIRECTORY", help="an earlier run's output: list the outcomes that differ")
    add("--seed", type=int, default=0, help="of the first case; the rest follow on. --cases 1 replays that one")

    add = parser.add_argument_group("the solver benchmark").add_argument
    add("--solvers", nargs="+", type=_solver, help=f"{', '.join(FULL['solvers'])}, or module:name of a solver object")
    add("--forms", nargs="+", choices=FORMS, default=FORMS, help="solvers get solve(solver=), to_cvxpy(), or both")
    add("--sizes", nargs="+", choices=problems.SIZES)
    add("--conditioning", nargs="+", choices=problems.CONDITIONINGS)
    add("--seeds", type=_positive(int), default=1, help="instances of each kind (default %(default)s)")
    add("--tol", type=_positive(float, 1), default=1e-6, help="of the certificate (default %(default)s)")
    limits = f"of CPU for a run (default {FULL['time_limit']:g}, or {QUICK['time_limit']:g} if quick)"
    add("--time-limit", type=_positive(float), metavar="SECONDS", help=limits)
    add("--memory-limit", type=_positive(float), default=2048.0, metavar="MIB", help="for a run (default %(default)g)")
    add("--restart", action="store_true", help="discard the runs in the output directory, and do not resume")
    return parser


def _solver(text: str) -> str:
    known = {name.lower(): name for name in FULL["solvers"]}
    if ":" not in text:
        if text.lower() not in known:
            raise argparse.ArgumentTypeError(f"{text} is not installed. Choose from {', '.join(known.values())}.")
        return known[text.lower()]
    try:
        installed(solver_of(text))
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{text} gives no cvxpy solver object: {error}") from error
    return text


def _positive(kind: type, bound: float = LARGEST_NUMBER) -> Callable[[str], Any]:
    def number(text: str) -> Any:
        if not 0 < kind(text) < bound:
            raise argparse.ArgumentTypeError(f"must lie between 0 and {bound:g}, not {text}")
        return kind(text)

    return number
