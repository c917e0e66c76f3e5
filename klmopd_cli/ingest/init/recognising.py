"""Finds the log among a folder's files, and tells the presets' files."""

import re
from pathlib import Path

from klmopd_cli.data.split import HELD_OUT
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.init.events import is_event_word
from klmopd_cli.ingest.init.roles import NAMES, name_rank
from klmopd_cli.ingest.init.sample import Profile, Sample, open_guessing
from klmopd_cli.ingest.item_tables import ROW_NUMBER
from klmopd_cli.ingest.parts import FORMAT_SUFFIXES
from klmopd_cli.ingest.sequences import item_rows, open_users
from klmopd_cli.ingest.tables import matching_columns, plain
from klmopd_cli.ingest.values import as_text
from klmopd_cli.spec.data import DataSpec, Source, event_name
from klmopd_cli.spec.presets import PRESETS, SEQUENCES

# A table with times but no header ranks between those that name two and three of the roles.
UNNAMED_ROLES = 2.5


def find_logs(files: dict[str, Path], source: Source) -> dict[str, str]:
    """The files to sample, each with the event that it is named after, or else with none."""
    if len(files) == 1:
        return dict.fromkeys(files, "")
    layouts: dict[str, tuple] = {}
    errors = []
    for place, file in files.items():
        try:
            table, form = open_guessing(file, place, source)
        except InputError as error:
            errors.append(error)
            continue
        columns = [Profile(name, []) for name in table.names]
        roles = sum(
            any(name_rank(NAMES[role], column) is not None for column in columns)
            for role in ("user", "item", "time")
        )
        if "header" in form:  # without names to go by, only files of one kind are alike
            kind = Path(FORMAT_SUFFIXES.sub("", file.name)).suffix.strip(".0123456789")
            layouts[place] = (UNNAMED_ROLES, len(columns), kind)
        elif columns:
            layouts[place] = (roles, frozenset(map(plain, table.names)))
    if not layouts:
        raise errors[0] if errors else InputError(f"{next(iter(files))} has no rows")
    most = max(layout[0] for layout in layouts.values())
    logs = [place for place, layout in layouts.items() if layout[0] == most]
    events = {place: re.sub(r"\..*", "", files[place].name).lower() for place in layouts}
    by_event = {p: e for p, e in events.items() if e.isalpha() and is_event_word(e)}
    if 1 < len({*by_event.values()}) == len(by_event) and {*logs} <= {*by_event}:
        return by_event
    are_numbered = len({re.sub(r"\d+", "", files[place].name) for place in logs}) == 1
    if len({layouts[place] for place in logs}) > 1 and not are_numbered:
        names = ", ".join(files[place].name for place in logs[:8])
        raise InputError(f"several tables could be the log: {names}. Give one, or a glob of parts")
    return {max(logs, key=lambda place: files[place].stat().st_size): ""}


def preset_of_files(files: dict[str, Path]) -> tuple[str, Path] | None:
    """A preset of several files, and the folder where they all lie."""
    for name, preset in PRESETS.items():
        patterns = [each["path"] for each in preset["data"].get("files", ())]
        for file in files.values():
            if any(map(file.match, patterns)) and all(any(file.parent.glob(p)) for p in patterns):
                return name, file.parent
    return None


def holds_sequences(files: dict[str, Path], encoding: str) -> bool:
    """Whether this is one file of users and items alone, with a user long enough to be scored."""
    (place, file), *others = files.items()
    (source,) = DataSpec(preset=SEQUENCES, path=file, encoding=encoding).sources
    try:
        table = open_users(file, place, source)
        if others or sum(not re.fullmatch(ROW_NUMBER, plain(name)) for name in table.names) != 2:
            return False
        for (users,) in item_rows(table, source).batches([0]):
            counts = as_text(users).value_counts().field("counts").to_numpy()
            return bool(len(counts) > 1 and counts.max() > HELD_OUT)
    except InputError:
        pass
    return False


def has_layout_of(preset: str, sample: Sample) -> bool:
    """Whether the file has a preset's layout, and what that preset's objectives need."""
    data = DataSpec(preset=preset, path=Path("log"))
    objectives = PRESETS[preset]["objectives"].values()
    if data.files or not data.columns or not data.has_times:
        return False
    names, roles = data.header or list(sample.columns), data.columns.model_dump(exclude_none=True)
    wanted = [*roles.values(), *(c for each in objectives for c in each.get("weight", ()))]
    found = {column: matching_columns(names, column) for column in wanted}
    if (
        (bool(data.header), data.nested) != ("header" in sample.form, sample.form.get("nested"))
        or len(names) != len(sample.columns)
        or not all(found.values())
        or (preset == "recbole" and not any(name.endswith(":token") for name in names))
    ):
        return False
    columns = list(sample.columns.values())
    cells = {role: columns[found[column][0]].counts for role, column in roles.items()}
    events = {*map(event_name, cells.get("event", ()))}
    # With no header to go by, Unix seconds in the published period tell the file from its like.
    in_range = not (data.header and data.start and data.end) or any(
        cell.isdecimal() and data.start.timestamp() <= int(cell) < data.end.timestamp()
        for cell in cells["time"]
    )
    return in_range and all(events.issuperset(each.get("events", ())) for each in objectives)
