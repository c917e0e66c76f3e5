"""Rows of `metrics.csv`, from one file or from the joined output of several commands."""

import csv
import io
import math
from collections.abc import Iterator
from typing import NamedTuple

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.experiment import Measure

COLUMNS = ("experiment", "seed", "arm", "objective", "metric", "k", "value")


class Identity(NamedTuple):
    """Scores are pooled only where all three agree."""

    name: str
    fingerprint: str
    window: str


class Score(NamedTuple):
    identity: Identity
    measure: Measure
    arm: str
    seed: int
    value: float
    place: str


def parse_metrics(content: bytes, source: str) -> Iterator[Score]:
    try:
        lines = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        header: list[str] = []
        for line in lines:
            # Each of several joined files may bring its own byte-order mark.
            cells = [cell.strip("\ufeff ") for cell in line]
            place = f"{source}, line {lines.line_num}"
            if not any(cells):
                continue
            if not header or ("experiment" in cells and "seed" in cells):
                header = _checked_header(cells, place)
            elif len(cells) != len(header):
                raise InputError(
                    f"{place}: {len(cells)} fields under a header of {len(header)}. "
                    "The row is cut short or was edited; correct or remove it."
                )
            else:
                yield _score(dict(zip(header, cells, strict=True)), place)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{source} is not CSV text in UTF-8. Unpack it, or save it as 'CSV UTF-8'."
        ) from error


def _checked_header(cells: list[str], place: str) -> list[str]:
    missing = [column for column in COLUMNS if column not in cells]
    for mark, name in ((";", "semicolons"), ("\t", "tabs")):
        if missing and mark in cells[0]:
            raise InputError(
                f"{place}: the columns are separated by {name}, as some spreadsheets save them. "
                "Save the file with commas between columns and points in numbers."
            )
    if missing:
        raise InputError(
            f"{place}: the header lacks {', '.join(missing)}. Give a metrics.csv, or the CSV "
            "output of `klmopd train` or `klmopd ablate`."
        )
    return cells


def _score(row: dict[str, str], place: str) -> Score:
    for column in COLUMNS:
        if not row[column]:
            raise InputError(f"{place}: {column} is blank. Fill it in or remove the row.")
    for column in ("seed", "k"):
        if not row[column].isdecimal() or len(row[column]) > 20:
            raise InputError(f"{place}: {column} is {row[column]!r}; it must be a whole number.")
    try:
        value = float(row["value"])
    except ValueError:
        value = math.nan
    if not 0 <= value <= 1 + 1e-9:
        raise InputError(
            f"{place}: value is {row['value']!r}; it must be a number from 0 to 1, such as 0.25."
        )
    identity = Identity(row["experiment"], row.get("fingerprint", ""), row.get("window", ""))
    measure = Measure(row["objective"], row["metric"], int(row["k"]))
    return Score(identity, measure, row["arm"], int(row["seed"]), value, place)
