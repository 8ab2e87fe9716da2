"""Results on disk: a CSV that grows by a row a run and can be resumed, and the setup that its rows share."""

import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd
from defusedcsv import csv

from benchmarks.attempts import Attempt

KEY = [field.name for field in fields(Attempt)]
NUMBERS = ["cpu_seconds", "wall_seconds", "peak_mib", "iterations"]
VALUES = ["primal_value", "dual_value", "violation", "solver_value"]
COLUMNS = [*KEY, "status", "solver_status", "method", *NUMBERS, *VALUES, "message"]
LONGEST_TEXT = 400


class CannotResumeError(Exception):
    """A directory holds runs that new ones could not be compared with."""


class Records:
    """The runs in a directory. With `restart`, any earlier ones are discarded."""

    def __init__(self, directory: Path, setup: Mapping[str, Any], restart: bool = False) -> None:
        self.path, self._setup_path = directory / "runs.csv", directory / "setup.json"
        written = b"" if restart or not self.path.exists() else self.path.read_bytes()
        if written:
            self._require_same(setup, written)
            os.truncate(self.path, written.rfind(b"\n") + 1)  # an interruption can leave half a row
        else:
            write_csv(self.path, pd.DataFrame(columns=COLUMNS))
            self._setup_path.write_text(json.dumps(setup, indent=2))

    def append(self, attempt: Attempt, found: Mapping[str, Any]) -> None:
        row = asdict(attempt) | dict(found)
        append_row(self.path, [row.get(name) for name in COLUMNS])

    def read(self) -> pd.DataFrame:
        types = dict.fromkeys(COLUMNS, object) | dict.fromkeys(NUMBERS + VALUES, float) | {"seed": int}
        return pd.read_csv(self.path, dtype=types)

    def done(self) -> set[Attempt]:
        return {Attempt(*key) for key in self.read()[KEY].itertuples(index=False)}

    def _require_same(self, setup: Mapping[str, Any], written: bytes) -> None:
        advice = "Pass --restart to discard it, or choose another --output."
        try:
            earlier = json.loads(self._setup_path.read_text())
        except (OSError, ValueError) as error:
            raise CannotResumeError(f"{self.path} has no readable setup.json beside it. {advice}") from error
        if written.partition(b"\n")[0].strip() != ",".join(COLUMNS).encode():
            raise CannotResumeError(f"{self.path} has other columns than this benchmark writes. {advice}")
        changes = [
            f"{name} was {earlier[name]} and is now {value}"
            for name, value in setup.items()
            if earlier.get(name, value) != value
        ]
        if changes:
            raise CannotResumeError(f"{self.path} comes from another setup: {'; '.join(changes)}. {advice}")
        self._setup_path.write_text(json.dumps(earlier | dict(setup), indent=2))  # a solver may have been installed


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Save a table in which no spreadsheet will read text as a formula."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [table.columns, *table.itertuples(index=False)]
        csv.writer(file).writerows([_cell(value) for value in row] for row in rows)


def append_row(path: Path, row: Iterable[Any]) -> None:
    """Add a row to such a table."""
    with path.open("a", newline="", encoding="utf-8") as file:
        csv.writer(file).writerow([_cell(value) for value in row])


def _cell(value: Any) -> Any:
    """Text on one line, so that a line is a row, and without the leading space that could hide a formula."""
    if not isinstance(value, str):
        return value
    printable = "".join(character if character.isprintable() else " " for character in value)
    return " ".join(printable.split())[:LONGEST_TEXT]
