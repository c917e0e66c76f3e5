"""From a spec's `data` section to a `Log`."""

import fnmatch
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from klmopd_cli.data.log import Log
from klmopd_cli.data.simulator import simulate
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.assembly import REAL_TIMES, Scanned, assemble
from klmopd_cli.ingest.parts import find_parts, open_part
from klmopd_cli.ingest.records import open_frame
from klmopd_cli.ingest.scanning import Scan
from klmopd_cli.ingest.tables import Table, choices, matching_columns
from klmopd_cli.spec.data import Columns, DataSpec, Objective, Source
from klmopd_cli.spec.presets import PRESETS

if TYPE_CHECKING:
    import pandas as pd

SIMULATED = Source(columns=Columns(user="user", item="item", time="time", event="event"))
Objectives = Mapping[str, Objective]


def source_files(data: DataSpec) -> list[Path]:
    """Every file that `read_log` reads. A pipe appears as a temporary copy."""
    return [file for s in data.sources if s.path for file in find_parts(s.path, [s]).values()]


def read_log(
    data: DataSpec, objectives: Objectives, users: list[pa.Array] | None = None
) -> tuple[Log, dict[str, int]]:
    """The log, and its left-out rows by reason. `users` is as in `read_histories`."""
    scan = Scan(data, objectives, users)
    scanned: Scanned = []
    if data.simulate:
        table = open_frame(simulate(data.simulate), data.label, SIMULATED)
        scanned.append((SIMULATED, list(scan.chunks(table, SIMULATED))))
    for source, files in [(s, find_parts(s.path, [s])) for s in data.sources if s.path]:
        tables = (open_part(file, place, source) for place, file in files.items())
        scanned.append((source, [c for table in tables for c in scan.chunks(table, source)]))
    if scan.events:
        _refuse_absent_events(scan, data.label)
    return assemble(scan, scanned, data.label)


def read_histories(
    source: "str | os.PathLike[str] | pd.DataFrame",
    data: DataSpec,
    objectives: Objectives,
    users: list[pa.Array] | None = None,
) -> tuple[Log, dict[str, int]]:
    """Rows in the log's own format, under its rules, but of every user and time.

    A list given as `users` receives arrays of all user IDs seen, those of left-out rows too.
    The log is then empty, and not refused, if every row is left out.
    """
    # Where the spec's range keeps placeholders such as 9999-12-31 out, it does so here too.
    limits = {"start": data.start and REAL_TIMES[0], "end": data.end and REAL_TIMES[1]}
    scan = Scan(data.model_copy(update=limits | {"sample_users": 1}), objectives, users)
    forms = [SIMULATED] if data.is_simulated else data.sources
    opened: Iterable[list[Table]]  # each file, as each of the spec's sources would see it
    if isinstance(source, str | os.PathLike):
        place = "standard input" if source == "-" else os.fspath(source)
        files = find_parts(Path(source), forms).items()
        opened = ([open_part(file, name, form) for form in forms] for name, file in files)
    elif not hasattr(source, "columns") or not hasattr(source, "items"):
        raise InputError(f"give histories as a path or a pandas DataFrame, not {type(source)}")
    else:
        place = "the DataFrame"
        opened = [[open_frame(source, place, form) for form in forms]]
    scanned: Scanned = [(form, []) for form in forms]
    for tables in opened:
        index = _matching_form(tables, forms, objectives) if len(forms) > 1 else 0
        scanned[index][1].extend(scan.chunks(tables[index], forms[index]))
    return assemble(scan, scanned, place)


def _matching_form(tables: list[Table], forms: list[Source], objectives: Objectives) -> int:
    """Which of a spec's files this one is like: by its columns, then by its name."""
    scores = []
    for table, form in zip(tables, forms, strict=True):
        names = {name for _, name in form.columns or () if name}
        for objective in objectives.values():
            names.update(objective.weight if form.event in objective.events else ())
        found = sum(bool(matching_columns(table.names, name)) for name in names)
        named = fnmatch.fnmatch(Path(table.place).name, form.path.name if form.path else "")
        scores.append((found == len(names), named, found))
    best = [index for index, score in enumerate(scores) if score == max(scores)]
    if max(scores)[0] and len({forms[index].event for index in best}) > 1:
        files = " and ".join(Path(forms[index].path or "").name for index in best)
        raise InputError(
            f"{tables[0].place} has the columns of both {files}, so its event is unknown. "
            "Give it the name of one; a folder may hold one file of each kind"
        )
    return best[0]


def _refuse_absent_events(scan: Scan, place: str) -> None:
    listed = {f"objectives.{name}.events": each.events for name, each in scan.objectives.items()}
    implied = PRESETS[scan.data.preset]["data"].get("ignore_events", ()) if scan.data.preset else ()
    listed["data.ignore_events"] = tuple(e for e in scan.data.ignore_events if e not in implied)
    for key, events in listed.items():
        if absent := sorted({*events} - {*scan.events}):
            remedy = choices(absent[0], sorted(scan.events))
            if not any(scan.events):
                remedy = "Name its column of events in data.columns.event"
            raise InputError(f"{place} has no event {absent[0]!r} ({key}). {remedy}")
