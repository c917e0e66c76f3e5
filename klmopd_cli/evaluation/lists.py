"""Top items for whole histories. It batches and searches exactly as scoring does."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import torch

from klmopd_cli.batching.batch import Batch
from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import pieces
from klmopd_cli.engine import prefetch
from klmopd_cli.engine.devices import computing_on
from klmopd_cli.evaluation.eval_set import like_lengths
from klmopd_cli.evaluation.search import ItemFilter, SearchResult, beam_search
from klmopd_cli.features.candidates import history_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.models.recommender import Recommender

BLOCK_BATCHES = 24  # users are sorted by length within a block, and their lists handed on together
TEXT = pd.StringDtype(na_value=np.nan)  # pandas' usual one


@dataclass(frozen=True)
class TopKOptions:
    count: int
    beam: int
    exclude_seen: bool = False
    only: pa.Array | None = None  # the IDs of the items that may be listed


def top_items(
    model: Recommender,
    factory: ModelFactory,
    log: Log,
    options: TopKOptions,
) -> Iterator[pd.DataFrame]:
    """Rows of user, rank, item and score, a block of users at a time."""
    histories, prior = Histories(log, factory.item_index), factory.prior
    batcher, size = factory.batcher(histories), factory.search_batch(options.beam)
    is_filtered = options.exclude_seen or options.only is not None
    filters = _Filters(histories, factory, options) if is_filtered else None
    blocks = pieces(log.offsets[1:], size * BLOCK_BATCHES)  # the ends of the users' histories
    users = [like_lengths(histories, ends, size) for ends in blocks]  # by batch, within the block
    batches = [ends[some] for ends, own in zip(blocks, users, strict=True) for some in own]

    def batch_of(index: int) -> tuple[Batch, ItemFilter | None]:
        batch = batcher.for_search(batches[index])
        return batch, filters.for_batch(batch, batches[index]) if filters else None

    def search(inputs: tuple[Batch, ItemFilter | None]) -> SearchResult:
        return beam_search(model, prior, inputs[0], options.beam, inputs[1])

    with computing_on(factory.device):  # the graphs belong to the current GPU
        results = prefetch.in_any_order(search, batch_of, range(len(batches)), factory.device)
    first_user = 0
    for ends, own in zip(blocks, users, strict=True):
        items = np.full((len(ends), min(options.count, histories.item_span)), -1)
        scores = np.zeros(items.shape, dtype=np.float32)
        with computing_on(factory.device):
            for some in own:
                found = next(results)
                width = min(items.shape[1], found.items.shape[1])
                items[some, :width] = found.items[:, :width].cpu().numpy()
                scores[some, :width] = found.scores[:, :width].cpu().numpy()
        user, rank = np.nonzero(items >= 0)
        columns = {
            "user": TEXT.__from_arrow__(log.user_ids.take(first_user + user)),
            "rank": rank + 1,
            "item": TEXT.__from_arrow__(histories.item_ids(items[user, rank])),
            "score": scores[user, rank].astype(float),
        }
        yield pd.DataFrame(columns, copy=False)
        first_user += len(ends)


class _Filters:
    def __init__(self, histories: Histories, factory: ModelFactory, options: TopKOptions) -> None:
        self._histories, self._exclude_seen = histories, options.exclude_seen
        names = factory.item_index.item_ids, histories.log.item_ids
        self._allowed = np.ones(sum(map(len, names)), dtype=bool)  # numbered as `Histories.item`
        below = factory.prior.trie.items_below
        if options.only is not None:
            listed = [pc.is_in(ids, value_set=options.only.cast(ids.type)) for ids in names]
            self._allowed = pa.chunked_array(listed).to_numpy()
            below = factory.prior.trie.totals(self._allowed[: len(names[0])].astype(np.int32))
        self._allowed_below = torch.from_numpy(below)

    def for_batch(self, batch: Batch, ends: np.ndarray) -> ItemFilter:
        histories, span = self._histories, len(self._allowed)
        # Every item of the whole history is barred, also those too old to be pointed at.
        own = history_items(histories, ends, len(histories.log) if self._exclude_seen else 0)
        seen = histories.item[own.row].astype(np.int64)
        allowed_candidates = np.zeros(0, dtype=bool)
        if batch.candidates:
            request, source = batch.candidates.request.numpy(), batch.candidates.source.numpy()
            is_seen = np.isin(request * span + source, own.request * span + seen, kind="sort")
            allowed_candidates = self._allowed[source] & ~is_seen
        barred = (seen < len(histories.item_index)) & self._allowed[seen]
        arrays = (own.request[barred], seen[barred], allowed_candidates)
        return ItemFilter(self._allowed_below, *map(torch.from_numpy, arrays))
