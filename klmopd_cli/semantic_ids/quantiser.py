"""RQ-kmeans under a capacity, so that every item gets an ID of its own."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2

from klmopd_cli.data.ragged import rank_in_run, stable_order
from klmopd_cli.data.randomness import random_stream

POINTS_PER_CODE = 1024  # k-means is fitted on a sample of this many
CHUNK = 1 << 16


def quantise(vectors: np.ndarray, levels: int, codebook_size: int, seed: int) -> np.ndarray:
    """`[item, dimension]` to distinct codes `[item, level]`."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    residual = (vectors / np.where(norms > 0, norms, 1)).astype(np.float32)
    codes = np.empty((len(vectors), levels), dtype=np.int32)
    prefix = np.zeros(len(vectors), dtype=np.int64)
    for level in range(levels):
        centres = _centres(residual, codebook_size, random_stream(seed, "quantise", level))
        capacity = min(codebook_size ** (levels - 1 - level), len(vectors))
        codes[:, level] = _assign(residual, centres, prefix, capacity)
        residual -= centres[codes[:, level]]
        prefix = np.unique(prefix * codebook_size + codes[:, level], return_inverse=True)[1]
    return codes


def _centres(points: np.ndarray, count: int, stream: np.random.Generator) -> np.ndarray:
    sample = points[stream.permutation(len(points))[: POINTS_PER_CODE * count]]
    with warnings.catch_warnings():
        # An empty cluster keeps its centre, and takes the items that overflow from others.
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        return kmeans2(sample, sample[np.arange(count) % len(sample)], iter=15, minit="matrix")[0]


def _assign(
    points: np.ndarray, centres: np.ndarray, prefix: np.ndarray, capacity: int
) -> np.ndarray:
    """The nearest code that still has room under each item's prefix. Closer items choose first."""
    codes = np.empty(len(points), dtype=np.int32)
    half_norms = np.square(centres).sum(1) / 2
    by_prefix = stable_order(prefix)
    # Chunks of whole prefixes keep the table of free room small.
    edges = np.unique(np.searchsorted(prefix[by_prefix], prefix[by_prefix[::CHUNK]]))
    for waiting in np.split(by_prefix, edges[1:]):
        lowest = prefix[waiting[0]]
        room = np.full((prefix[waiting[-1]] - lowest + 1, len(centres)), capacity, dtype=np.int32)
        while len(waiting):
            choice, distance = np.empty(len(waiting), dtype=int), np.empty(len(waiting))
            for start in range(0, len(waiting), CHUNK):
                part = slice(start, start + CHUNK)
                some = points[waiting[part]]
                distances = half_norms - some @ centres.T
                distances[room[prefix[waiting[part]] - lowest] == 0] = np.inf
                choice[part] = distances.argmin(1)
                distance[part] = distances.min(1) + np.square(some).sum(1) / 2
            cell = (prefix[waiting] - lowest) * len(centres) + choice
            order = np.lexsort((distance, cell))
            admitted = order[rank_in_run(cell[order]) < room.ravel()[cell[order]]]
            codes[waiting[admitted]] = choice[admitted]
            np.subtract.at(room.ravel(), cell[admitted], 1)
            waiting = np.delete(waiting, admitted)
    return codes
