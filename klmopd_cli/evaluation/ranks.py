"""Where models rank the test window's targets. They share each batch and its features."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.engine import prefetch
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.sums import Term, distributed_sum
from klmopd_cli.evaluation.eval_set import EvalSet, like_lengths
from klmopd_cli.evaluation.search import beam_search
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.models.recommender import Recommender


def rank_by_models(
    eval_set: EvalSet,
    models: Sequence[Recommender],
    factory: ModelFactory,
    beam: int,
    batch_size: int,
    checkpointers: Sequence[Checkpointer],
) -> np.ndarray:
    """`[model, target, 1 + level]`: the rank (0 for a miss), then each prefix's survival."""
    batcher, prior = factory.batcher(eval_set.histories), factory.prior
    batches = like_lengths(eval_set.histories, eval_set.ends, batch_size)

    def batch_of(index: int) -> Batch:
        request, targets = eval_set.targets_of(batches[index])
        return batcher.for_search(eval_set.ends[batches[index]], (request, eval_set.rows[targets]))

    def table_of(model: Recommender, batch: Batch) -> Tensor:
        if batch.targets is None:
            raise ValueError("the batch has no targets")
        found = beam_search(model, prior, batch, beam)
        is_hit = found.items[batch.targets.request] == batch.targets.source[:, None]
        rank = (is_hit * torch.arange(1, is_hit.shape[1] + 1, device=is_hit.device)).sum(1)
        return torch.column_stack([rank, found.survived]).int()

    def tables_of(batch: Batch) -> Tensor:
        return torch.stack([table_of(model, batch) for model in models])

    def terms_of(indices: Sequence[int]) -> Iterator[Term]:
        results = prefetch.in_any_order(tables_of, batch_of, indices, factory.device)
        for index, tables in zip(indices, results, strict=True):
            targets = eval_set.targets_of(batches[index])[1]
            yield targets, tables[:, : len(targets)]

    zero = torch.zeros(len(eval_set.rows), 1 + factory.dims.levels, dtype=torch.int32)
    return distributed_sum(zero, terms_of, len(batches), checkpointers).numpy()
