"""Kinds of value that the log's keys and the item table's keys share."""

import codecs
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

TIME_UNITS = {"seconds": 1e6, "milliseconds": 1e3, "microseconds": 1.0, "nanoseconds": 1e-3}


def _listed(value: Any) -> Any:
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(each) if isinstance(each, int) else each for each in values]


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _known_time_format(text: str) -> str:
    names = [*TIME_UNITS, "spreadsheet", "day-first", "month-first", "year-first"]
    if "%" not in text and text not in names:
        raise ValueError(f"give a pattern such as '%d/%m/%Y %H:%M', or {', '.join(names)}")
    return text


Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
TimeFormat = Annotated[str, AfterValidator(_known_time_format)]
