"""Which of the files behind a path make up the log."""

import hashlib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import explained, find_files, open_bytes
from klmopd_cli.ingest.formats import open_table
from klmopd_cli.ingest.tables import Table, matching_columns, plain
from klmopd_cli.ingest.times import TIME_CELL
from klmopd_cli.spec.data import Source

FORMAT_SUFFIXES = re.compile(r"(\.(csv|tsv|txt|jsonl?|parquet|xlsx?|gz|bz2|zst|bak))+$")
COPY_MARK = re.compile(r"( ?\(\d+\)|( -)? copy( \d+)?)$", re.IGNORECASE)


def open_part(path: Path, place: str, source: Source) -> Table:
    """A folder named `key=value`, as Hive and Spark write, gives its files that column."""
    table = open_table(path, place, source)
    folders = re.findall(r"(?:^|/)(\w+)=([^/]*)", path.parent.as_posix()) if table.names else []
    added = {key: unquote(text) for key, text in folders if not matching_columns(table.names, key)}
    texts = [text.replace("__HIVE_DEFAULT_PARTITION__", "") for text in added.values()]
    constants = dict(enumerate(texts, len(table.names)))
    return replace(table, names=[*table.names, *added], constants=constants)


def find_parts(path: Path, sources: Sequence[Source]) -> dict[str, Path]:
    """Leaves out other tables and second copies. A faulty part stays, to be refused by name."""
    files = find_files(path)
    if len(files) == 1:
        return files
    names: dict[Path, set[str]] = {file: set() for file in files.values()}  # none, if unreadable
    parts = set()
    for place, file in files.items():
        for source in sources:
            with suppress(InputError):
                table = open_part(file, place, source)
                names[file] = {*map(plain, table.names)}
                if source.columns and names[file] >= {*map(plain, source.columns.required)}:
                    parts.add(file)
                elif not table.fits_header:  # with a time in its first row, it is a faulty part
                    first_row = open_table(file, place, Source(encoding=source.encoding)).names
                    if any(map(TIME_CELL.match, first_row)):
                        parts.add(file)
    kept = {
        place: file
        for place, file in files.items()
        if file in parts or any(_resembles(file, names[file], part, names[part]) for part in parts)
    }
    return _without_copies(kept) or files


def _resembles(file: Path, names: set[str], part: Path, part_names: set[str]) -> bool:
    """Whether a file that lacks the log's columns is a faulty part, and not another table."""
    if re.sub(r"\d+", "", file.name) == re.sub(r"\d+", "", part.name):
        return True
    if not names:
        return file.suffix == part.suffix
    if "#1" in names:
        return False
    lacks_header = len(names) > len(part_names) / 2 and any(name[:1].isdigit() for name in names)
    return lacks_header or len(names & part_names) > len(part_names) / 2


def _without_copies(files: dict[str, Path]) -> dict[str, Path]:
    """Such as `clicks.dat` beside `clicks.dat.gz`, or `orders (1).csv` from a second download."""
    digest, kept = cache(_digest), dict(files)
    namesakes: dict[str, dict[str, str]] = {}  # places by stem, under the stem with no copy mark
    for place, file in reversed(files.items()):  # so `orders.csv` comes before `orders (1).csv`
        stem = FORMAT_SUFFIXES.sub("", place)
        others = namesakes.setdefault(COPY_MARK.sub("", stem), {})
        if any(digest(file) == digest(files[other]) for other in others.values()):
            del kept[place]
        elif others.setdefault(stem, place) != place:
            raise InputError(
                f"{place} and {others[stem]} look like two copies of one file, but differ. "
                "Move one away, or rename it if both belong to the log"
            )
    return kept


def _digest(path: Path) -> bytes:
    with explained(str(path)), open_bytes(path) as stream:
        return hashlib.file_digest(stream, "sha256").digest()
