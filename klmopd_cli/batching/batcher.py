"""Turns requests into a `Batch`. A batch depends on the arguments alone, so threads can share one
`Batcher`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor, from_numpy

from klmopd_cli.batching import padding
from klmopd_cli.batching.batch import Batch, PointerCandidates, Targets
from klmopd_cli.batching.packing import Packing, one_per_sequence, packed
from klmopd_cli.data.ragged import rank_in_run, run_heads, stable_order
from klmopd_cli.data.randomness import hash_to_unit
from klmopd_cli.features.candidates import HistoryItems, history_items, with_suggestions
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.features.pointer_features import (
    CANDIDATE_FEATURES,
    REQUEST_FEATURES,
    CandidateView,
    describe,
)

MASKED_SHARE = 0.03  # of known items, so that training meets unknown ones as serving will

RequestRows = tuple[np.ndarray, np.ndarray]  # each target's request, and its row


@dataclass(frozen=True)
class Batcher:
    histories: Histories
    statistics: ItemStatistics
    max_history: int
    causal: bool  # whether one pass of the encoder serves several requests
    counted_only: bool  # whether generating an item needs its count in the request's snapshot
    max_copies: int  # 0 without copying
    suggestions: int
    max_unknown: int  # how many temporary IDs there are
    padded: bool  # to a few shapes

    def __post_init__(self) -> None:
        # Computed on first use. Left to the threads that build batches, each would compute them.
        _ = self.histories.log.user, self.histories.log.history_length
        if self.max_copies:
            _ = self.histories.user_item

    def for_targets(self, rows: np.ndarray, mask_seed: int | None) -> Batch:
        """One query per row. `rows` ascend; `mask_seed` decides which items count as unknown."""
        ends, snapshot = self.histories.history_end(rows), self._snapshot(rows)
        heads = run_heads(ends)
        ends, snapshot, request = ends[heads], snapshot[heads], np.cumsum(heads) - 1
        packing = self._pack(ends, request)
        return self._assemble(packing, ends, snapshot, request, mask_seed, (request, rows))

    def for_rollouts(self, rows: np.ndarray, mask_seed: int | None, rollouts: int = 1) -> Batch:
        """One request for each row's history, repeated rows included, with `rollouts` queries."""
        ends, request = self.histories.history_end(rows), np.arange(len(rows)).repeat(rollouts)
        packing = self._pack(ends, request)
        return self._assemble(packing, ends, self._snapshot(rows), request, mask_seed, None)

    def pad(self, batches: Sequence[Batch]) -> Sequence[Batch]:
        """A step's micro-batches from the two methods above, padded if this batcher pads."""
        return padding.pad_for_training(batches) if self.padded else batches

    def for_search(self, ends: np.ndarray, targets: RequestRows | None = None) -> Batch:
        """Each request reads exactly its last `max_history` rows, and the final snapshot."""
        starts = np.maximum(self.histories.user_start(ends - 1), ends - self.max_history)
        snapshot = np.full(len(ends), len(self.statistics.cuts) - 1)
        positions = int((ends - starts).max())
        if self.padded:
            positions = padding.aligned(min(padding.power_of_two(positions), self.max_history))
        packing = one_per_sequence(starts, ends, positions)
        batch = self._assemble(packing, ends, snapshot, np.arange(len(ends)), None, targets)
        return padding.pad_for_search(batch) if self.padded else batch

    def segment_starts(self, ends: np.ndarray) -> np.ndarray:
        """Long histories start at multiples of half a window, so that requests can share one."""
        starts = self.histories.user_start(ends - 1)
        stride = max(self.max_history // 2, 1) if self.causal else 1
        return starts - np.minimum(self.max_history + starts - ends, 0) // stride * stride

    @cached_property
    def _longest_history(self) -> int:
        return min(int(np.diff(self.histories.log.offsets).max()), self.max_history)

    def _pack(self, ends: np.ndarray, query_request: np.ndarray) -> Packing:
        sizes = (padding.aligned(self._longest_history), padding.GROUP_SIZE) if self.padded else ()
        return packed(self.segment_starts(ends), ends, query_request, self.causal, *sizes)

    def _snapshot(self, rows: np.ndarray) -> np.ndarray:
        return self.statistics.snapshot_for(self.histories, rows)

    def _known(self, rows: np.ndarray, mask_seed: int | None) -> np.ndarray:
        item, size = self.histories.item[rows], len(self.histories.item_index)
        if mask_seed is None:
            return item < size
        pair = self.histories.log.user[rows].astype(np.int64) * size + item
        return (item < size) & (hash_to_unit(pair, mask_seed) >= MASKED_SHARE)

    def _assemble(
        self,
        packing: Packing,
        ends: np.ndarray,
        snapshot: np.ndarray,
        query_request: np.ndarray,
        mask_seed: int | None,
        target_rows: RequestRows | None,
    ) -> Batch:
        histories, rows = self.histories, packing.row
        candidates, request_features = None, None
        if self.max_copies:
            candidates, request_features = self._candidates(ends, snapshot, mask_seed)
        unknown = len(histories.item_index)
        item = np.where(self._known(rows, mask_seed), histories.item[rows], unknown)
        return Batch(
            item=from_numpy(item.astype(np.int64)),
            event=from_numpy(histories.event[rows].astype(np.int64)),
            gap=from_numpy(histories.gap_bucket(rows)),
            weight=from_numpy(np.log1p(histories.relative_weight(rows), dtype=np.float32)),
            segment=from_numpy(packing.segment),
            last=from_numpy(packing.last),
            query_request=from_numpy(query_request),
            snapshot=from_numpy(snapshot[:1] if packing.in_order else snapshot[query_request]),
            group_sequence=from_numpy(packing.group_sequence),
            group_queries=from_numpy(packing.group_queries),
            query_slot=from_numpy(packing.query_slot),
            in_order=packing.in_order,
            candidates=candidates,
            request_features=request_features,
            targets=self._targets(*target_rows, snapshot, candidates) if target_rows else None,
        )

    def _candidates(
        self, ends: np.ndarray, snapshot: np.ndarray, mask_seed: int | None
    ) -> tuple[PointerCandidates, Tensor]:
        """Also the requests' own features."""
        own = history_items(self.histories, ends, self.max_copies)
        known = self._known(own.row, mask_seed)
        unknown = np.flatnonzero(~known)
        temporary = rank_in_run(own.request[unknown])
        if (temporary >= self.max_unknown).any():
            kept = np.delete(np.arange(len(known)), unknown[temporary >= self.max_unknown])
            own, known = HistoryItems(*(column[kept] for column in own)), known[kept]
            unknown, temporary = np.flatnonzero(~known), temporary[temporary < self.max_unknown]
        found = with_suggestions(
            self.histories, self.statistics, snapshot, own, known, self.suggestions
        )
        view = CandidateView(self.histories, ends, found, self.statistics, snapshot)
        features = describe(CANDIDATE_FEATURES, view, len(found.item))
        source = found.item.astype(np.int64)
        item = source.copy()
        item[unknown] = len(self.histories.item_index) + temporary
        seen_penalty = np.zeros(len(item), dtype=np.float32)
        seen_penalty[: len(known)] = self.statistics.seen_penalty[snapshot[own.request]]
        scale = np.ones(len(item), dtype=np.float32)
        scale[found.is_new] = self.statistics.launch_odds(snapshot[found.request[found.is_new]])
        columns = found.request, item, source, features, seen_penalty, scale
        candidates = PointerCandidates._make(map(from_numpy, columns))
        return candidates, from_numpy(describe(REQUEST_FEATURES, view, len(ends)))

    def _targets(
        self,
        request: np.ndarray,
        rows: np.ndarray,
        snapshot: np.ndarray,
        candidates: PointerCandidates | None,
    ) -> Targets:
        source, size = self.histories.item[rows].astype(np.int64), len(self.histories.item_index)
        candidate, item = np.full(len(source), -1), np.minimum(source, size)
        if candidates:
            span = self.histories.item_span
            keys = candidates.request.numpy() * span + candidates.source.numpy()
            wanted, order = request * span + source, stable_order(keys)
            found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
            candidate = np.where(keys[found] == wanted, found, -1)
            item = np.where(candidate >= 0, candidates.item.numpy()[found], item)
        known = source < size
        # As in scoring, where an item with no count or content is not in the catalogue.
        if self.counted_only:
            cells = snapshot[request], np.minimum(source, size - 1)
            known &= self.statistics.counted(*cells) | self.statistics.is_launching(*cells)
        reachable = known | (candidate >= 0)
        return Targets(*map(from_numpy, (request, item, source, candidate, reachable)))
