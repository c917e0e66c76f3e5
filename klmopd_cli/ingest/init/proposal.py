"""The commented spec that `klmopd init` proposes for a log."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from klmopd_cli.data.item_facts import item_facts
from klmopd_cli.data.split import split_log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.init.items import propose_items
from klmopd_cli.ingest.init.objectives import guess_objectives, part_of
from klmopd_cli.ingest.init.recognising import (
    find_logs,
    has_layout_of,
    holds_sequences,
    preset_of_files,
)
from klmopd_cli.ingest.init.roles import Guess, guess_roles, has_failed_orders
from klmopd_cli.ingest.init.sample import NULL_WORDS, Sample, sample_of
from klmopd_cli.ingest.init.writing import Noted, without_notes, yaml_lines
from klmopd_cli.ingest.item_content import read_items
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.ingest.tables import Table, choices
from klmopd_cli.spec.data import Columns, DataSpec, Source
from klmopd_cli.spec.loading import CHOOSE, apply_overrides, validate_section, validate_spec
from klmopd_cli.spec.presets import LEAVE_ONE_OUT, PRESETS, SEQUENCES
from klmopd_cli.text import printable

TRIAL_BYTES = 32 << 20  # a log up to this size is read whole, to try the proposal on it
MAX_CANDIDATES = 12
ITEM_FILE = r"item2|attributes"  # in a file's name
GUESTS = {"0", "-1", "guest", "anonymous", "unknown", "-"}
GUEST_FACTOR = 3  # such an ID is a placeholder if it has this many times any other's rows


def propose_spec(
    log: str,
    overrides: Sequence[str] = (),
    warn: Callable[[str], None] = lambda _: None,
    items: str | None = None,
) -> str:
    """`warn` hears of whatever the user has to settle or to confirm."""
    path = Path(log) if log == "-" else Path(log).absolute()  # the spec may be saved anywhere
    files = find_files(path)
    given = apply_overrides({}, overrides)
    keys, remarks = _guess(path, files, given)
    keys = _merged(keys, without_notes(keys), apply_overrides(without_notes(keys), overrides))
    is_small = sum(file.stat().st_size for file in files.values()) <= TRIAL_BYTES
    if items and isinstance(keys["data"], dict):
        keys["data"]["items"], others = propose_items(items, without_notes(keys["data"]), is_small)
        remarks += others
    bare = {"name": "trial"} | without_notes(keys)
    is_open = f"{CHOOSE!r}:" in repr(bare) or not bare["objectives"]
    if overrides and not is_open:
        validate_spec(bare, "--set")
    try:
        spec = validate_spec(bare, "")
        if is_small:
            rows = read_log(spec.data, spec.objectives)[0]
            split_log(rows, spec)
            if content := read_items(spec.data):
                remarks += item_facts(*content, rows)[1]
    except InputError as error:
        remarks.insert(0, f"TO SETTLE FIRST: {error}")
    for remark in remarks:
        warn(remark)
    lines = [
        "# Proposed by `klmopd init`. Check each line marked `guess`, then run `klmopd check`.",
        *(f"# {printable(remark)}" for remark in remarks),
        *(line for key in keys for line in (*yaml_lines({key: keys[key]}), "")),
        "# An objective selects rows by `events` and weighs them by `weight`. The study needs two.",
        "# Every other key has a default that suits the log's size; `klmopd check` shows them.",
    ]
    return "\n".join(lines) + "\n"


def _merged(noted: Any, before: Any, after: Any) -> Any:
    """`after`, with the notes of whatever `--set` has left as it was."""
    if before == after:
        return noted
    if isinstance(noted, dict) and isinstance(after, dict):
        return {k: _merged(noted[k], before[k], v) if k in noted else v for k, v in after.items()}
    return after


def _guess(path: Path, files: dict[str, Path], given: dict[str, Any]) -> tuple[dict, list[str]]:
    """The spec's keys, and remarks for the user."""
    data = given["data"] if isinstance(given.get("data"), dict) else {}
    if data.get("preset"):
        validate_section(DataSpec, {"path": path, "preset": data["preset"]}, "--set data")
        return _with_preset(path, data["preset"], {}), []
    if found := preset_of_files(files):
        return _with_preset(found[1], found[0], {}), []
    form = {key: data[key] for key in Source.model_fields.keys() & data.keys() - {"columns"}}
    source = validate_section(Source, form, "--set data")
    try:
        return _guess_table(path, files, source, given)
    except InputError:  # as for every file without times
        if "columns" in data or not holds_sequences(files, source.encoding):
            raise
    if re.search(ITEM_FILE, path.name.lower()):  # only its name tells it from `{user: [items]}`
        raise InputError(
            f"{path} seems to describe items, so give the log first: `klmopd init LOG --items "
            f"FILE`. If it does hold each user's items, add --set data.preset={SEQUENCES}"
        )
    remark = "the file has no times, so each user's items are taken to be in order, oldest first"
    return _with_preset(path, SEQUENCES, {}), [remark]


def _guess_table(
    path: Path, files: dict[str, Path], source: Source, given: dict[str, Any]
) -> tuple[dict, list[str]]:
    data = given["data"] if isinstance(given.get("data"), dict) else {}
    logs = find_logs(files, source)
    forms, parts, remarks = [], [], []
    for place, event in logs.items():
        sample = sample_of(files[place], place, source)
        if not any(column.counts for column in sample.columns.values()):
            continue
        form: dict[str, Any] = {key: Noted(each, ["guess"]) for key, each in sample.form.items()}
        if (encoding := sample.encoding(source.encoding)) != "utf-8":
            form["encoding"] = Noted(encoding, ["guess"])
        for preset in () if event or "columns" in data else PRESETS:
            if has_layout_of(preset, sample):
                return _with_preset(path, preset, form), []
        roles = guess_roles(sample, _chosen(sample, place, data.get("columns")))
        if event or source.event:
            roles.pop("event", None)
        form |= _columns(sample, place, roles) | ({"event": event} if event else {})
        forms.append({"path": str(files[place] if event else path)} | form)
        parts.append(part_of(sample, roles, event or source.event or ""))
        remarks += _remarks(sample, roles)
    if not forms:
        raise InputError(f"{path} has no rows")
    objectives = {name: _objective(keys) for name, keys in guess_objectives(parts).items()}
    if len(objectives) < 2 and "objectives" not in given:
        remarks.append(
            "the log offers one objective: enough for `train`, but `ablate` needs two. For that, "
            "add a column of events (such as view and buy) or of amounts (such as price or rating)"
        )
    data = {"files": forms} if len(logs) > 1 else forms[0]
    return {"data": data, "objectives": objectives}, remarks


def _with_preset(path: Path, preset: str, form: dict[str, Any]) -> dict[str, Any]:
    data = {"path": str(path), "preset": Noted(preset, ["guess"])}
    if preset == SEQUENCES:
        data["split"] = Noted(LEAVE_ONE_OUT, ["each user's last item is the test target"])
    objectives = PRESETS[preset]["objectives"]
    return {
        "data": data | {key: value for key, value in form.items() if key == "encoding"},
        "objectives": {name: Noted(keys, ["guess"]) for name, keys in objectives.items()},
    }


def _chosen(sample: Sample, place: str, columns: Any) -> dict[str, str]:
    table = Table(place, list(sample.columns))
    return {
        role: table.names[table.index(str(name), f"--set data.columns.{role}")]
        for role, name in (columns if isinstance(columns, dict) else {}).items()
        if name and role in Columns.model_fields
    }


def _columns(sample: Sample, place: str, roles: dict[str, Guess]) -> dict[str, Any]:
    if lacking := [role for role in ("time", "user", "item") if not roles[role].columns]:
        raise InputError(
            f"{place}: no column looks like the {lacking[0]}. {choices('', list(sample.columns))}. "
            f"A log needs a user, an item and a time; try --set data.columns.{lacking[0]}=NAME"
            ", or --set data.preset=sequences for items in order, without times"
        )
    keys: dict[str, Any] = {"columns": {role: _noted(guess) for role, guess in roles.items()}}
    user, item = (roles[role].columns[0] for role in ("user", "item"))
    missing = {cell for cell in {*user.cells, *item.cells} if cell.lower() in NULL_WORDS}
    (first, rows), *others = user.counts.most_common(2) or [("", 0)]
    is_outlier = others and rows > GUEST_FACTOR * others[0][1]
    if first.lower() in GUESTS and is_outlier and first not in item.counts:
        missing.add(first)
    if missing:
        keys["missing"] = Noted(sorted(missing), ["guess: these stand for no user or no item"])
    return keys


def _noted(guess: Guess) -> Noted:
    if guess.is_sure:
        column, reason = guess.columns[0], f" ({guess.reason})" if guess.reason else ""
        return Noted(column.name, [f"guess{reason}: {column.summary()}"])
    columns = guess.columns[:MAX_CANDIDATES]
    notes = [f"{column.name}: {column.summary()}" for column in columns]
    return Noted({CHOOSE: [column.name for column in columns]}, ["put one in its place", *notes])


def _objective(keys: dict[str, Any]) -> Any:
    factors = [_noted(guess) for guess in keys.get("weight", ())]
    notes = [f"{f.value}: {n}" if isinstance(f.value, str) else n for f in factors for n in f.notes]
    weight = {"weight": [factor.value for factor in factors]} if factors else {}
    return Noted(keys | weight, ["guess", *(note.replace(": guess", "", 1) for note in notes)])


def _remarks(sample: Sample, roles: dict[str, Guess]) -> list[str]:
    remarks = [
        f"data.columns.{role} is taken to be {guess.columns[0].name}: {guess.reason}"
        for role, guess in roles.items()
        if guess.is_sure and guess.reason
    ]
    for column in sample.columns.values():
        if has_failed_orders(column) and column not in roles.get("event", Guess((), True)).columns:
            remarks.append(f"rows count whatever their {column.name}, cancelled or refunded too")
    return remarks
