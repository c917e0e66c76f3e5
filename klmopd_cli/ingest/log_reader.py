"""From a spec's `data` section to a `Log`."""

import fnmatch
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from klmopd_cli.data.log import Log
from klmopd_cli.data.simulator import simulate
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.ordering import ordered_log
from klmopd_cli.ingest.records import open_frame
from klmopd_cli.ingest.scanning import Chunk, Scan
from klmopd_cli.ingest.tables import Table, choices, matching_columns
from klmopd_cli.ingest.times import UNREADABLE, microseconds, read_times
from klmopd_cli.ingest.values import by_distinct, is_numeric, parse_numbers
from klmopd_cli.spec.data import Columns, DataSpec, Objective, Source
from klmopd_cli.spec.presets import PRESETS

if TYPE_CHECKING:
    import pandas as pd

MAX_WEIGHT = 1e30  # sums of weights stay finite in single precision
SIMULATED = Source(columns=Columns(user="user", item="item", time="time", event="event"))
Scanned = list[tuple[Source, list[Chunk]]]


def source_files(data: DataSpec) -> list[Path]:
    """Every file that `read_log` reads. A pipe appears as a temporary copy."""
    return [file for each in data.sources if each.path for file in find_files(each.path).values()]


def read_log(data: DataSpec, objectives: Mapping[str, Objective]) -> tuple[Log, dict[str, int]]:
    """The log, and how many rows were left out for each reason."""
    scan = Scan(data, objectives)
    scanned: Scanned = []
    if data.simulate:
        table = open_frame(simulate(data.simulate), data.label, SIMULATED)
        scanned.append((SIMULATED, scan.chunks(table, SIMULATED)))
    for source, files in [(each, find_files(each.path)) for each in data.sources if each.path]:
        tables = (open_table(file, place, source) for place, file in files.items())
        scanned.append((source, [c for table in tables for c in scan.chunks(table, source)]))
    if scan.events:
        _refuse_absent_events(scan, data.label)
    return _finished(scan, scanned, data.label)


def read_histories(
    source: "str | os.PathLike[str] | pd.DataFrame",
    data: DataSpec,
    objectives: Mapping[str, Objective],
) -> tuple[Log, dict[str, int]]:
    """Rows in the log's own format, under its rules, but of every user and time."""
    scan = Scan(data.model_copy(update={"start": None, "end": None, "sample_users": 1}), objectives)
    forms = [SIMULATED] if data.is_simulated else data.sources
    opened: Iterable[list[Table]]  # each file, as each of the spec's sources would see it
    if isinstance(source, str | os.PathLike):
        place = "standard input" if source == "-" else os.fspath(source)
        files = find_files(Path(source)).items()
        opened = ([open_table(file, name, form) for form in forms] for name, file in files)
    elif not hasattr(source, "columns") or not hasattr(source, "items"):
        raise InputError(f"give histories as a path or a pandas DataFrame, not {type(source)}")
    else:
        place = "the DataFrame"
        opened = [[open_frame(source, place, form) for form in forms]]
    scanned: Scanned = [(form, []) for form in forms]
    for tables in opened:
        index = _matching_form(tables, forms, objectives)
        scanned[index][1].extend(scan.chunks(tables[index], forms[index]))
    return _finished(scan, scanned, place)


def _matching_form(
    tables: list[Table], forms: list[Source], objectives: Mapping[str, Objective]
) -> int:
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
        for event in sorted({*events} - {*scan.events}):
            remedy = choices(event, sorted(scan.events))
            if not any(scan.events):
                remedy = "Name its column of events in data.columns.event"
            raise InputError(f"{place} has no event {event!r} ({key}). {remedy}")


def _finished(scan: Scan, scanned: Scanned, place: str) -> tuple[Log, dict[str, int]]:
    """Reads the times and weights, and applies the rules that need them."""
    ids: dict[str, list[pa.Array]] = {"user": [], "item": []}
    columns: dict[str, np.ndarray] = {
        "event": np.empty(scan.kept, np.int16),
        "time": np.empty(scan.kept, np.int64),
        "weight": np.empty((scan.kept, len(scan.objectives))),
    }
    done, selects = 0, scan.selects()
    for source, chunks in scanned:
        for chunk, time, amounts in _parsed(source, chunks):
            selected = selects.take(chunk.event, axis=0)
            weight = _weights(chunk, selected, amounts, scan.objectives)
            keep = np.ones(len(time), bool)
            if scan.data.start:
                scan.drop(keep, time < microseconds(scan.data.start), "before data.start")
            if scan.data.end:
                scan.drop(keep, time >= microseconds(scan.data.end), "at or after data.end")
            if amounts:
                scan.drop(keep, np.asarray(selected.any(1) > weight.any(1)), "no positive weight")
            ids["user"].append(chunk.user.filter(keep))
            ids["item"].append(chunk.item.filter(keep))
            rows = slice(done, done + int(np.count_nonzero(keep)))
            for key, values in (("event", chunk.event), ("time", time), ("weight", weight)):
                columns[key][rows] = values.compress(keep, axis=0)
            done = rows.stop
    left_out = dict(sorted(scan.left_out.items()))
    if not done:
        reasons = ", ".join(f"{reason}: {count:,}" for reason, count in left_out.items())
        raise InputError(
            f"every row of {place} is left out ({reasons})" if reasons else f"{place} has no rows"
        )
    columns = {key: values[:done] for key, values in columns.items()}
    return ordered_log(ids, columns, list(scan.events)), left_out


def _parsed(
    source: Source, chunks: list[Chunk]
) -> Iterator[tuple[Chunk, np.ndarray, dict[str, np.ndarray]]]:
    """Each chunk with its times and its weight columns as numbers. Empties `chunks`."""
    if not chunks:
        return
    first = chunks[0].table
    place = str(source.path) if first is not chunks[-1].table and source.path else first.place
    texts = [c for chunk in chunks for c in chunk.weights.values() if not is_numeric(c)]
    numbers = by_distinct(texts, lambda t: parse_numbers(t, source.decimal, first.separator, place))
    for time in read_times([chunk.time for chunk in chunks], source.time_format, place):
        chunk = chunks.pop(0)
        remedy = "as a time. Correct it, or set data.time_format"
        _refuse_cell(chunk, chunk.time, time == UNREADABLE, remedy)
        amounts = {}
        for name, cells in chunk.weights.items():
            amounts[name] = cells.to_numpy(False) if is_numeric(cells) else next(numbers)
            remedy = f"as a number in column {name!r}. Correct it, or check data.decimal"
            _refuse_cell(chunk, cells, ~np.isfinite(amounts[name]), remedy)
        yield chunk, time, amounts


def _refuse_cell(chunk: Chunk, cells: pa.Array, bad: np.ndarray, remedy: str) -> None:
    if bad.any():
        value = cells[int(bad.argmax())].cast(pa.string()).as_py()
        shown = repr(value[:60]) if value else "an empty cell"
        row = chunk.rows[bad.argmax()]
        raise InputError(f"{chunk.table.place}, row {row}: cannot read {shown} {remedy}")


def _weights(
    chunk: Chunk,
    selected: np.ndarray,
    amounts: dict[str, np.ndarray],
    objectives: Mapping[str, Objective],
) -> np.ndarray:
    """[row, objective]: the product of the weight columns, each floored at 0."""
    weight = selected.astype(np.float64)
    for index, (name, objective) in enumerate(objectives.items()):
        with np.errstate(over="ignore", invalid="ignore"):
            for column in (column for column in objective.weight if column in amounts):
                weight[:, index] *= np.where(amounts[column] > 0, amounts[column], 0.0)
        if not weight[:, index].max() <= MAX_WEIGHT:
            raise InputError(
                f"{chunk.table.place}, row {chunk.rows[weight[:, index].argmax()]}: its weight for "
                f"objectives.{name} is over {MAX_WEIGHT:g}. Correct it, or use a larger unit"
            )
    return weight
