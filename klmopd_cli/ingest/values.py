"""Cells as text, as IDs and as numbers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.tables import Column

MAX_CELL_BYTES = 1024
ROUNDED_ID = r"^-?\d([.,]\d+)?[eE]\+\d+$"
PANDAS_ID = r"^(0|-?[1-9]\d*)\.0$"
EMPTY = pa.scalar("")


def is_numeric(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def as_text(column: Column) -> pa.Array:
    """Text without the spaces round it; empty where there is no value."""
    cells = getattr(column.cells, "storage", column.cells)
    if cells.type == pa.binary(16):
        cells = pa.array([each and str(UUID(bytes=each)) for each in cells.to_pylist()], "utf8")
    elif pa.types.is_floating(cells.type):
        cells = pc.if_else(pc.is_nan(cells), None, cells)
        if pc.all(pc.equal(pc.floor(cells), cells)).as_py():
            cells = cells.cast(pa.int64(), safe=False)
    try:
        text = cells if cells.type == pa.string() else cells.cast(pa.string())
    except pa.ArrowException:
        kind = f"column {column.name!r} holds {cells.type}"
        raise InputError(f"{column.place}: {kind}, not single values; choose another") from None
    text = text.fill_null(EMPTY) if text.null_count else text
    if not is_numeric(cells):
        text = pc.utf8_trim_whitespace(text)
        problem = f"the cell is over {MAX_CELL_BYTES:,} bytes long. Is {column.name!r} the right"
        too_long = pc.binary_length(text).to_numpy() > MAX_CELL_BYTES
        column.refuse(too_long, f"{problem} column, and is every quote closed?")
    return text


def as_ids(column: Column) -> pa.Array:
    """As typed, except that `17850.0`, which is how pandas writes it, is the ID `17850`."""
    if pa.types.is_floating(column.cells.type):
        values = np.abs(np.asarray(column.cells))
        rounded = values >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
        column.refuse(rounded, "the ID is a float too large to keep its digits. Store IDs as text")
    ids = as_text(column)
    if pa.types.is_integer(column.cells.type) or not pc.ascii_is_alnum(ids).false_count:
        return ids
    column._replace(cells=ids).refuse(
        np.asarray(pc.match_substring_regex(ids, ROUNDED_ID)),
        f"the ID {{}} in column {column.name!r} was rounded to scientific notation, as a "
        "spreadsheet does to long numbers. Export it again with that column as text",
    )
    if pc.ends_with(ids, ".0").true_count:
        ids = pc.replace_substring_regex(ids, PANDAS_ID, r"\1")
    return ids


def ids_of(values: Iterable[object], place: str) -> pa.Array:
    """Python values as the IDs that they would be in a log: `1`, `1.0` and `" 1"` are `"1"`."""
    texts = pa.array([str(value) for value in values], pa.string())
    return as_ids(Column(texts, 1 + np.arange(len(texts)), place, place))


def dictionary_of(chunks: Sequence[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """The distinct texts of all chunks, and for each chunk its rows' indices among them."""
    encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode().chunks
    texts = encoded[-1].dictionary if encoded else pa.array([], pa.string())  # all share it
    return texts, [chunk.indices.to_numpy() for chunk in encoded]


def hashed(ids: pa.Array) -> np.ndarray:
    """A number in [0, 1) from each ID alone, the same in every run."""
    from pandas.util import hash_array

    distinct, (index,) = dictionary_of([ids])
    return (hash_array(np.asarray(distinct), categorize=False) / 2.0**64)[index]


def by_distinct(
    chunks: Sequence[pa.Array], parse: Callable[[pa.Array], np.ndarray]
) -> Iterator[np.ndarray]:
    """Parses all distinct texts together, since one value can settle how the rest are read."""
    texts, indices = dictionary_of(chunks)
    values = parse(texts)
    yield from (values[each] for each in indices)


def parse_numbers(texts: pa.Array, decimal: str | None, separator: str, place: str) -> np.ndarray:
    """float64, with NaN for what is not a number."""
    bare = pc.utf8_lower(texts)
    for pattern, replacement in (
        (r"^\p{Sc}\pZ?|\pZ?\p{Sc}$", ""),  # a currency sign
        (r"^[-\x{2212}]\p{Sc}?", "-"),
        (r"^\(\p{Sc}?(.*)\)$", r"-\1"),  # accountants write -4 as (4) or 4-
        (r"^(.*\d)-$", r"-\1"),
        (r"^(true|yes)$", "1"),
        (r"^(false|no)$", "0"),
    ):
        bare = pc.replace_substring_regex(bare, pattern, replacement)
    point, comma = _numbers(bare, ".", ","), _numbers(bare, ",", ".")
    if decimal:
        return point if decimal == "." else comma
    point_failures, comma_failures = np.isnan(point).sum(), np.isnan(comma).sum()
    # `1,234` is always in doubt. So is `1.234` beside semicolons, which go with decimal commas,
    # and in a spreadsheet whose smaller numbers have no decimals.
    doubtful = texts.filter(np.abs(point - comma) > 0)
    has_whole = pc.match_substring_regex(bare, r"^\d{2,3}$").true_count
    if not (separator == ";" or (separator == "\t" and has_whole)):
        doubtful = doubtful.filter(pc.match_substring(doubtful, ","))
    if point_failures == comma_failures and len(doubtful):
        raise InputError(
            f"{place}: the mark in {doubtful[0].as_py()!r} could be a decimal or a thousands "
            "mark. Set data.decimal to '.' or ','"
        )
    return comma if point_failures > comma_failures else point


def _numbers(texts: pa.Array, mark: str, group: str) -> np.ndarray:
    gap = rf"[{group}\pZ'\x{{2019}}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    valid = pc.match_substring_regex(
        texts, rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$"
    )
    digits = pc.replace_substring(pc.replace_substring_regex(texts, gap, ""), mark, ".")
    values = pc.if_else(valid, digits, "nan").cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)
