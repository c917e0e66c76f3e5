"""The mass that a teacher without a pointer fails to put on a history's own items.

    corrected(item) = (q(item) + odds(item)) / (1 + sum of the history's odds)

The odds are log-linear in the user-item features, and fitted by maximum likelihood.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.batching.padding import power_of_two, zeros_to
from klmopd_cli.data.ragged import pieces
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.engine import distributed
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Gradient, Learner, adam, differentiate
from klmopd_cli.engine.loop import optimise
from klmopd_cli.engine.transfer import to_device
from klmopd_cli.features.candidates import history_items
from klmopd_cli.features.item_statistics import capped
from klmopd_cli.features.pointer_features import HISTORY_FEATURES, HistoryView, describe
from klmopd_cli.models.given_ids import ItemsUnderPrefixes
from klmopd_cli.models.recommender import FLOOR, Recommender
from klmopd_cli.training.context import TrainContext

HEAD_ROWS = 16_384
HEAD_STEPS = 100
HEAD_LEARNING_RATE = 0.15  # the fit is convex, and every step sees all rows
START_LOG_ODDS = -4.0


class RepeatCandidates(NamedTuple):
    request: Tensor  # [item]
    item: Tensor  # [item]
    features: Tensor  # [item, feature]
    valid: Tensor  # [item] False for padding


class Repeats:
    """Every process fits the same heads."""

    def __init__(self, teachers: Sequence[Recommender], context: TrainContext) -> None:
        self._context = context
        with distributed.alone():
            self._heads = [self._fit(teacher, index) for index, teacher in enumerate(teachers)]

    def candidates(self, rows: np.ndarray) -> RepeatCandidates:
        """The newest catalogue items of each row's history, on the host."""
        past, ends = self._context.past, self._context.past.history_end(rows)
        own = history_items(past, ends, self._context.factory.spec.max_history)
        item = past.item[own.row].astype(np.int64)
        known = item < len(past.item_index)
        features = describe(HISTORY_FEATURES, HistoryView(past, ends, own), len(item))
        columns = (own.request, item, features, known)
        size = int(known.sum())
        if self._context.batcher.padded:
            size = power_of_two(size)
        return RepeatCandidates(
            *(zeros_to(torch.from_numpy(each[known]), size) for each in columns)
        )

    def masses(self, items: RepeatCandidates, tokens: Tensor) -> Tensor:
        """`[teacher, request, level, token]`: the odds under each prefix of `tokens`."""
        under = ItemsUnderPrefixes(self._context.factory.prior.trie, tokens, *items[:2])
        return torch.stack([under.sum(_odds(head, items)) for head in self._heads])

    def _fit(self, teacher: Recommender, objective: int) -> nn.Module:
        context, device = self._context, self._context.device
        rows, weights = context.rows(Role.FINE_TUNING), context.past.log.weight[:, objective]
        stream = random_stream(context.seed, "repeats", objective)
        rows = np.sort(stream.permutation(rows[weights[rows] > 0])[:HEAD_ROWS])
        batcher, taught, reachable = replace(context.batcher, padded=False), [], []
        with torch.no_grad():
            for part in pieces(rows, context.max_queries):
                batch = to_device(batcher.for_targets(part, mask_seed=0), device)
                taught.append(teacher.target_log_probs(context.factory.prior, batch).exp())
                reachable.append(batch.reachable)
        weight = capped(weights[rows])
        share = torch.from_numpy(weight / weight.sum()).float().to(device) * torch.cat(reachable)
        items = to_device(self.candidates(rows), device)
        chance = torch.cat(taught) + FLOOR[torch.float32]
        target = torch.from_numpy(context.past.item[rows]).to(device)
        is_target = items.item == target[items.request]
        head = nn.Linear(items.features.shape[1], 1, device=device)
        nn.init.zeros_(head.weight)
        nn.init.constant_(head.bias, START_LOG_ODDS)

        def gradients_of(_: None) -> tuple[Gradient]:
            odds = _odds(head, items)
            mass = chance.index_add(0, items.request, odds * is_target)
            total = torch.ones_like(chance).index_add(0, items.request, odds)
            return (differentiate(head, (total.log() - mass.log()) @ share),)

        checkpointer = Checkpointer("the head for repeats")
        learner = Learner(head, adam(head, HEAD_LEARNING_RATE), HEAD_STEPS, checkpointer)
        optimise([learner], lambda _: None, gradients_of, capture=False)
        return head.requires_grad_(False)


def _odds(head: nn.Module, items: RepeatCandidates) -> Tensor:
    return head(items.features)[:, 0].exp() * items.valid
