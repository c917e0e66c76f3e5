"""The tensors that a model reads.

A *request* is one history. A *query* is one ID being decoded for a request: a target row, a
rollout or a search. All that has a ragged shape is settled on the host, so a step never asks the
device for a size.
"""

from typing import NamedTuple

from torch import Tensor


class PointerCandidates(NamedTuple):
    """The items that each request can point at."""

    request: Tensor  # [candidate]
    item: Tensor  # [candidate] a request's unknown items are numbered on from the catalogue
    source: Tensor  # [candidate] the item as `Histories.item` numbers it
    features: Tensor  # [candidate, feature]
    seen_penalty: Tensor  # [candidate] the share of its generated probability that is dropped
    odds_scale: Tensor  # [candidate] 0 for padding, and else 1, or `launch_odds` for a new item


class Targets(NamedTuple):
    request: Tensor  # [target]
    item: Tensor  # [target] numbered as in `PointerCandidates.item`
    source: Tensor  # [target] numbered as in `Histories.item`
    candidate: Tensor  # [target] the pointer candidate that holds the item, or -1
    reachable: Tensor  # [target] whether the model can list the item at all


class Batch(NamedTuple):
    """See `packing.py` for sequences, segments and query groups."""

    item: Tensor  # [sequence, position] every unknown item has the number after the catalogue
    event: Tensor  # [sequence, position]
    gap: Tensor  # [sequence, position]
    weight: Tensor  # [sequence, position, objective] log1p of the row's relative weights
    segment: Tensor  # [sequence, position] -1 for padding
    last: Tensor  # [request] the flat position of the history's last row
    query_request: Tensor  # [query]
    snapshot: Tensor  # [query], or [1] in search, where all share the final one
    group_sequence: Tensor  # [group]
    group_queries: Tensor  # [group, slot]
    query_slot: Tensor  # [query] its flat slot
    in_order: bool  # query, request, sequence and group are all numbered alike
    candidates: PointerCandidates | None  # None without copying
    request_features: Tensor | None  # [request, feature] for the pointer
    targets: Targets | None

    @property
    def reachable(self) -> Tensor:
        """`[target]`, of a batch that has targets."""
        if self.targets is None:
            raise ValueError("the batch has no targets")
        return self.targets.reachable
