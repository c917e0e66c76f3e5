"""Item embeddings from a two-tower model with an in-batch softmax (Yi et al. 2019)."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.nn import functional

from klmopd_cli.data.ragged import rank_in_run, spread
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Gradient, Learner, differentiate
from klmopd_cli.engine.loop import optimise
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.sparse_products import times
from klmopd_cli.features.vectors import leading_directions
from klmopd_cli.spec.training import Budget

DIMENSION = 32
TEMPERATURE = 0.2
SPECTRAL_ROWS = 5_000_000  # past this, a sample of the users gives the start
SPECTRAL_ROUNDS = 24
MIN_ROWS = 3  # of an item, to place it by
CONTEXT = 8  # rows that the history tower reads


class TwoTower(nn.Module):
    """The history tower is a recency-weighted sum. One shared table suits sparse logs."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.table = nn.Parameter(start)  # [item + 1, DIMENSION] the last row is for rare items

    def loss(self, items: Tensor, owner: Tensor, recency: Tensor, log_frequency: Tensor) -> Tensor:
        """`items` holds the positives, then the rows that `owner` and `recency` describe."""
        size = len(log_frequency)
        vectors = functional.embedding(items, self.table, sparse=True)
        history = vectors.new_zeros(size, DIMENSION).index_add(0, owner, vectors[size:] * recency)
        queries = functional.normalize(history) / TEMPERATURE
        duplicate = (items[:size] == items[:size, None]).fill_diagonal_(False)
        bias = torch.where(duplicate, -torch.inf, -log_frequency)
        logits = torch.addmm(bias, queries, functional.normalize(vectors[:size]).T)
        return functional.cross_entropy(logits, torch.arange(size))


def rows_to_embed(past: Histories, role: np.ndarray) -> Histories:
    """The pretraining window, and the earlier half of the rows of items that it hardly knows.

    An ID that was fitted on a row gives that row's item away. Fine-tuning on such rows would
    teach the model to trust its generator far more than later requests bear out.
    """
    is_kept = role == Role.PRETRAINING
    counts = np.bincount(past.item[is_kept], minlength=past.item_span)
    rows = np.flatnonzero(~is_kept & (counts < MIN_ROWS)[past.item])
    rows = rows[np.lexsort([past.log.time[rows], past.item[rows]])]
    item = past.item[rows]
    wanted = np.maximum(MIN_ROWS - counts, np.bincount(item, minlength=len(counts)) // 2)
    is_kept[rows[rank_in_run(item) < wanted[item]]] = True
    return Histories(past.log.select(is_kept), past.item_index)


def embed_items(
    past: Histories, budget: Budget, seed: int, checkpointer: Checkpointer
) -> np.ndarray:
    """`[item, DIMENSION]`. It runs on the CPU, where sparse updates make any catalogue cheap."""
    size, count = len(past.item_index), budget.batch_size
    model = TwoTower(_spectral_start(past, seed))
    targets = np.flatnonzero(past.log.history_length > 0)
    item = np.minimum(past.item, size)
    log_frequency = np.log1p(np.bincount(item[targets], minlength=size + 1), dtype=np.float32)

    def batch_of(step: int) -> tuple[Tensor, ...]:
        rows = targets[random_stream(seed, "two-tower", step).integers(len(targets), size=count)]
        # Unlike a request, this also reads the row's own basket: those are its closest kin.
        owner, context = spread(1 - rows, np.minimum(rows - past.user_start(rows), CONTEXT))
        context = -context
        other = item[context] != item[rows[owner]]  # a repeat teaches nothing about likeness
        recency = (other / (rows[owner] - context))[:, None].astype(np.float32)
        arrays = (item[np.concatenate([rows, context])], owner, recency, log_frequency[item[rows]])
        return tuple(map(torch.from_numpy, arrays))

    def gradients_of(batch: tuple[Tensor, ...]) -> tuple[Gradient]:
        return (differentiate(model, model.loss(*batch)),)

    optimiser = torch.optim.SparseAdam(model.parameters(), budget.learning_rate)
    optimise([Learner(model, optimiser, budget.steps, checkpointer)], batch_of, gradients_of)
    return model.table.detach().numpy()[:size]


def _spectral_start(past: Histories, seed: int) -> Tensor:
    """The leading directions of who had what, by subspace iteration.

    From a random start, the towers need many passes to find a sparse log's broad structure.
    """
    size, user = len(past.item_index), past.log.user
    rows = np.flatnonzero(user % (1 + len(user) // SPECTRAL_ROWS) == 0)
    entries = (np.ones(len(rows), dtype=bool), (user[rows], np.minimum(past.item[rows], size)))
    had = sparse.csr_array(entries, shape=(len(past.log.user_ids), size + 1)).astype(np.float32)
    # Damping by degree keeps heavy users and best-sellers from taking every direction.
    had = (had * (had.sum(axis=1)[:, None] + 3) ** -0.5 * (had.sum(axis=0) + 5) ** -0.5).tocsr()
    stream = random_stream(seed, "two-tower/start", 0)
    noise = stream.standard_normal((size + 1, DIMENSION), dtype=np.float32)
    by_item = had.T.tocsr()
    table = leading_directions(
        lambda rows: times(by_item, times(had, rows)), noise, SPECTRAL_ROUNDS
    )
    return functional.normalize(torch.from_numpy(table + 1e-6 * noise))
