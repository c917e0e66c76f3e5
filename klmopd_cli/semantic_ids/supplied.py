"""People's own embeddings or semantic IDs, fitted to the catalogue."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from klmopd_cli.data.ragged import run_heads, run_starts
from klmopd_cli.errors import InputError
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.ingest.item_arrays import is_array_file, read_item_array
from klmopd_cli.ingest.item_tables import read_item_vectors
from klmopd_cli.spec.training import MAX_CODEBOOK_SIZE, MAX_LEVELS


class Supplied(NamedTuple):
    table: np.ndarray  # [item, dimension] embeddings, or [item, level] distinct codes
    notes: list[str]  # what had to be done to them


def supplied_embeddings(path: Path, item_index: ItemIndex) -> Supplied:
    vectors, missing = aligned(path, item_index, "tokenizer.embeddings")
    if not missing.any():
        return Supplied(vectors, [])
    vectors[missing] = vectors[~missing].mean(axis=0)
    return Supplied(vectors, [f"{_lacks(path, missing)}; they get the mean embedding"])


def supplied_ids(path: Path, item_index: ItemIndex) -> Supplied:
    values, missing = aligned(path, item_index, "tokenizer.ids")
    faulty = (values != np.floor(values)) | (values < 0) | (values >= MAX_CODEBOOK_SIZE - 1)
    if faulty.any():
        item, level = np.argwhere(faulty)[0]
        raise InputError(
            f"tokenizer.ids: {path.name} gives the item {item_index.item_ids[item].as_py()!r} the "
            f"token {values[item, level]:g}; tokens are whole numbers from 0 to "
            f"{MAX_CODEBOOK_SIZE - 2}. For vectors, use tokenizer.embeddings"
        )
    codes, notes = values.astype(np.int32), []
    if missing.any():
        codes[missing, 0] = codes[:, 0].max() + 1
        base = int(codes.max()) + 1
        codes[missing, 1:] = _digits(np.arange(missing.sum()), base, codes.shape[1] - 1)
        notes.append(f"{_lacks(path, missing)}; they get a first token of their own")
    base, order = max(int(codes.max()) + 1, 2), np.lexsort(codes.T[::-1])
    rank = np.empty(len(codes), dtype=np.int64)
    rank[order] = np.arange(len(codes)) - run_starts(run_heads(*codes[order].T))
    extra = next(count for count in range(64) if base**count > rank.max())
    if extra:
        tokens = "1 more token" if extra == 1 else f"{extra} more tokens"
        notes.append(
            f"{np.count_nonzero(rank):,} items share their ID in {path.name} with an earlier "
            f"one; {tokens} at the end of every ID tells them apart"
        )
    codes = np.hstack([codes, _digits(rank, base, extra)]).astype(np.int32)
    if not 2 <= codes.shape[1] <= MAX_LEVELS:
        raise InputError(
            f"tokenizer.ids: the IDs of {path.name} would have {codes.shape[1]} tokens; "
            f"give 2 to {MAX_LEVELS}, one to a column"
        )
    return Supplied(codes, notes)


def _digits(numbers: np.ndarray, base: int, count: int) -> np.ndarray:
    powers = np.array([min(base**power, 2**40) for power in range(count)], dtype=np.int64)
    return numbers[:, None] // powers % base


def _lacks(path: Path, missing: np.ndarray) -> str:
    return f"{path.name} lacks {missing.sum():,} of the catalogue's {len(missing):,} items"


def aligned(path: Path, item_index: ItemIndex, key: str) -> tuple[np.ndarray, np.ndarray]:
    item_ids, values = read_item_array(path) if is_array_file(path) else read_item_vectors(path)
    places = item_index.find(item_ids)
    if (places < 0).all():
        raise InputError(
            f"{key}: no item of {path.name} is in the log. Its first column must hold the log's "
            f"item IDs, such as {item_index.item_ids[0].as_py()!r}"
        )
    table = np.zeros((len(item_index), values.shape[1]))
    missing = np.ones(len(item_index), dtype=bool)
    table[places[places >= 0]], missing[places[places >= 0]] = values[places >= 0], False
    if missing.any() and _are_off_by_one(item_ids, item_index.item_ids):
        raise InputError(
            f"{key}: of {path.name} and the log, one numbers its items from 0 and the other from "
            "1, so each item would get its neighbour's row. Use the log that came with that file, "
            "or renumber one of them"
        )
    return table, missing


def _are_off_by_one(given: pa.Array, catalogue: pa.Array) -> bool:
    """Whether only one side has the item 0, and a shift by one would cover the catalogue."""
    theirs, ours = set(given.to_pylist()), set(catalogue.to_pylist())
    shift = int("0" in ours) - int("0" in theirs)
    return shift != 0 and all(
        each.isdecimal() and str(int(each) + shift) in theirs for each in ours
    )
