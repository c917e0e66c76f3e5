"""The catalogue's content: each item's vector, the items most like it, and when it exists."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from klmopd_cli.data.items import ALWAYS, ItemTable
from klmopd_cli.data.ragged import pieces
from klmopd_cli.features.availability import launch_times
from klmopd_cli.features.content_vectors import content_vectors
from klmopd_cli.features.vectors import BYTE_SCALE, as_bytes

# Apart, so that a table full of items that never sold cannot crowd out those that do.
NEIGHBOURS_WITH_ROWS, NEIGHBOURS_WITHOUT_ROWS = 24, 4
MAX_COMPARISONS = 10**9  # past this, an item is compared only with those in its part of the space
MIN_PART = 256
BLOCK_COMPARISONS = 1 << 23


@dataclass(frozen=True)
class ItemContent:
    vectors: np.ndarray  # [item + 1, dimension] see `as_bytes`
    neighbours: np.ndarray  # [item, neighbour]
    cosine: np.ndarray  # like `neighbours`; 0 where there is none
    available_from: np.ndarray  # [item] `ALWAYS` for an item that has rows

    @classmethod
    def none(cls, items: int) -> Self:
        """Of a spec without `data.items`."""
        no_links = np.zeros((items, 0), np.int32), np.zeros((items, 0), np.float16)
        return cls(np.zeros((items + 1, 0), np.int8), *no_links, np.full(items, ALWAYS))

    @classmethod
    def of(
        cls,
        table: ItemTable,
        catalogue: pa.Array,
        has_rows: np.ndarray,
        newest: int,
        text_model: str | None,
    ) -> Self:
        """`newest` is the time of the last training row. Items that come later shape nothing."""
        place, available_from = table.places(catalogue), launch_times(table, catalogue, has_rows)
        is_fitted = np.zeros(len(table) + 1, dtype=bool)
        is_fitted[place[available_from <= newest]] = True
        vectors = as_bytes(content_vectors(table, is_fitted[:-1], text_model))
        vectors = vectors[np.append(place, len(table))]
        has_content = vectors[:-1].any(axis=1)
        kinds = (has_rows, NEIGHBOURS_WITH_ROWS), (~has_rows, NEIGHBOURS_WITHOUT_ROWS)
        links = [_nearest(vectors, has_content, has_content & kind, count) for kind, count in kinds]
        neighbours, cosine = zip(*links, strict=True)
        return cls(vectors, np.hstack(neighbours), np.hstack(cosine), available_from)

    @cached_property
    def has_content(self) -> np.ndarray:
        """`[item]`."""
        return np.asarray(self.vectors[:-1].any(axis=1))

    @cached_property
    def has_launch_times(self) -> bool:
        return bool((self.available_from > ALWAYS).any())


def _nearest(
    vectors: np.ndarray, is_asking: np.ndarray, is_listed: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`[item, count]` twice: the most similar of the listed items, and their cosines."""
    neighbours = np.zeros((len(is_asking), count), dtype=np.int32)
    cosine = np.zeros(neighbours.shape, dtype=np.float16)
    largest = max(MAX_COMPARISONS // max(int(is_asking.sum()), 1), MIN_PART)
    parts = [(np.flatnonzero(is_asking), np.flatnonzero(is_listed))]
    while parts:
        asking, listed = parts.pop()
        if len(listed) > largest:
            parts += _halves(vectors, asking, listed)
        elif len(listed):
            table, kept = vectors[listed].astype(np.float32).T, min(count, len(listed))
            for some in pieces(asking, max(BLOCK_COMPARISONS // len(listed), 1)):
                # Sums of products of bytes are exact in float32, in any order.
                products = vectors[some].astype(np.float32) @ table
                products[some[:, None] == listed] = 0
                best = np.argpartition(products, -kept)[:, -kept:]
                neighbours[some, :kept] = listed[best]
                cosine[some, :kept] = np.take_along_axis(products, best, 1).clip(0) / BYTE_SCALE**2
    return neighbours, cosine


def _halves(
    vectors: np.ndarray, asking: np.ndarray, listed: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Parts the items across the direction in which the listed ones differ most."""
    sample = vectors[listed[:: max(len(listed) // 1024, 1)]].astype(np.float32)
    direction = np.linalg.eigh(np.cov(sample.T))[1][:, -1].astype(np.float32)
    along = vectors[listed] @ direction
    order, half = np.argsort(along, kind="stable"), len(listed) // 2
    is_low = vectors[asking] @ direction < along[order[half]]
    return [(asking[is_low], listed[order[:half]]), (asking[~is_low], listed[order[half:]])]
