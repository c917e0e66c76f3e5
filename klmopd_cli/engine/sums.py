"""Long sums over batches, one for each model, shared between processes and safe to interrupt."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.engine import distributed
from klmopd_cli.engine.checkpoints import Checkpointer

Term = tuple[np.ndarray | slice, Tensor]  # where in each sum to add, and `[model, ...]` what


def distributed_sum(
    zero: Tensor,
    terms_of: Callable[[Sequence[int]], Iterator[Term]],
    batches: int,
    checkpointers: Sequence[Checkpointer],
) -> Tensor:
    """`[model, *zero.shape]` on the CPU. Processes take whole batches in turn."""
    rank, world_size = distributed.rank(), distributed.world_size()
    sums, resumed_at = zero.repeat(len(checkpointers), *[1] * zero.ndim), []
    for own, checkpointer in zip(sums, checkpointers, strict=True):
        saved = checkpointer.load()
        resumed_at.append(saved[1]["jobs"] if saved else 0)
        if saved and rank == 0:
            own += saved[0]["sums"]

    terms = terms_of(range(min(resumed_at) + rank, batches, world_size))
    for start in range(min(resumed_at), batches, world_size):
        if start + rank < batches:
            where, amounts = next(terms)
            for own, amount, first in zip(sums, amounts.cpu(), resumed_at, strict=True):
                if start + rank >= first:
                    own[where] += amount
        done = min(start + world_size, batches)
        checkpointers[0].show(done, batches)
        if distributed.broadcast_flag(checkpointers[0].is_due()):
            distributed.all_reduce(sums)
            for own, checkpointer, first in zip(sums, checkpointers, resumed_at, strict=True):
                checkpointer.save({"sums": own}, {"jobs": max(done, first)})
            if rank > 0:  # the first process now holds what the others had added
                sums = torch.zeros_like(sums)
    return distributed.all_reduce(sums)
