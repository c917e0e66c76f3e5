"""Cells as times: microseconds since 1970 in UTC."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.tables import Column
from klmopd_cli.ingest.values import as_text, by_distinct, is_numeric
from klmopd_cli.spec.fields import TIME_UNITS

UNREADABLE = np.iinfo(np.int64).min
EARLIEST, LATEST = -62_135_596_800e6, 253_402_300_800e6  # the years 1 to 9999
NUMBER = r"-?\d+(\.\d+)?(e\+?\d+)?|\d\.\d{9,}E\+?\d+"  # a spreadsheet's 1.51E+09 has lost digits
SHORT_DATE = r"^(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})\b,?"
WHOLE_DATE = (  # 2010-12-01, 20101201T, 1 Dec 2010, Dec 1, 2010
    r"\d{4}(?:[-/.]\d|\d{4}[T ])"
    r"|.*(?:\d[a-z]*[ .-]+[A-Za-z]{3}[^\d:]+|[A-Za-z]{3}.* \d+[a-z]*,? )\d\d"
)
TIME_CELL = re.compile(r"\d{1,4}[./-]\d\d?[./-]\d|.*\d:\d\d|\d{8,}(\.\d+)?$")
DIGIT_DATES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
SAMPLE_CELLS = 100  # of each chunk, to tell whether a column's numbers are dates or Unix times
SPREADSHEET_EPOCH = 25_569.0  # a spreadsheet's day number for 1970-01-01
ORDERS = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2", "year-first": r"\1-\2-\3"}


def compact_times(column: Column, form: str | None) -> Column:
    """Converts integers and ISO times at once, to save memory. Other forms stay as text."""
    if pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type):
        return column._replace(cells=column.cells.cast(pa.timestamp("us"), safe=False))
    if form and "%" in form:
        return column._replace(cells=as_text(column))
    if is_numeric(column.cells):
        return column
    cells = as_text(column)
    first = cells[0].as_py()
    zone = "UTC" if re.search(r":.*[Z+-]", first) else None
    kind = pa.int64() if first.lstrip("-").isdecimal() else pa.timestamp("us", zone)
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(kind)  # a failing cast is slow, so one cell is tried first
        cells = cells.cast(kind)
    return column._replace(cells=cells)


def read_times(chunks: Sequence[pa.Array], form: str | None, place: str) -> Iterator[np.ndarray]:
    """The chunks of one column, from `compact_times`. A bad cell gives UNREADABLE."""
    texts = [chunk for chunk in chunks if chunk.type == pa.string()]
    unit = form if form in (*TIME_UNITS, "spreadsheet") else None
    if form is None:
        unit = _unit_of(chunks, place)
    parsed = by_distinct(texts, lambda distinct: _from_text(distinct, form, unit, place))
    for chunk in chunks:
        if chunk.type == pa.string():
            yield next(parsed)
        elif is_numeric(chunk):
            yield _from_numbers(np.asarray(chunk), unit)
        else:
            yield _in_range(np.asarray(chunk).view(np.int64))


def _in_range(times: np.ndarray) -> np.ndarray:
    return np.where((times >= EARLIEST) & (times < LATEST), times.astype(np.int64), UNREADABLE)


def _unit_of(chunks: Sequence[pa.Array], place: str) -> str | None:
    """A pattern if most numbers are dates like 20220425, or None for Unix times."""
    samples = [np.empty(0)]
    for chunk in (each for each in chunks if not pa.types.is_timestamp(each.type)):
        sample = chunk[:: 1 + len(chunk) // SAMPLE_CELLS]
        if not is_numeric(sample):
            plain = sample.filter(pc.match_substring_regex(sample, r"^\d+([.,]\d+)?$"))
            sample = pc.replace_substring(plain, ",", ".").cast(pa.float64())
        samples.append(np.asarray(sample))
    numbers = np.concatenate(samples)
    if not len(numbers := numbers[numbers > 0]):
        return None

    def share(values: np.ndarray, low: float, high: float) -> float:
        return np.count_nonzero((values >= low) & (values < high)) / len(numbers)

    for digits, pattern in DIGIT_DATES.items():
        # Ten digits that start below 1990 are likelier to be Unix seconds.
        dates = share(numbers / 10 ** (digits - 4), 1990 if digits == 10 else 1900, 2101)
        if dates > 0.5 and np.mean(_from_numbers(numbers, pattern) != UNREADABLE) >= 0.5:
            return pattern
    if share(numbers, 30_000, 60_000) > 0.9:  # as day numbers, 1982 to 2064
        doubt = "a spreadsheet's day number. Set data.time_format to spreadsheet or seconds"
    elif share(numbers[(numbers > 1e6) & (numbers < 32e6)] % 10_000, 1990, 2040) > 0.9:
        doubt = "a date that ends in its year. Set data.time_format to '%d%m%Y' or '%m%d%Y'"
    else:
        return None
    raise InputError(f"{place}: the time {numbers[0]:.10g} could be {doubt}")


def _from_numbers(numbers: np.ndarray, unit: str | None) -> np.ndarray:
    if unit and "%" in unit:
        distinct, index = np.unique(numbers, return_inverse=True)
        return _dates([f"{number:.0f}" for number in distinct], unit)[index]
    if unit == "spreadsheet":
        numbers, unit = np.round((numbers - SPREADSHEET_EPOCH) * 86_400), "seconds"
    if unit:
        scale: Any = TIME_UNITS[unit]
    else:  # a time from 1973 to 5138 has a different number of digits in each unit
        size = np.searchsorted([1e11, 1e14, 1e17], np.abs(numbers), side="right")
        scale = np.array([*TIME_UNITS.values()])[size]
    with np.errstate(over="ignore", invalid="ignore"):
        return _in_range(np.round(numbers * scale))


def _from_text(distinct: pa.Array, form: str | None, unit: str | None, place: str) -> np.ndarray:
    texts = distinct.to_pandas().astype("string[pyarrow]")
    if form and "%" in form:
        try:
            times = _dates(texts, form)
        except (ValueError, re.error) as error:
            raise InputError(f"data.time_format: {error}") from None
        # A spreadsheet's date cells arrive in ISO form, however they were shown.
        iso = texts.where((times == UNREADABLE) & texts.str.match(r"\d{4}-\d\d-\d\d"))
        return np.maximum(times, _dates(iso, "ISO8601"))
    grouped = texts.str.fullmatch(r"\d{1,3}([,.' \xa0]\d{3}){2,}")
    digits = texts.str.replace(",", ".").mask(grouped, texts.str.replace(r"\D", "", regex=True))
    is_number = digits.str.fullmatch(NUMBER).to_numpy(bool)
    is_short = texts.str.match(SHORT_DATE).to_numpy(bool)
    times = np.empty(len(texts), np.int64)
    times[is_number] = _from_numbers(digits[is_number].astype("float64").to_numpy(), unit)
    times[~is_number & ~is_short] = _written_dates(texts[~is_number & ~is_short])
    if is_short.any():
        times[is_short] = _short_dates(texts[is_short], form, place)
    return times


def _short_dates(texts: Any, form: str | None, place: str) -> np.ndarray:
    """Dates such as 12/1/2010, in the one order of day and month that fits them all."""
    readings = {}
    for order in [form] if form in ORDERS else ORDERS:
        iso = texts.str.replace(SHORT_DATE, ORDERS[order], regex=True)
        iso = iso.str.replace(r"^([7-9]\d-)", r"19\1", regex=True)
        iso = iso.str.replace(r"^([0-6]\d-)", r"20\1", regex=True)
        readings[order] = iso, _dates(iso.str.replace(r"[ T].*", "", regex=True), "%Y-%m-%d")
    failures = {order: (days == UNREADABLE).sum() for order, (_, days) in readings.items()}
    best, *others = sorted(readings, key=failures.__getitem__)
    iso, days = readings[best]
    for other in others:
        differing = np.flatnonzero(readings[other][1] != days)
        if failures[other] == 0 and len(differing):
            raise InputError(
                f"{place}: the date {texts.iloc[differing[0]]!r} could be read {best} or {other}. "
                f"Set data.time_format to {best} or {other}"
            )
    return _written_dates(iso.where(days != UNREADABLE, ""))


def _written_dates(texts: Any) -> np.ndarray:
    """ISO times, then forms such as `1 Dec 2010 8:26 AM`."""
    # pandas reads `GMT+08:00` as eight hours behind, as POSIX does, so the name is removed.
    texts = texts.str.replace(r"\(?(?i:UTC|GMT|Z) ?([+-][\d:]+)\)?( \(.*\))?", r"\1", regex=True)
    texts = texts.str.replace(r" ?(UTC|GMT)$", "Z", regex=True).str.replace("\u202f", " ")
    texts = texts.where(texts.str.match(WHOLE_DATE))  # pandas would fill a gap from today's date
    times = _dates(texts, "ISO8601")
    return np.maximum(times, _dates(texts.where(times == UNREADABLE), "mixed"))


def _dates(texts: Any, pattern: str) -> np.ndarray:
    import pandas as pd  # slow to load, and most logs never need it

    with warnings.catch_warnings(action="ignore"):
        parsed = pd.to_datetime(pd.Series(texts), format=pattern, utc=True, errors="coerce")
    return _in_range(parsed.dt.tz_localize(None).to_numpy("datetime64[us]").view(np.int64))
