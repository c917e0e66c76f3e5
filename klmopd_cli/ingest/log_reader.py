"""From a spec's `data` section to a `Log`. After `Scan`, a second pass parses times and weights."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.data.simulator import simulate
from klmopd_cli.data.times import microseconds
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.ordering import as_sequences, ordered_log
from klmopd_cli.ingest.parts import find_parts, open_part
from klmopd_cli.ingest.records import open_frame
from klmopd_cli.ingest.scanning import Chunk, Scan, kept_cells
from klmopd_cli.ingest.sequences import item_rows, open_sequences
from klmopd_cli.ingest.tables import Column, Table, choices, matching_columns
from klmopd_cli.ingest.times import UNREADABLE, compact_times, read_times
from klmopd_cli.ingest.values import as_text, by_distinct, is_numeric, parse_numbers
from klmopd_cli.spec.data import Columns, DataSpec, Objective, Source
from klmopd_cli.spec.presets import PRESETS

if TYPE_CHECKING:
    import pandas as pd

SIMULATED = Source(columns=Columns(user="user", item="item", time="time", event="event"))
MAX_WEIGHT = 1e30  # sums of weights stay finite in single precision
# Databases write 0001-01-01 or 9999-12-31 for "no date". Real times lie between these two.
REAL_TIMES = {"start": datetime(100, 1, 1, tzinfo=UTC), "end": datetime(9000, 1, 1, tzinfo=UTC)}
Objectives = Mapping[str, Objective]


def source_files(data: DataSpec) -> list[Path]:
    """Every file that `read_log` reads. A pipe appears as a temporary copy."""
    return [file for s in data.sources if s.path for file in find_parts(s.path, [s]).values()]


def read_log(
    data: DataSpec, objectives: Objectives, users: list[pa.Array] | None = None
) -> tuple[Log, dict[str, int]]:
    """The log, and its left-out rows by reason. `users` is as in `read_histories`."""
    scan = Scan(data, objectives, users)
    if data.simulate:
        scan.add(open_frame(simulate(data.simulate), data.label, SIMULATED), SIMULATED)
    elif data.path and not data.has_times:
        scan.add(open_sequences(data.path, data.sources[0]), data.sources[0])
    else:
        for source, files in [(s, find_parts(s.path, [s])) for s in data.sources if s.path]:
            for place, file in files.items():
                scan.add(open_part(file, place, source), source)
    if scan.events:
        _refuse_absent_events(scan, data.label)
    return _assembled(scan, data.label)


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
    # If the spec has a time range, it is widened so that it leaves out only placeholder dates.
    limits = {key: moment for key, moment in REAL_TIMES.items() if getattr(data, key)}
    scan = Scan(data.model_copy(update=limits | {"sample_users": 1}), objectives, users)
    forms = [SIMULATED] if data.is_simulated else data.sources
    opened: Iterable[list[Table]]  # each file, as each of the spec's sources would see it
    if isinstance(source, str | os.PathLike):
        place = "standard input" if source == "-" else os.fspath(source)
        if data.has_times:
            files = find_parts(Path(source), forms).items()
            opened = ([open_part(file, name, form) for form in forms] for name, file in files)
        else:
            opened = [[open_sequences(Path(source), forms[0])]]
    elif not hasattr(source, "columns") or not hasattr(source, "items"):
        raise InputError(f"give histories as a path or a pandas DataFrame, not {type(source)}")
    else:
        place = "the DataFrame"
        tables = [open_frame(source, place, form) for form in forms]
        opened = [tables if data.has_times else [item_rows(tables[0], forms[0])]]
    for tables in opened:
        index = _matching_form(tables, forms, objectives) if len(forms) > 1 else 0
        scan.add(tables[index], forms[index])
    return _assembled(scan, place)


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


def _assembled(scan: Scan, place: str) -> tuple[Log, dict[str, int]]:
    users, items, done = [], [], 0
    columns: dict[str, np.ndarray] = {
        "event": np.empty(scan.kept, np.int16),
        "time": np.empty(scan.kept, np.int64),
        "weight": np.empty((scan.kept, len(scan.objectives))),
    }
    if any("order" in chunks[0].columns for chunks in scan.chunks.values()):
        columns["order"] = np.zeros(scan.kept, np.int64)
    for source, chunks in scan.chunks.items():
        for chunk, values in _parsed(scan, source, chunks):
            keep = _usable(scan, chunk, values["time"], values["weight"])
            users.append(kept_cells(chunk.columns["user"].cells, keep))
            items.append(kept_cells(chunk.columns["item"].cells, keep))
            for key, each in values.items():
                columns[key][done : done + len(users[-1])] = each.compress(keep, axis=0)
            done += len(users[-1])
    left_out = dict(sorted(scan.left_out.items()))
    if not done and not any(map(len, scan.users or ())):
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        raise InputError(
            f"every row of {place} is left out ({reasons})" if reasons else f"{place} has no rows"
        )
    columns = {key: each[:done] for key, each in columns.items()}
    log = ordered_log(users, items, columns, list(scan.events))
    return log if scan.data.has_times else as_sequences(log), left_out


def _usable(scan: Scan, chunk: Chunk, time: np.ndarray, weight: np.ndarray) -> np.ndarray:
    keep = np.ones(len(time), bool)
    if scan.data.start:
        scan.drop(keep, time < microseconds(scan.data.start), "before data.start")
    if scan.data.end:
        scan.drop(keep, time >= microseconds(scan.data.end), "at or after data.end")
    undated = (time < microseconds(REAL_TIMES["start"])) | (time >= microseconds(REAL_TIMES["end"]))
    if scan.data.start or scan.data.end:
        scan.drop(keep, undated, "placeholder time")
    problem = "the time {} is a placeholder. Correct it, or set data.end to leave such rows out"
    chunk.columns["time"].refuse(keep & undated, problem)
    if chunk.amounts:
        weightless = np.any(scan.selects(chunk.event), axis=1) & ~weight.any(axis=1)
        scan.drop(keep, weightless, "no positive weight")
    return keep


def _parsed(
    scan: Scan, source: Source, chunks: list[Chunk]
) -> Iterator[tuple[Chunk, dict[str, np.ndarray]]]:
    """Each chunk with its event, time, weight and perhaps order. Empties `chunks`."""
    first, last = (chunks[index].columns["time"].place for index in (0, -1))
    place, separator = first if first == last else str(source.path), chunks[0].separator
    texts = [c.cells for chunk in chunks for c in chunk.amounts.values() if not is_numeric(c.cells)]
    numbers = by_distinct(texts, lambda each: parse_numbers(each, source.decimal, separator, place))
    for time in read_times([c.columns["time"].cells for c in chunks], source.time_format, place):
        chunk = chunks.pop(0)
        problem = "cannot read {} as a time. Correct it, or set data.time_format"
        chunk.columns["time"].refuse(time == UNREADABLE, problem)
        amounts = {}
        for name, column in chunk.amounts.items():
            amounts[name] = column.cells.to_numpy() if is_numeric(column.cells) else next(numbers)
            problem = f"cannot read {{}} as a number in column {name!r}. Correct it, or check"
            column.refuse(~np.isfinite(amounts[name]), f"{problem} data.decimal")
        values = {"event": chunk.event, "time": time, "weight": _weights(scan, chunk, amounts)}
        if "order" in chunk.columns:
            values["order"] = read_order(chunk.columns["order"])
        yield chunk, values


def _weights(scan: Scan, chunk: Chunk, amounts: dict[str, np.ndarray]) -> np.ndarray:
    """[row, objective]: the product of the weight columns, each floored at 0."""
    weight = scan.selects(chunk.event).astype(np.float64)
    for (name, objective), product in zip(scan.objectives.items(), weight.T, strict=True):
        for column in (column for column in objective.weight if column in amounts):
            with np.errstate(over="ignore", invalid="ignore"):
                product *= np.where(amounts[column] > 0, amounts[column], 0.0)
        problem = f"its weight for objectives.{name} is over {MAX_WEIGHT:g}. Correct it, or use"
        chunk.columns["time"].refuse(~(product <= MAX_WEIGHT), f"{problem} a larger unit")
    return weight


def read_order(column: Column) -> np.ndarray:
    """Numbers and times of day, both read as times; only their order counts."""
    texts = pc.replace_substring_regex(as_text(column), r"^(\d\d?:\d\d)", r"1970-01-01 \1")
    cells = compact_times(column._replace(cells=texts), None).cells
    order = next(read_times([cells], "milliseconds", column.place))
    column.refuse(order == UNREADABLE, "data.columns.order needs a number or a time of day, not {}")
    return order
