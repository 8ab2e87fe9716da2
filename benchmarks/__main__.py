"""The command line."""

import sys
import traceback
from argparse import Namespace
from collections.abc import Sequence

INSTALL = 'Install what the benchmarks need with: python -m pip install ".[benchmarks]"'
INTERRUPTED = 130  # the shells' exit code for Ctrl-C

try:
    from benchmarks import attempts, export, harness, options, problems, suite
    from benchmarks.isolation import Limits
    from benchmarks.measure import Settings
    from benchmarks.records import CannotResumeError
except ModuleNotFoundError as missing:
    raise SystemExit(f"{missing}. {INSTALL}") from missing


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the chosen parts, and return the exit code. A part that fails does not stop the others."""
    chosen, failed = options.parse(arguments), False
    for part in chosen.parts:
        try:
            _run(part, chosen)
        except KeyboardInterrupt:
            advice = " The same command, without --restart, resumes." * (part == options.SOLVERS)
            print(f"Interrupted.{advice}", file=sys.stderr)
            return INTERRUPTED
        except Exception as error:
            print(f"{part} failed: {_explained(error)}", file=sys.stderr)
            failed = True
    return int(failed)


def _run(part: str, chosen: Namespace) -> None:
    if part in harness.PARTS:
        cases = chosen.cases or (options.QUICK_CASES if chosen.quick else harness.PARTS[part].cases)
        seeds = range(chosen.seed, chosen.seed + cases)
        suite.run_cases(part, chosen.families or harness.PARTS[part].families, seeds, chosen.output, chosen.against)
        return
    if part not in (options.SOLVERS, options.EXPORT):
        suite.run_study(part, Settings(chosen.quick, chosen.jobs, chosen.output))
        return
    families = chosen.families or list(problems.SHAPES)
    selection = families, chosen.sizes, chosen.conditioning, chosen.seeds
    if part == options.EXPORT:
        convex = attempts.plan(*selection, ["SCS"], ["plain"])
        optima = export.export(convex, chosen.output / "instances", chosen.tol)
        print(f"{len(optima)} instances and optima.csv are in {chosen.output / 'instances'}.")
        return
    planned = attempts.plan(*selection, chosen.solvers, chosen.forms)
    limits = Limits(chosen.time_limit, chosen.memory_limit)
    suite.run_solvers(planned, limits, chosen.tol, chosen.output, chosen.restart)


def _explained(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error}. {INSTALL}"
    return (
        str(error)
        if isinstance(error, CannotResumeError | harness.FaultsFoundError)
        else "".join(traceback.format_exception(error))
    )


if __name__ == "__main__":
    sys.exit(main())
