"""The mass that a teacher without a pointer fails to put on a history's own items.

    corrected(item) = (q(item) + odds(item)) / (1 + sum of the history's odds)

The odds are log-linear in the user's dealings with the item, and fitted by maximum likelihood.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.data.ragged import pieces
from klmopd_cli.data.shuffle import random_stream
from klmopd_cli.data.slots import describe_own, own_items
from klmopd_cli.data.statistics import capped
from klmopd_cli.engine import processes
from klmopd_cli.engine.checkpoints import Monitor
from klmopd_cli.engine.loop import adam, optimise
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.training.setting import Setting

HEAD_ROWS = 16_384
HEAD_STEPS = 100
START_LOG_ODDS = -4.0


class Own(NamedTuple):
    request: Tensor  # [own]
    item: Tensor  # [own]
    features: Tensor  # [own, feature]


class Repeats:
    """Every process fits the same heads."""

    def __init__(self, teachers: Sequence[Recommender], setting: Setting) -> None:
        self._setting = setting
        with processes.alone():
            self._heads = [self._fit(teacher, place) for place, teacher in enumerate(teachers)]

    def masses(self, rows: np.ndarray, tokens: Tensor) -> Tensor:
        """`[teacher, request, position, token]`: the odds under each prefix of `tokens`."""
        own, trie = self._own(rows), self._setting.blueprint.catalogue.trie
        spelled = trie.spell(own.item)  # [own, position]
        agrees = (spelled == tokens[own.request]).cumprod(1)
        under = nn.functional.pad(agrees[:, :-1], (1, 0), value=1)
        position = torch.arange(trie.levels, device=tokens.device)
        cell = (own.request[:, None] * trie.levels + position) * trie.vocabulary + spelled
        odds = torch.stack([head(own.features).exp() * under for head in self._heads])
        sums = odds.new_zeros(len(odds), tokens.numel() * trie.vocabulary)
        return sums.index_add(1, cell.flatten(), odds.flatten(1)).view(len(odds), *tokens.shape, -1)

    def _own(self, rows: np.ndarray) -> Own:
        """The newest catalogue items of each row's history."""
        past, ends = self._setting.past, self._setting.past.history_end(rows)
        own = own_items(past, ends, self._setting.blueprint.spec.max_history)
        item = past.item[own.row].astype(np.int64)
        columns = (own.request, item, describe_own(past, ends, own))
        known = item < len(past.vocabulary)
        return Own(*(self._setting.batcher.tensor(column[known]) for column in columns))

    def _fit(self, teacher: Recommender, objective: int) -> nn.Module:
        setting, batcher = self._setting, self._setting.batcher
        rows, weights = setting.rows(middle=True), setting.past.log.weight[:, objective]
        stream = random_stream(setting.seed, "repeats", objective)
        rows = np.sort(stream.permutation(rows[weights[rows] > 0])[:HEAD_ROWS])
        taught, reachable = [], []
        with torch.no_grad():
            for part in pieces(rows, setting.micro_batch):
                batch = batcher.for_targets(part, salt=0)
                assert batch.targets
                taught.append(teacher.target_log_probs(setting.blueprint.catalogue, batch).exp())
                reachable.append(batch.targets.reachable)
        weight = capped(weights[rows])
        share = batcher.tensor((weight / weight.sum()).astype(np.float32)) * torch.cat(reachable)
        own, chance = self._own(rows), torch.cat(taught) + 1e-30
        is_target = own.item == batcher.tensor(setting.past.item[rows])[own.request]
        head = nn.Linear(own.features.shape[1], 1, device=batcher.device)
        nn.init.zeros_(head.weight)
        nn.init.constant_(head.bias, START_LOG_ODDS)

        def loss() -> dict[str, Tensor]:
            odds = head(own.features)[:, 0].exp()
            mass = chance.index_add(0, own.request, odds * is_target)
            total = torch.ones_like(chance).index_add(0, own.request, odds)
            return {"loss": (total.log() - mass.log()) @ share}

        optimise(head, adam(head, 0.15), lambda _: [loss], HEAD_STEPS, Monitor("the repeat head"))
        return head.requires_grad_(False)
