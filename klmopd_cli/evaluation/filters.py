"""Which items a search may list: those that exist by then, are not seen, or are in a given set."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.batching.padding import power_of_two
from klmopd_cli.evaluation.search import ItemFilter
from klmopd_cli.features.availability import is_available
from klmopd_cli.features.candidates import history_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.models.factory import ModelFactory


class BatchFilter(NamedTuple):
    """The fields of `ItemFilter` that differ from batch to batch."""

    time: Tensor
    request: Tensor
    item: Tensor
    allowed_candidates: Tensor


class Filters:
    def __init__(
        self, histories: Histories, factory: ModelFactory, exclude_seen: bool, only: pa.Array | None
    ) -> None:
        self._histories, self._exclude_seen = histories, exclude_seen
        names = factory.item_index.item_ids, histories.log.item_ids
        self._allowed = np.ones(histories.item_span, dtype=bool)  # numbered as `Histories.item`
        below = factory.prior.trie.items_below
        if only is not None:
            listed = [pc.is_in(ids, value_set=only.cast(ids.type)) for ids in names]
            self._allowed = pa.chunked_array(listed).to_numpy()
            below = factory.prior.trie.totals(self._allowed[: len(names[0])].astype(np.int32))
        self._allowed_below = torch.from_numpy(below).to(factory.device)
        content, size = factory.statistics.content, len(factory.item_index)
        self._launch, self._launch_below = content.available_from, None
        if content.has_launch_times:
            if only is None:
                earliest = factory.earliest_launch
            else:
                launch = np.where(self._allowed[:size], self._launch, np.iinfo(np.int64).max)
                earliest = factory.prior.trie.totals(launch, np.minimum)
            self._launch_below = torch.from_numpy(earliest).to(factory.device)
        _ = histories.user_item  # now, or each thread that builds batches would compute it

    def for_batch(self, batch: Batch, ends: np.ndarray, padded: bool) -> BatchFilter:
        """On the host. With `padded`, it has one of a few shapes, as `batch` then has."""
        histories, span = self._histories, len(self._allowed)
        # Every item of the whole history is barred, also those too old to be pointed at.
        own = history_items(histories, ends, len(histories.log) if self._exclude_seen else 0)
        seen = histories.item[own.row].astype(np.int64)
        allowed_candidates, time = np.zeros(0, dtype=bool), histories.request_time(ends)
        unknown = len(histories.item_index)
        if batch.candidates:
            request, source = batch.candidates.request.numpy(), batch.candidates.source.numpy()
            is_seen = np.isin(request * span + source, own.request * span + seen, kind="sort")
            exists = is_available(self._launch, source, time[request])
            allowed_candidates = self._allowed[source] & ~is_seen & exists
        is_barred = (seen < unknown) & self._allowed[seen]
        request, item = own.request[is_barred], seen[is_barred]
        if padded:
            # Barred items are counted, so none may repeat. The unknown item counts for nothing,
            # as it shares no prefix with the catalogue.
            extra = power_of_two(len(item)) - len(item)
            request = np.append(request, np.arange(extra) % len(ends))
            item = np.append(item, np.full(extra, unknown))
        return BatchFilter(*map(torch.from_numpy, (time, request, item, allowed_candidates)))

    def on_device(self, batch_filter: BatchFilter) -> ItemFilter:
        return ItemFilter(self._allowed_below, self._launch_below, *batch_filter)
