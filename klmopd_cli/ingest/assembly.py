"""The second pass: reads the times and weights, and applies the rules that need them."""

from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.ordering import ordered_log
from klmopd_cli.ingest.scanning import Chunk, Scan, kept_cells
from klmopd_cli.ingest.tables import Column
from klmopd_cli.ingest.times import UNREADABLE, compact_times, microseconds, read_times
from klmopd_cli.ingest.values import as_text, by_distinct, is_numeric, parse_numbers
from klmopd_cli.spec.data import Source

MAX_WEIGHT = 1e30  # sums of weights stay finite in single precision
# Outside these lie what databases write for "no date": 0001-01-01 and 9999-12-31.
REAL_TIMES = datetime(100, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
Scanned = list[tuple[Source, list[Chunk]]]


def assemble(scan: Scan, scanned: Scanned, place: str) -> tuple[Log, dict[str, int]]:
    users, items, done = [], [], 0
    columns: dict[str, np.ndarray] = {
        "event": np.empty(scan.kept, np.int16),
        "time": np.empty(scan.kept, np.int64),
        "weight": np.empty((scan.kept, len(scan.objectives))),
    }
    if any(source.columns and source.columns.order for source, _ in scanned):
        columns["order"] = np.zeros(scan.kept, np.int64)
    for chunk, values in (each for pair in scanned if pair[1] for each in _parsed(scan, *pair)):
        time, keep = values["time"], np.ones(len(chunk.event), bool)
        if scan.data.start:
            scan.drop(keep, time < microseconds(scan.data.start), "before data.start")
        if scan.data.end:
            scan.drop(keep, time >= microseconds(scan.data.end), "at or after data.end")
        undated = (time < microseconds(REAL_TIMES[0])) | (time >= microseconds(REAL_TIMES[1]))
        if scan.data.start or scan.data.end:
            scan.drop(keep, undated, "placeholder time")
        problem = "the time {} is a placeholder. Correct it, or set data.end to leave such rows out"
        chunk.columns["time"].refuse(keep & undated, problem)
        if chunk.amounts:
            weightless = np.any(scan.selects(chunk.event), axis=1) & ~values["weight"].any(axis=1)
            scan.drop(keep, weightless, "no positive weight")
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
    return ordered_log(users, items, columns, list(scan.events)), left_out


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
            problem = f"as a number in column {name!r}. Correct it, or check data.decimal"
            column.refuse(~np.isfinite(amounts[name]), "cannot read {} " + problem)
        values = {"event": chunk.event, "time": time, "weight": _weights(scan, chunk, amounts)}
        if "order" in chunk.columns:
            values["order"] = _order(chunk.columns["order"])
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


def _order(column: Column) -> np.ndarray:
    """Numbers and times of day, both read as times; only their order counts."""
    texts = pc.replace_substring_regex(as_text(column), r"^(\d\d?:\d\d)", r"1970-01-01 \1")
    cells = compact_times(column._replace(cells=texts), None)
    order = next(read_times([cells], "milliseconds", column.place))
    column.refuse(order == UNREADABLE, "data.columns.order needs a number or a time of day, not {}")
    return order
