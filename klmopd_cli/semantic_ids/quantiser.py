"""RQ-kmeans under a capacity, so that every item gets an ID of its own."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster.vq import kmeans2, vq

from klmopd_cli.data.ragged import rank_in_run, stable_order
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.features.vectors import unit

POINTS_PER_CODE = 1024  # k-means is fitted on a sample of this many
ITERATIONS = 15
CHUNK = 1 << 16


@dataclass(frozen=True)
class Quantiser:
    centroids: np.ndarray  # [level, code, dimension]
    codes: np.ndarray  # [item, level] the IDs that are taken

    @classmethod
    def fit(cls, vectors: np.ndarray, levels: int, codebook_size: int, seed: int) -> Self:
        """`vectors` is `[item, dimension]`."""

        def centroids_of(level: int, residual: np.ndarray) -> np.ndarray:
            return _k_means(residual, codebook_size, random_stream(seed, "quantise", level))

        return cls(*_quantise(vectors, np.zeros((0, levels), dtype=np.int32), centroids_of))

    def encode(self, vectors: np.ndarray) -> np.ndarray:
        """IDs for further items, which differ from each other and from all that are taken."""
        levels, size, _ = self.centroids.shape
        if len(self.codes) + len(vectors) > size**levels:
            raise ValueError(f"{levels} levels of {size} codes have no room for so many items")
        if not len(vectors):
            return self.codes[:0]
        return _quantise(vectors, self.codes, lambda level, _: self.centroids[level])[1]

    def decode(self, codes: np.ndarray) -> np.ndarray:
        """`[item, dimension]`: as much of the items' vectors as their IDs tell."""
        vectors = np.zeros((len(codes), self.centroids.shape[2]), dtype=np.float32)
        for centroids, code in zip(self.centroids, codes.T, strict=True):
            vectors += centroids[code]
        return vectors

    def first_tokens(self, vectors: np.ndarray) -> np.ndarray:
        """Those that the vectors would get if every code had room."""
        return vq(unit(vectors), self.centroids[0])[0]


def _quantise(
    vectors: np.ndarray, taken: np.ndarray, centroids_of: Callable[[int, np.ndarray], np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    residual = (vectors / np.where(norms > 0, norms, 1)).astype(np.float32)
    old, levels = taken.shape
    codes = np.vstack([taken, np.empty((len(vectors), levels), dtype=np.int32)])
    prefix, centroids = np.zeros(len(codes), dtype=np.int64), []  # [item] numbered densely
    for level in range(levels):
        centroids.append(centroids_of(level, residual))
        size = len(centroids[-1])
        capacity = min(size ** (levels - 1 - level), len(codes))
        used = np.sort(prefix[:old] * size + codes[:old, level])
        codes[old:, level] = _assign(residual, centroids[-1], prefix[old:], capacity, used)
        residual -= centroids[-1][codes[old:, level]]
        prefix = np.unique(prefix * size + codes[:, level], return_inverse=True)[1]
    return np.stack(centroids), codes[old:]


def _k_means(points: np.ndarray, count: int, stream: np.random.Generator) -> np.ndarray:
    sample = points[stream.permutation(len(points))[: POINTS_PER_CODE * count]]
    start = sample[np.arange(count) % len(sample)]
    with warnings.catch_warnings():
        # An empty cluster keeps its centroid, and takes the items that overflow from others.
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        return kmeans2(sample, start, iter=ITERATIONS, minit="matrix")[0]


def _assign(
    points: np.ndarray, centroids: np.ndarray, prefix: np.ndarray, capacity: int, used: np.ndarray
) -> np.ndarray:
    """The nearest code that still has room under each item's prefix. Closer items choose first.

    `used` has `prefix * codebook size + code` for each ID that is taken, in order.
    """
    codes, size = np.empty(len(points), dtype=np.int32), len(centroids)
    half_norms = np.square(centroids).sum(1) / 2
    by_prefix = stable_order(prefix)
    # Chunks of whole prefixes keep the table of free room small.
    edges = np.unique(np.searchsorted(prefix[by_prefix], prefix[by_prefix[::CHUNK]]))
    for waiting in np.split(by_prefix, edges[1:]):
        lowest = prefix[waiting[0]]
        room = np.full((prefix[waiting[-1]] - lowest + 1, size), capacity, dtype=np.int32)
        first, last = np.searchsorted(used, [lowest * size, lowest * size + room.size])
        np.subtract.at(room.ravel(), used[first:last] - lowest * size, 1)
        while len(waiting):
            choice, distance = np.empty(len(waiting), dtype=int), np.empty(len(waiting))
            for start in range(0, len(waiting), CHUNK):
                part = slice(start, start + CHUNK)
                some = points[waiting[part]]
                distances = half_norms - some @ centroids.T
                distances[room[prefix[waiting[part]] - lowest] == 0] = np.inf
                choice[part] = distances.argmin(1)
                distance[part] = distances.min(1) + np.square(some).sum(1) / 2
            cell = (prefix[waiting] - lowest) * size + choice
            order = np.lexsort((distance, cell))
            admitted = order[rank_in_run(cell[order]) < room.ravel()[cell[order]]]
            codes[waiting[admitted]] = choice[admitted]
            np.subtract.at(room.ravel(), cell[admitted], 1)
            waiting = np.delete(waiting, admitted)
    return codes
