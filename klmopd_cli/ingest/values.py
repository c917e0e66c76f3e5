"""Cells as IDs and as numbers."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError

MAX_CELL_BYTES = 1024


def is_numeric(cells: pa.Array) -> bool:
    return bool(pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type))


def as_text(cells: pa.Array, place: str, rows: np.ndarray) -> pa.Array:
    """Text without the spaces round it; empty where there is no value."""
    try:
        if pa.types.is_floating(cells.type):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
            if pc.all(pc.equal(pc.floor(cells), cells)).as_py():
                cells = cells.cast(pa.int64(), safe=False)
        text = cells.cast(pa.string())
    except pa.ArrowException:
        raise InputError(f"{place} holds {cells.type}, not single values; choose another") from None
    text = pc.utf8_trim_whitespace(text.fill_null(""))
    lengths = pc.binary_length(text).to_numpy()
    if lengths.max(initial=0) > MAX_CELL_BYTES:
        raise InputError(
            f"{place}, row {rows[lengths.argmax()]}: the cell is over {MAX_CELL_BYTES:,} bytes "
            "long. Is this the right column, and is every quote closed?"
        )
    return text


def as_ids(cells: pa.Array, place: str, rows: np.ndarray) -> pa.Array:
    if pa.types.is_floating(cells.type):
        values = np.abs(cells.to_numpy(zero_copy_only=False))
        if (rounded := values >= 2.0 ** (np.finfo(values.dtype).nmant + 1)).any():
            raise InputError(
                f"{place}, row {rows[rounded.argmax()]}: the ID is stored as a float too large to "
                "keep all its digits. Store IDs as text"
            )
    return as_text(cells, place, rows)


def whole_ids(chunks: list[pa.Array]) -> list[pa.Array]:
    """Pandas writes the ID 17850 as `17850.0`. That is undone where every ID has this form."""
    if all(
        pc.all(pc.match_substring_regex(c, r"^(-?\d+\.0)?$"), min_count=0).as_py() for c in chunks
    ):
        return [pc.utf8_slice_codeunits(chunk, 0, -2) for chunk in chunks]
    return chunks


def by_distinct(
    chunks: Sequence[pa.Array], parse: Callable[[pa.Array], np.ndarray]
) -> Iterator[np.ndarray]:
    """Parses each distinct text once, with all in view: one value can settle how the rest read."""
    encoded = pa.chunked_array(chunks, pa.string()).dictionary_encode().chunks
    if encoded:
        values = parse(encoded[-1].dictionary)
        yield from (values[chunk.indices.to_numpy()] for chunk in encoded)


def parse_numbers(texts: pa.Array, decimal: str | None, separator: str, place: str) -> np.ndarray:
    """float64, with NaN for what is not a number."""
    bare = pc.utf8_lower(texts)
    for pattern, replacement in (
        (r"^\p{Sc}\pZ?|\pZ?\p{Sc}$", ""),
        (r"^[-\x{2212}]\p{Sc}?", "-"),
        (r"^\(\p{Sc}?(.*)\)$", r"-\1"),
        (r"^(.*\d)-$", r"-\1"),
        (r"^(true|yes)$", "1"),
        (r"^(false|no)$", "0"),
    ):
        bare = pc.replace_substring_regex(bare, pattern, replacement)
    point, comma = _numbers(bare, ".", ","), _numbers(bare, ",", ".")
    if decimal:
        return point if decimal == "." else comma
    failures = np.isnan(point).sum() - np.isnan(comma).sum()
    differing = texts.filter(np.abs(point - comma) > 0)
    # `1.234` alone is in doubt only beside semicolons, which go with decimal commas.
    doubtful = differing.filter(pc.match_substring(differing, "" if separator == ";" else ","))
    if failures == 0 and len(doubtful):
        raise InputError(
            f"{place}: the mark in {doubtful[0].as_py()!r} could be a decimal or a thousands "
            "mark. Set data.decimal to '.' or ','"
        )
    return comma if failures > 0 else point


def _numbers(texts: pa.Array, mark: str, group: str) -> np.ndarray:
    gap = rf"[{group}\pZ'\x{{2019}}]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}})"
    valid = pc.match_substring_regex(
        texts, rf"^[+-]?({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?$"
    )
    digits = pc.replace_substring(pc.replace_substring_regex(texts, gap, ""), mark, ".")
    values = pc.if_else(valid, digits, "nan").cast(pa.float64()).to_numpy()
    return np.where(np.isfinite(values), values, np.nan)
