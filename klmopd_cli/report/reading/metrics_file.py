"""Rows of `metrics.csv`, from one file or from the joined output of several commands."""

import csv
import io
from collections.abc import Iterator
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.experiment import Measure

COLUMNS = ("experiment", "seed", "arm", "objective", "metric", "k", "value")
Name = Annotated[str, Field(min_length=1)]


class Identity(NamedTuple):
    """Scores are pooled only where all three agree."""

    name: str
    fingerprint: str
    window: str


class Score(BaseModel):
    location: str  # the file and line
    experiment: Name
    seed: NonNegativeInt
    arm: Name
    objective: Name
    metric: Name
    k: NonNegativeInt
    value: float = Field(ge=0, le=1 + 1e-9, allow_inf_nan=False)  # a sum may round to just over 1
    window: str = ""
    fingerprint: str = ""

    @property
    def identity(self) -> Identity:
        return Identity(self.experiment, self.fingerprint, self.window)

    @property
    def measure(self) -> Measure:
        return Measure(self.objective, self.metric, self.k)


def parse_metrics(content: bytes, source: str) -> Iterator[Score]:
    try:
        lines = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        header: list[str] = []
        for line in lines:
            # Each of several joined files brings its own header, and maybe a byte-order mark.
            cells = [cell.strip("\ufeff ") for cell in line]
            location = f"{source}, line {lines.line_num}"
            if not any(cells):
                continue
            if not header or {"experiment", "seed"} <= set(cells):
                header = _checked_header(cells, location)
            else:
                yield _score(header, cells, location)
    except (UnicodeDecodeError, csv.Error) as error:
        raise InputError(
            f"{source} is not CSV text in UTF-8. Unpack it, or save it as 'CSV UTF-8'."
        ) from error


def _checked_header(cells: list[str], location: str) -> list[str]:
    if missing := [column for column in COLUMNS if column not in cells]:
        raise InputError(
            f"{location}: the header lacks {', '.join(missing)}. Give a metrics.csv, or the CSV "
            "output of `klmopd train` or `klmopd ablate`, with commas, not semicolons or tabs."
        )
    if "share" in cells:
        raise InputError(f"{location}: these are the rows of a front. Name the folder they lie in.")
    return cells


def _score(header: list[str], cells: list[str], location: str) -> Score:
    if len(cells) != len(header):
        raise InputError(
            f"{location}: {len(cells)} fields under a header of {len(header)}. "
            "The row is cut short or was edited; correct or remove it."
        )
    try:
        return Score.model_validate(dict(zip(header, cells, strict=True), location=location))
    except ValidationError as error:
        fault = error.errors()[0]
        cause = f"{fault['input']!r}. {fault['msg']}" if fault["input"] else "blank"
        raise InputError(f"{location}: {fault['loc'][0]} is {cause}. Correct the row.") from error
