"""IDs for the items that a trained model does not know. Those that it knows keep theirs."""

import logging
from dataclasses import replace

import numpy as np
from scipy import ndimage

from klmopd_cli.data.randomness import random_stream
from klmopd_cli.features import covisits
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.vectors import unit
from klmopd_cli.semantic_ids.item_vectors import with_content
from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.semantic_ids.supplied import aligned
from klmopd_cli.spec.training import TokenizerSpec

logger = logging.getLogger(__name__)

ROUNDS = 2  # the second reaches items that were only co-visited with other new ones
STAND_IN_DIMENSION = 64
MIN_AGREEMENT = 0.5  # of the known items' first tokens, with those that a supplied file implies


def stand_in_centroids(levels: int, codebook_size: int) -> np.ndarray:
    """For IDs that came without any. Two items' vectors are close if their prefixes agree."""
    shape = levels, codebook_size, STAND_IN_DIMENSION
    directions = unit(random_stream(0, "stand-in", 0).standard_normal(shape, np.float32))
    lengths = unit(0.5 ** np.arange(levels, dtype=np.float32))
    return directions * lengths[:, None, None]


def extended_codes(
    known: Quantiser,
    past: Histories,
    content: ItemContent,
    ends_in_content: bool,
    tokenizer: TokenizerSpec,
) -> np.ndarray:
    """`[item, level]`, for a catalogue that starts with the known items.

    `ends_in_content` says that the centroids were fitted on `with_content`'s vectors.
    """
    old, size, dimension = len(known.codes), len(past.item_index), known.centroids.shape[2]
    if size == old:
        return known.codes
    rows = past.item_counts
    behaviour = known.decode(known.codes)
    if ends_in_content:
        behaviour = behaviour[:, : -content.vectors.shape[1]]
    vectors = with_content(_covisited(behaviour, past, rows), rows, content)[:, :dimension]
    codes = np.pad(known.codes, ((0, size - old), (0, 0)), constant_values=-1)
    if tokenizer.embeddings or tokenizer.ids:
        _follow_supplied(known, past, tokenizer, vectors, codes)
    # Items without rows come second, so that they move no other item.
    for kind in (rows > 0, rows == 0):
        is_open = codes[:, 0] < 0
        taken = replace(known, codes=codes[~is_open])
        codes[is_open & kind] = taken.encode(vectors[is_open & kind])
    return codes


def _covisited(known: np.ndarray, past: Histories, rows: np.ndarray) -> np.ndarray:
    """`[item, dimension]`: a new item has the direction of the items that users had around it."""
    old, size = len(known), len(rows)
    is_near = ndimage.maximum_filter1d(past.item >= old, 2 * covisits.SPAN + 1)
    near = np.flatnonzero(is_near & (past.item < size))
    forward = covisits.pairs(past, near, np.arange(size), size)
    # Damped, or every new item would land beside the best-sellers.
    links = ((forward + forward.T)[old:] * (rows + covisits.PSEUDO_DEGREE) ** -0.5).tocsr()
    vectors = np.pad(unit(known), ((0, size - old), (0, 0)))
    for _ in range(ROUNDS):
        vectors[old:] = unit(links @ vectors)
    return vectors


def _follow_supplied(
    known: Quantiser,
    past: Histories,
    tokenizer: TokenizerSpec,
    vectors: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Puts a file's embeddings in `vectors`, or its IDs in `codes` where they are free."""
    key = "ids" if tokenizer.ids else "embeddings"
    path = getattr(tokenizer, key)
    table, missing = aligned(path, past.item_index, f"tokenizer.{key}")
    (levels, size, dimension), old = known.centroids.shape, len(known.codes)
    shared, first_tokens = np.flatnonzero(~missing[:old]), None
    if tokenizer.ids and table.shape[1] <= levels:
        first_tokens = table[shared, 0]
    elif tokenizer.embeddings and table.shape[1] == dimension:
        first_tokens = known.first_tokens(table[shared])
    agreeing = 0 if first_tokens is None else np.sum(first_tokens == codes[shared, 0])
    if agreeing <= MIN_AGREEMENT * len(shared):
        logger.warning(
            f"tokenizer.{key}: {path.name} no longer matches the model's IDs, so it is not used. "
            "New items are placed by their rows and content. To use it, train without --from"
        )
        return
    if tokenizer.ids:
        missing |= ~np.isin(table, np.arange(size)).all(axis=1)
    new = old + np.flatnonzero(~missing[old:])
    if lacking := np.count_nonzero(missing[old:]):
        logger.warning(
            f"tokenizer.{key}: {path.name} has nothing that the model can use for {lacking:,} "
            "of the new items, which are placed by their rows and content"
        )
    if tokenizer.embeddings:
        vectors[new] = table[new]
        return
    wanted = np.pad(table[new].astype(np.int32), ((0, 0), (0, levels - table.shape[1])))
    vectors[new] = known.decode(wanted)  # an item whose ID is taken lands beside it
    first = np.unique(np.vstack([known.codes, wanted]), axis=0, return_index=True)[1]
    free = first[first >= old] - old
    codes[new[free]] = wanted[free]
