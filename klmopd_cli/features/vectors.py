"""Item vectors: how they are found from a sparse matrix, stored, and compared with a history."""

from collections.abc import Callable

import numpy as np

from klmopd_cli.data.ragged import rank_in_run

BYTE_SCALE = 127  # a unit vector is stored as one signed byte a dimension
SOURCES = 16  # the newest history items stand for the user's taste
# [profile, source] the newest item alone, a sum that favours the newest, and a plain sum
PROFILES = np.array([np.arange(SOURCES) == 0, 1 / np.arange(1, SOURCES + 1), np.ones(SOURCES)], "f")


def unit(vectors: np.ndarray) -> np.ndarray:
    """Along the last axis. A zero vector stays zero."""
    norms = np.sqrt(np.einsum("...d,...d->...", vectors, vectors))[..., None]
    return vectors / np.where(norms > 0, norms, 1)


def as_bytes(vectors: np.ndarray) -> np.ndarray:
    """With a last row of zeros, for the items that have no vector."""
    return np.pad(np.rint(vectors.clip(-1, 1) * BYTE_SCALE).astype(np.int8), ((0, 1), (0, 0)))


def leading_directions(
    multiply: Callable[[np.ndarray], np.ndarray], start: np.ndarray, rounds: int
) -> np.ndarray:
    """Subspace iteration with a symmetric matrix, from `[item, dimension]` noise."""
    table = start
    for _ in range(rounds):
        strength, axes = np.linalg.eigh((table.T @ table).astype(np.float64))
        whitening = axes / np.sqrt(np.maximum(strength, max(strength.max() * 1e-6, 1e-30)))
        table = multiply(table @ whitening.astype(np.float32))
    return table


def cosines_to_history(
    vectors: np.ndarray, sources: np.ndarray, request: np.ndarray, row: np.ndarray
) -> np.ndarray:
    """`[entry, profile]`, for entries that are grouped by `request`.

    `row` and `sources`, which is `[request, SOURCES]`, index `vectors` from `as_bytes`.
    """
    if not len(row) or not vectors.shape[1]:
        return np.zeros((len(row), len(PROFILES)), dtype=np.float32)
    profiles = unit(PROFILES @ vectors.take(sources, axis=0).astype(np.float32)) / BYTE_SCALE
    slot = rank_in_run(request)
    rows = np.zeros((len(sources), slot.max() + 1), dtype=np.int64)
    rows[request, slot] = row
    return (vectors.take(rows, axis=0).astype(np.float32) @ profiles.mT)[request, slot]
