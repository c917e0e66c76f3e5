"""Pads batches to a few shapes, so that a GPU can replay one graph for each.

Padding repeats real entries in turn. So every index is valid, no row of attention is empty, and no
index occurs very often, which would slow the GPU's deterministic sums.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch, PointerCandidates, Targets

GROUP_SIZE = 8  # slots in a query group


def power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def aligned(positions: int) -> int:
    """A multiple of 8. A GPU's attention would otherwise pad its bias in every call."""
    return positions + -positions % 8


def bucket(size: int) -> int:
    """`size`, rounded up to a power of the square root of two."""
    return math.ceil(2 ** (math.ceil(2 * math.log2(max(size, 1))) / 2))


def repeat_to(tensor: Tensor, size: int) -> Tensor:
    """`tensor`, then its entries again from the first, until there are `size`."""
    copies, rest = divmod(size, len(tensor))
    return torch.cat([*[tensor] * copies, tensor[:rest]])


def zeros_to(tensor: Tensor, size: int) -> Tensor:
    return torch.cat([tensor, tensor.new_zeros(size - len(tensor), *tensor.shape[1:])])


def pad_for_training(batches: Sequence[Batch]) -> list[Batch]:
    """The micro-batches of a step, all with as many sequences and candidates."""
    sequences = bucket(max(len(batch.item) for batch in batches))
    candidates = power_of_two(_most_candidates(batches))  # coarser, as a candidate costs far less
    return [_pad_sequences(_pad_candidates(batch, candidates), sequences) for batch in batches]


def pad_for_search(batch: Batch) -> Batch:
    """Results past the real targets mean nothing."""
    batch = _pad_candidates(batch, bucket(_most_candidates([batch])))
    if batch.targets is None:
        return batch
    size = power_of_two(len(batch.targets.item))
    return batch._replace(targets=Targets(*(repeat_to(column, size) for column in batch.targets)))


def _most_candidates(batches: Sequence[Batch]) -> int:
    counts = [len(batch.candidates.item) for batch in batches if batch.candidates]
    return max(counts, default=0)


def _pad_candidates(batch: Batch, size: int) -> Batch:
    if batch.candidates is None:
        return batch
    *repeated, seen_penalty, odds_scale = batch.candidates
    columns = [repeat_to(column, size) for column in repeated]
    columns += [zeros_to(seen_penalty, size), zeros_to(odds_scale, size)]
    return batch._replace(candidates=PointerCandidates(*columns))


def _pad_sequences(batch: Batch, sequences: int) -> Batch:
    queries = len(batch.query_request)
    # Only a sequence's last group has empty slots, so there are never more groups than this.
    groups = min(sequences + queries // GROUP_SIZE, queries)
    sizes = dict.fromkeys(("item", "event", "gap", "weight", "segment"), sequences)
    sizes |= {"group_sequence": groups, "group_queries": groups}
    sizes |= {"last": queries, "request_features": queries}  # a request has at least one query
    fields = batch._asdict()
    for name, size in sizes.items():
        if fields[name] is not None:
            fields[name] = repeat_to(fields[name], size)
    return Batch(**fields)
