"""The command line."""

import argparse
import importlib
import pkgutil
from pathlib import Path

from benchmarks import studies
from benchmarks.measure import Settings


def main() -> None:
    """Run the named studies, and print and save their tables."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "studies", nargs="+", choices=[module.name for module in pkgutil.iter_modules(studies.__path__)]
    )
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--output", type=Path, default=Path("benchmark-results"))
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    settings = Settings(arguments.quick, arguments.jobs, arguments.output)
    for name in arguments.studies:
        for title, table in importlib.import_module(f"benchmarks.studies.{name}").run(settings):
            print(f"\n{title}\n\n{table.to_string(index=False, float_format='{:.3g}'.format)}", flush=True)


if __name__ == "__main__":
    main()
