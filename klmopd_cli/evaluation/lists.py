"""A model's top items. Scoring and serving batch, filter and search alike."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from klmopd_cli.batching.batch import Batch
from klmopd_cli.batching.batcher import RequestRows
from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import pieces
from klmopd_cli.engine import prefetch
from klmopd_cli.engine.devices import computing_on
from klmopd_cli.evaluation.eval_set import like_lengths
from klmopd_cli.evaluation.filters import BatchFilter, Filters
from klmopd_cli.evaluation.search import SearchResult, beam_search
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


class SearchBatch(NamedTuple):
    batch: Batch
    filter: BatchFilter | None


class Searcher:
    """`batch_of` runs on the host. `search` runs on the device, and can be a CUDA graph."""

    def __init__(self, factory: ModelFactory, histories: Histories, options: TopKOptions) -> None:
        self._batcher, self._prior = factory.batcher(histories), factory.prior
        self._options, self._device, self._filters = options, factory.device, None
        has_launches = factory.statistics.content.has_launch_times
        if options.exclude_seen or options.only is not None or has_launches:
            self._filters = Filters(histories, factory, options.exclude_seen, options.only)

    def batch_of(self, ends: np.ndarray, targets: RequestRows | None = None) -> SearchBatch:
        batch = self._batcher.for_search(ends, targets)
        if self._filters is None:
            return SearchBatch(batch, None)
        return SearchBatch(batch, self._filters.for_batch(batch, ends, self._batcher.padded))

    def search(self, model: Recommender, inputs: SearchBatch) -> SearchResult:
        item_filter = None
        if self._filters and inputs.filter:
            item_filter = self._filters.on_device(inputs.filter)
        return beam_search(model, self._prior, inputs.batch, self._options.beam, item_filter)

    def by_block(
        self, model: Recommender, blocks: Sequence[np.ndarray], batch_size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each block of requests' ends, `[request, rank]` items (-1 for none) and scores."""
        histories = self._batcher.histories
        requests = [like_lengths(histories, ends, batch_size) for ends in blocks]  # by batch
        batches = [ends[some] for ends, own in zip(blocks, requests, strict=True) for some in own]
        with computing_on(self._device):  # the graphs belong to the current GPU
            results = prefetch.in_any_order(
                lambda inputs: self.search(model, inputs),
                lambda index: self.batch_of(batches[index]),
                range(len(batches)),
                self._device,
            )
        for ends, own in zip(blocks, requests, strict=True):
            items = np.full((len(ends), min(self._options.count, histories.item_span)), -1)
            scores = np.zeros(items.shape, dtype=np.float32)
            with computing_on(self._device):
                for some in own:
                    found = next(results)
                    width = min(items.shape[1], found.items.shape[1])
                    items[some, :width] = found.items[:, :width].cpu().numpy()
                    scores[some, :width] = found.scores[:, :width].cpu().numpy()
            yield items, scores


@dataclass(frozen=True)
class ModelRanker:
    """A model as a `Ranker`."""

    model: Recommender
    factory: ModelFactory
    beam: int

    def top_k(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        beam = max(self.beam, k)
        searcher = Searcher(self.factory, histories, TopKOptions(k, beam, exclude_seen))
        ((items, _),) = searcher.by_block(self.model, [ends], self.factory.search_batch(beam))
        return np.pad(items, [(0, 0), (0, k - items.shape[1])], constant_values=-1)


def top_items(
    model: Recommender, factory: ModelFactory, log: Log, options: TopKOptions
) -> Iterator[pd.DataFrame]:
    """Rows of user, rank, item and score for whole histories, a block of users at a time."""
    histories, size = Histories(log, factory.item_index), factory.search_batch(options.beam)
    blocks, first_user = pieces(log.offsets[1:], size * BLOCK_BATCHES), 0
    for items, scores in Searcher(factory, histories, options).by_block(model, blocks, size):
        user, rank = np.nonzero(items >= 0)
        columns = {
            "user": TEXT.__from_arrow__(log.user_ids.take(first_user + user)),
            "rank": rank + 1,
            "item": TEXT.__from_arrow__(histories.item_ids(items[user, rank])),
            "score": scores[user, rank].astype(float),
        }
        yield pd.DataFrame(columns, copy=False)
        first_user += len(items)
