"""Running the solver benchmark and the studies, and saving what they find."""

import importlib
from collections.abc import Iterable
from dataclasses import astuple, fields
from functools import partial
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from benchmarks import harness, report, scores, specialists
from benchmarks.attempts import Attempt, prepare
from benchmarks.isolation import Limits, isolated, preload
from benchmarks.measure import Settings
from benchmarks.records import KEY, Records, append_row, write_csv


def run_solvers(attempts: list[Attempt], limits: Limits, tol: float, output: Path, restart: bool) -> None:
    """Make the attempts that `output` does not hold yet, one at a time, and report on all that were asked for."""
    setup = {
        "time limit, CPU s": limits.seconds,
        "memory limit, MiB": limits.mebibytes,
        "tol": tol,
    } | report.environment(*specialists.MODULES)
    records = Records(output, setup, restart)
    done = records.done()
    waiting = [attempt for attempt in attempts if attempt not in done]
    print(f"{len(waiting)} runs to make; {len(attempts) - len(waiting)} are already in {records.path}.", flush=True)
    peers = {attempt.route for attempt in waiting} & set(specialists.MODULES)
    preload([specialists.MODULES[peer] for peer in peers] + ["benchmarks.compiled"] * ("skglm" in peers))
    with tqdm(waiting, unit=" runs", leave=False, disable=None) as bar:
        for attempt in bar:
            bar.set_postfix_str(f"{attempt.problem}, {attempt.size}, {attempt.route}")
            records.append(attempt, isolated(partial(prepare, attempt, tol), limits))

    # Runs outside the selection still supply bounds.
    asked = pd.DataFrame(map(astuple, attempts), columns=KEY)
    runs = asked.merge(scores.judged(records.read(), tol, limits.seconds))
    runs = runs.sort_values("route", key=lambda routes: routes.map(list(asked["route"]).index), kind="stable")
    if runs.empty:
        print("None of these solvers takes any of these problems.")
        return
    text = report.markdown([*report.solver_sections(runs), report.setup_section(setup)])
    picture = ""
    if not (ratios := scores.performance_ratios(runs)).empty:
        report.draw_profile(ratios, output / "profile.png")
        picture = "\n![Performance profile](profile.png)\n"
    (output / "solvers.md").write_text(f"# Solver benchmark\n\n{text}{picture}", encoding="utf-8")
    print(f"\n{text}\nThe report is in {output / 'solvers.md'}.")


def run_cases(part: str, families: Iterable[str], seeds: range, output: Path, against: Path | None) -> None:
    """Save each outcome as it comes, print the counts and any changes from an earlier run, and fail on a fault."""
    earlier = pd.read_csv(against / f"{part}-cases.csv") if against else None
    path, trials = output / f"{part}-cases.csv", []
    write_csv(path, pd.DataFrame(columns=[field.name for field in fields(harness.Trial)]))
    for trial in harness.run(part, families, seeds):
        append_row(path, astuple(trial))
        trials.append(trial)
    table = pd.DataFrame(trials)
    counts = harness.counts(table)
    write_csv(output / f"{part}.csv", counts)
    sections = [(f"{part}, seeds {seeds[0]} to {seeds[-1]}", counts.loc[:, counts.any()])]
    if earlier is not None:
        sections.append((f"Outcomes that differ from those in {against}", harness.changes(earlier, table)))
    print(report.markdown(sections))
    if faults := table["outcome"].isin(harness.PARTS[part].failures).sum():
        replay = f"python -m benchmarks {part} --cases 1 --families FAMILY --seed SEED"
        raise harness.FaultsFoundError(f"{faults} cases went wrong. Replay one with: {replay}")


def run_study(name: str, settings: Settings) -> None:
    """Print each table of a study as it comes, and save it both as a CSV and in the study's report."""
    study = importlib.import_module(f"benchmarks.studies.{name}")
    sections, setup = [], report.setup_section(report.environment(*report.PEERS))
    for section in study.run(settings):
        sections.append(section)
        print(report.markdown([section]), flush=True)
        write_csv(settings.output / f"{name}-{len(sections)}.csv", section[1])
        text = f"# Study: {name}\n\n{report.markdown([*sections, setup])}"
        (settings.output / f"{name}.md").write_text(text, encoding="utf-8")
