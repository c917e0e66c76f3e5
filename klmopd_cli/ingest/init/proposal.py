"""The commented spec that `klmopd init` proposes for a log."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from klmopd_cli.data.split import split_log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.init.guessing import (
    INTEREST,
    PURCHASE,
    TIME_CELL,
    Sample,
    guess_columns,
    guess_objectives,
)
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.ingest.tables import Table, matching_columns
from klmopd_cli.ingest.values import as_text
from klmopd_cli.spec.data import DataSpec, Source, event_name
from klmopd_cli.spec.loading import validate_spec
from klmopd_cli.spec.presets import PRESETS
from klmopd_cli.text import printable

SAMPLE_ROWS = 100_000
SAMPLE_COLUMNS = 64
TRIAL_BYTES = 32 << 20  # a log up to this size is read whole, to try the proposal on it
NULL_WORDS = {"NA", "N/A", "NaN", "nan", "NULL", "null", "None", "\\N"}
GUESS = "  # guess"


def propose_spec(log: str) -> str:
    path = Path(log) if log == "-" else Path(log).absolute()  # the spec may be saved anywhere
    files = find_files(path)
    data, objectives = _guess(path, files)
    objectives = objectives or PRESETS[data["preset"]]["objectives"]
    lines = [
        "# Proposed by `klmopd init`. Check each line marked `guess`, then run `klmopd check`.",
        "data:",
        *_data_lines(data, "  "),
        "",
        "objectives:  # two or more; each selects rows by `events` and weighs them by `weight`",
        *(f"  {_flow(name)}: {_flow(keys)}{GUESS}" for name, keys in objectives.items()),
        "",
        "# Every other key has a default that suits the log's size; `klmopd check` shows them.",
    ]
    if sum(file.stat().st_size for file in files.values()) <= TRIAL_BYTES:
        try:
            spec = validate_spec({"name": "trial", "data": data, "objectives": objectives}, "spec")
            split_log(read_log(spec.data, spec.objectives)[0], spec)
        except InputError as error:
            lines[1:1] = [f"# TO SETTLE FIRST: {printable(str(error))}"]
    return "\n".join(lines) + "\n"


def _guess(path: Path, files: dict[str, Path]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The `data` section, and the objectives unless a preset's own will do."""
    for file in files.values():
        if preset := next((name for name in PRESETS if _is_file_of(name, file)), None):
            return {"path": str(file.parent), "preset": preset}, None
    kinds = [re.sub(r"\..*", "", file.name).lower() for file in files.values()]
    by_event = 1 < len({*kinds}) == len(kinds) and all(
        kind.isalpha() and (PURCHASE.search(kind) or INTEREST.search(kind)) for kind in kinds
    )
    samples, forms = [], []
    for (place, file), kind in zip(files.items(), kinds, strict=True):
        sample, form = _sample(file, place)
        if not any(map(any, sample.values())):
            continue
        if preset := next((name for name in PRESETS if _is_preset(name, sample, form)), None):
            return {"path": str(path), "preset": preset}, None
        form["columns"] = guess_columns(sample, place)
        users = {*sample[form["columns"]["user"]]}
        if users & NULL_WORDS and all(re.fullmatch(r"[\d.]*", each) for each in users - NULL_WORDS):
            form["missing"] = sorted(users & NULL_WORDS)
        if by_event:
            form["columns"].pop("event", None)
            form |= {"event": kind}
        samples.append(sample)
        forms.append({"path": str(file if by_event else path)} | form)
        if not by_event:
            break
    if not forms:
        raise InputError(f"{path} has no rows")
    objectives = guess_objectives(samples, forms)
    if len(objectives) < 2:
        raise InputError(
            f"{path} offers one objective, and the study needs two. Add a column of events "
            "(such as view and buy) or of amounts (such as price or rating)"
        )
    return {"files": forms} if by_event else forms[0], objectives


def _sample(file: Path, place: str) -> tuple[Sample, dict[str, Any]]:
    """A file's first cells as text, and the keys that it takes to read them."""
    table, form = open_table(file, place, Source()), dict[str, Any]()
    if table.lists:
        form["nested"] = table.lists[0]
    elif any(map(TIME_CELL.match, table.names)):
        form["header"] = [f"column{index + 1}" for index in range(len(table.names))]
    table = open_table(file, place, Source(**form)) if form else table
    indices = list(range(min(len(table.names), SAMPLE_COLUMNS)))
    try:
        return _cells(table, indices), form
    except InputError:  # a column that the spec will not use may be unreadable
        sample: Sample = {}
        for index in indices:
            with suppress(InputError):
                sample |= _cells(table, [index])
        if len(sample) < 3 or len({*map(len, sample.values())}) > 1:
            raise
        return sample, form


def _cells(table: Table, indices: list[int]) -> Sample:
    columns: list[list[str]] = [[] for _ in indices]
    for rows, batch in table.read(indices):
        for cells, each in zip(columns, batch, strict=True):
            is_flat = not pa.types.is_nested(each.type)
            cells += as_text(each, table.place, rows).to_pylist() if is_flat else [""] * len(rows)
        if len(columns[0]) >= SAMPLE_ROWS:
            break
    return {table.names[index]: cells for index, cells in zip(indices, columns, strict=True)}


def _is_file_of(name: str, file: Path) -> bool:
    """Whether it is one of a preset's several files, and the others lie beside it."""
    patterns = [each["path"] for each in PRESETS[name]["data"].get("files", ())]
    return any(map(file.match, patterns)) and all(any(file.parent.glob(p)) for p in patterns)


def _is_preset(name: str, sample: Sample, form: dict[str, Any]) -> bool:
    """Whether the file has a preset's layout, and what that preset's objectives need."""
    data = DataSpec(preset=name, path=Path("log"))
    objectives = PRESETS[name]["objectives"].values()
    if data.files or not data.columns:
        return False
    names, roles = data.header or list(sample), data.columns.model_dump(exclude_none=True)
    wanted = [*roles.values(), *(c for each in objectives for c in each.get("weight", ()))]
    found = {column: matching_columns(names, column) for column in wanted}
    if (
        (bool(data.header), data.nested) != ("header" in form, form.get("nested"))
        or len(names) != len(sample)
        or not all(found.values())
        or (name == "recbole" and not any(column.endswith(":token") for column in sample))
    ):
        return False
    columns = list(sample.values())
    cells = {role: columns[found[column][0]] for role, column in roles.items()}
    events = {*map(event_name, {*cells.get("event", ())})}
    # With no header to go by, Unix seconds in the published period tell the file from its like.
    in_range = not (data.header and data.start and data.end) or any(
        cell.isdecimal() and data.start.timestamp() <= int(cell) < data.end.timestamp()
        for cell in cells["time"]
    )
    return in_range and all(events.issuperset(each.get("events", ())) for each in objectives)


def _data_lines(data: dict[str, Any], indent: str) -> list[str]:
    lines = []
    for key, value in data.items():
        if key == "files":
            lines.append(f"{indent}files:")
            for file in value:
                first, *others = _data_lines(file, indent + "    ")
                lines += [f"{indent}  - {first.lstrip()}", *others]
        elif key == "columns":
            lines.append(f"{indent}columns:")
            lines += _data_lines(value, indent + "  ")
        else:
            lines.append(f"{indent}{key}: {_flow(value)}{GUESS * (key != 'path')}")
    return lines


def _flow(value: Any) -> str:
    """One line of YAML, with quotes wherever text could be taken for something else."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_flow(each)}" for key, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_flow, value)) + "]"
    if not isinstance(value, str):
        return str(value)
    is_word = re.fullmatch(r"(?!(null|true|false|yes|no|on|off)$)[a-z_/][\w./-]*", value.lower())
    return value if is_word else json.dumps(value, ensure_ascii=not value.isprintable())
