"""Turns requests into the tensors that a model reads.

All that has a ragged shape is settled here, on the host, so a step never asks the device for
a size. A *query* is one ID being spelled for a request: a target row, a rollout or a search.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.data.histories import Histories
from klmopd_cli.data.lanes import Lanes, one_per_lane, packed
from klmopd_cli.data.ragged import rank_in_run, run_heads, scramble, stable_order
from klmopd_cli.data.slots import OwnItems, fill_slots, own_items
from klmopd_cli.data.statistics import ItemStatistics

HIDDEN_SHARE = 0.03  # of known items, so that training meets unknown ones as serving will

RequestRows = tuple[np.ndarray, np.ndarray]  # each target's request, and its row


class Copies(NamedTuple):
    request: Tensor  # [slot]
    item: Tensor  # [slot] a request's unknown items are numbered on from the catalogue
    source: Tensor  # [slot] the item as `Histories.item` numbers it
    features: Tensor  # [slot, feature]
    context: Tensor  # [request, feature]
    avoided: Tensor  # [slot] the share of its item's generated probability that is dropped


class Targets(NamedTuple):
    request: Tensor  # [target]
    item: Tensor  # [target] numbered as in `Copies.item`
    slot: Tensor  # [target] -1 if no slot holds the item
    reachable: Tensor  # [target] whether it is a candidate at all


@dataclass(frozen=True)
class Batch:
    item: Tensor  # [lane, place] every unknown item has the number after the catalogue
    event: Tensor  # [lane, place]
    gap: Tensor  # [lane, place]
    weight: Tensor  # [lane, place, objective] log1p of the row's relative weights
    segment: Tensor  # [lane, place] -1 for padding
    last: Tensor  # [request] the flat place of the history's last row
    query_request: Tensor  # [query]
    snapshot: Tensor  # [query], or [1] in search, where all share the final one
    bench_lane: Tensor  # [bench]
    seated: Tensor  # [bench, seat]
    seat: Tensor  # [query]
    in_order: bool  # query, request, lane and bench are all numbered alike
    copies: Copies | None
    targets: Targets | None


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
    device: torch.device

    def for_targets(self, rows: np.ndarray, salt: int) -> Batch:
        """One query per row. `rows` ascend; `salt` decides which items are hidden."""
        ends, snapshot = self.histories.history_end(rows), self._snapshot(rows)
        heads = run_heads(ends)
        ends, snapshot, request = ends[heads], snapshot[heads], np.cumsum(heads) - 1
        lanes = packed(self.segment_starts(ends), ends, request, self.causal)
        return self._assemble(lanes, ends, snapshot, request, salt, (request, rows))

    def for_rollouts(self, rows: np.ndarray, salt: int) -> Batch:
        """One request and one query for each row's history, repeated rows included."""
        ends, request = self.histories.history_end(rows), np.arange(len(rows))
        lanes = packed(self.segment_starts(ends), ends, request, self.causal)
        return self._assemble(lanes, ends, self._snapshot(rows), request, salt, None)

    def for_search(self, ends: np.ndarray, targets: RequestRows | None = None) -> Batch:
        """Each request reads exactly its last `max_history` rows, and the final snapshot."""
        starts = np.maximum(self.histories.user_start(ends - 1), ends - self.max_history)
        snapshot = np.full(len(ends), len(self.statistics.cuts) - 1)
        lanes = one_per_lane(starts, ends)
        return self._assemble(lanes, ends, snapshot, np.arange(len(ends)), None, targets)

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def segment_starts(self, ends: np.ndarray) -> np.ndarray:
        """Long histories start at multiples of half a window, so that requests can share one."""
        starts = self.histories.user_start(ends - 1)
        stride = max(self.max_history // 2, 1) if self.causal else 1
        return starts - np.minimum(self.max_history + starts - ends, 0) // stride * stride

    def _snapshot(self, rows: np.ndarray) -> np.ndarray:
        return self.statistics.snapshot_before(self.histories.log.time[rows])

    def _known(self, rows: np.ndarray, salt: int | None) -> np.ndarray:
        item, size = self.histories.item[rows], len(self.histories.vocabulary)
        if salt is None:
            return item < size
        pair = self.histories.log.user[rows].astype(np.int64) * size + item
        return (item < size) & (scramble(pair, salt) >= HIDDEN_SHARE)

    def _assemble(
        self,
        lanes: Lanes,
        ends: np.ndarray,
        snapshot: np.ndarray,
        query_request: np.ndarray,
        salt: int | None,
        target_rows: RequestRows | None,
    ) -> Batch:
        histories, size, tensor = self.histories, len(self.histories.vocabulary), self.tensor
        slots = self._slots(ends, snapshot, salt) if self.max_copies else None
        item = np.where(self._known(lanes.row, salt), histories.item[lanes.row], size)
        return Batch(
            item=tensor(item.astype(np.int64)),
            event=tensor(histories.event[lanes.row].astype(np.int64)),
            gap=tensor(histories.gap_bucket(lanes.row)),
            weight=tensor(np.log1p(histories.relative_weight(lanes.row), dtype=np.float32)),
            segment=tensor(lanes.segment),
            last=tensor(lanes.last),
            query_request=tensor(query_request),
            snapshot=tensor(snapshot[:1] if lanes.in_order else snapshot[query_request]),
            bench_lane=tensor(lanes.bench_lane),
            seated=tensor(lanes.seated),
            seat=tensor(lanes.seat),
            in_order=lanes.in_order,
            copies=Copies(*map(tensor, slots)) if slots else None,
            targets=self._targets(*target_rows, snapshot, slots) if target_rows else None,
        )

    def _slots(self, ends: np.ndarray, snapshot: np.ndarray, salt: int | None) -> list[np.ndarray]:
        """The fields of `Copies`, still on the host."""
        own = own_items(self.histories, ends, self.max_copies)
        known = self._known(own.row, salt)
        unknown = np.flatnonzero(~known)
        temporary = rank_in_run(own.request[unknown])
        if (temporary >= self.max_unknown).any():
            kept = np.delete(np.arange(len(known)), unknown[temporary >= self.max_unknown])
            own, known = OwnItems(*(column[kept] for column in own)), known[kept]
            unknown, temporary = np.flatnonzero(~known), temporary[temporary < self.max_unknown]
        slots = fill_slots(
            self.histories, self.statistics, ends, snapshot, own, known, self.suggestions
        )
        source = slots.item.astype(np.int64)
        item = source.copy()
        item[unknown] = len(self.histories.vocabulary) + temporary
        avoided = np.zeros(len(item), dtype=np.float32)
        avoided[: len(known)] = self.statistics.avoidance[snapshot[own.request]]
        return [slots.request, item, source, slots.features, slots.context, avoided]

    def _targets(
        self,
        request: np.ndarray,
        rows: np.ndarray,
        snapshot: np.ndarray,
        slots: list[np.ndarray] | None,
    ) -> Targets:
        item, size = self.histories.item[rows], len(self.histories.vocabulary)
        slot, numbered = np.full(len(item), -1), np.minimum(item, size).astype(np.int64)
        if slots:
            slot_request, slot_item, source = slots[:3]
            span = size + len(self.histories.log.item_ids)
            keys, wanted = slot_request * span + source, request * span + item
            order = stable_order(keys)
            found = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
            slot = np.where(keys[found] == wanted, found, -1)
            numbered = np.where(slot >= 0, slot_item[found], numbered)
        known = item < size
        if self.counted_only:  # as in scoring, where an item with no count is not in the catalogue
            known &= self.statistics.counted(snapshot[request], np.minimum(item, size - 1))
        return Targets(*map(self.tensor, (request, numbered, slot, known | (slot >= 0))))
