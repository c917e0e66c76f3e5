"""Items' vectors as a NumPy file, with their IDs in a list beside it."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.files import explained
from klmopd_cli.ingest.formats import magic_of
from klmopd_cli.ingest.item_tables import listed_items

NUMPY = b"\x93NUM"  # its first bytes
IDS_SUFFIX = ".ids.txt"


def is_array_file(path: Path) -> bool:
    with explained(str(path)):
        return path.is_file() and magic_of(path) == NUMPY


def read_item_array(path: Path) -> tuple[pa.Array, np.ndarray]:
    """As `read_item_vectors`."""
    try:
        vectors = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError:
        raise InputError(
            f"{path} is cut short, compressed, or holds pickled objects, which are never loaded. "
            "Save an array of numbers with numpy.save"
        ) from None
    if vectors.ndim != 2 or vectors.dtype.kind not in "fiu" or not vectors.size:
        raise InputError(
            f"{path} holds {vectors.dtype.name} of shape {vectors.shape}; give one row of numbers "
            "for each item"
        )
    beside = path.with_suffix(IDS_SUFFIX)
    if not beside.is_file():
        raise InputError(
            f"{path} does not say which item each of its {len(vectors):,} rows is. List their "
            f"IDs in that order, one on each line, in {beside}"
        )
    ids = listed_items(beside)
    if not len(ids) == len(ids.unique()) == len(vectors):
        raise InputError(
            f"{beside} has {len(ids):,} IDs, {len(ids.unique()):,} of them distinct, for the "
            f"{len(vectors):,} rows of {path.name}. Give each row an ID of its own"
        )
    if len(faulty := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise InputError(
            f"{path}: the row of item {ids[faulty[0]].as_py()[:60]!r} has a value that is not a "
            "finite number. Correct or remove it"
        )
    return ids, np.asarray(vectors, np.float64)
