"""Several models' lists for the scored requests. They share each batch and its features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from klmopd_cli.engine import prefetch
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.sums import Term, distributed_sum
from klmopd_cli.evaluation.eval_set import EvalSet, like_lengths
from klmopd_cli.evaluation.lists import SearchBatch, Searcher, TopKOptions
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.models.recommender import Recommender


class ModelLists(NamedTuple):
    lists: np.ndarray  # [request, rank] as a `Ranker` gives them
    survived: np.ndarray  # [target, level] is the target's prefix still in the beam


def lists_of_models(
    eval_set: EvalSet,
    models: Sequence[Recommender],
    factory: ModelFactory,
    options: TopKOptions,
    batch_size: int,
    checkpointers: Sequence[Checkpointer],
) -> list[ModelLists]:
    searcher = Searcher(factory, eval_set.histories, options)
    batches = like_lengths(eval_set.histories, eval_set.ends, batch_size)
    # Both results lie in one flat sum, which processes share and checkpoints keep.
    requests, levels = len(eval_set.ends), factory.dims.levels
    cells = np.arange(requests * options.count + len(eval_set.rows) * levels)
    list_cells = cells[: requests * options.count].reshape(requests, options.count)
    survival_cells = cells[list_cells.size :].reshape(-1, levels)

    def batch_of(index: int) -> SearchBatch:
        request, targets = eval_set.targets_of(batches[index])
        return searcher.batch_of(eval_set.ends[batches[index]], (request, eval_set.rows[targets]))

    def search_all(inputs: SearchBatch) -> tuple[Tensor, Tensor]:
        found = [searcher.search(model, inputs) for model in models]
        items = torch.stack([each.items[:, : options.count] for each in found])
        items = functional.pad(items, (0, options.count - items.shape[2]), value=-1)
        return items.int(), torch.stack([each.survived for each in found]).int()

    def terms_of(indices: Sequence[int]) -> Iterator[Term]:
        results = prefetch.in_any_order(search_all, batch_of, indices, factory.device)
        for index, (items, survived) in zip(indices, results, strict=True):
            targets = eval_set.targets_of(batches[index])[1]
            where = np.append(list_cells[batches[index]], survival_cells[targets])
            yield where, torch.cat([items.flatten(1), survived[:, : len(targets)].flatten(1)], 1)

    zero = torch.zeros(len(cells), dtype=torch.int32)
    sums = distributed_sum(zero, terms_of, len(batches), checkpointers).numpy()
    # A barred target's prefix can stay in the beam, for the sake of other items under it.
    is_allowed = eval_set.is_new[:, None] if options.exclude_seen else True
    return [ModelLists(own[list_cells], (own[survival_cells] > 0) & is_allowed) for own in sums]
