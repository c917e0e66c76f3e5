"""The vectors that are quantised into IDs: behaviour and content side by side."""

import numpy as np

from klmopd_cli.data.ragged import pieces
from klmopd_cli.features.item_content import NEIGHBOURS_WITH_ROWS, ItemContent
from klmopd_cli.features.vectors import BYTE_SCALE, unit

CONTENT_WEIGHT = 1.0  # beside 1 for behaviour
BORROWED_ROWS = 3  # what similar items say of an item counts as much as so many rows of its own
LIKENESS_POWER = 4
BLOCK = 1 << 14


def borrowed(vectors: np.ndarray, content: ItemContent, items: np.ndarray) -> np.ndarray:
    """For each of `items`, the direction of the `vectors` of similar items that have rows."""
    blocks = []
    for some in pieces(items, BLOCK):
        weight = content.cosine[some, None, :NEIGHBOURS_WITH_ROWS].astype(np.float32)
        theirs = vectors[content.neighbours[some, :NEIGHBOURS_WITH_ROWS]]
        blocks.append(unit((weight**LIKENESS_POWER @ theirs)[:, 0]))
    return np.concatenate(blocks)


def with_content(behaviour: np.ndarray, rows: np.ndarray, content: ItemContent) -> np.ndarray:
    """`[item, dimension]`. An item with few `rows` behaves as the items that it resembles do."""
    if not content.has_content.any():
        return behaviour
    own = unit(behaviour).astype(np.float32)
    guess = borrowed(own, content, np.arange(len(own)))
    blended = unit(own * rows[:, None].astype(np.float32) + guess * BORROWED_ROWS)
    return np.hstack([blended, content.vectors[:-1] * np.float32(CONTENT_WEIGHT / BYTE_SCALE)])
