"""SASRec (Kang and McAuley, 2018): causal self-attention over item IDs, with a softmax loss."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.requests import joint_weight, of_some_users
from klmopd_cli.baselines.vectors import ByDotProduct, Vocabulary, held_out
from klmopd_cli.data.ragged import pieces, run_heads, spread
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.engine.threads import one_core_per_task
from klmopd_cli.features.histories import Histories

WIDTH, LAYERS, HEADS, LENGTH = 64, 2, 2, 50  # the sizes usual in the literature
DROPOUT, WEIGHT_DECAY = 0.2, 0.4  # on held-out rows, this did better than more dropout alone
LEARNING_RATE, FINE_TUNING_RATE = 6e-3, 1e-3  # high, so that few epochs are needed
BATCH_ROWS = 1_024  # targets in one step
NEGATIVES = 1_024  # drawn for each batch; a catalogue no larger gets the full softmax
MAX_ROWS = 1_000_000  # in one epoch; past this, a sample of their users
MAX_EPOCHS, PATIENCE = 40, 4  # it stops after so many epochs without a better held-out score


class SasRec(nn.Module):
    def __init__(self, items: int) -> None:
        super().__init__()
        self.items = nn.Embedding(items + 1, WIDTH)  # the last stands for all without a vector
        self.positions = nn.Embedding(LENGTH, WIDTH)
        for table in (self.items, self.positions):
            nn.init.normal_(table.weight, std=0.02)
        self.dropout, self.norm = nn.Dropout(DROPOUT), nn.LayerNorm(WIDTH)
        # Dropout within the layers would double the cost of a step on a CPU.
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, HEADS, WIDTH, 0.0, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """`[sequence, position]` to `[sequence, position, width]`. Padding comes last."""
        length = tokens.shape[1]
        states = self.dropout(self.items(tokens) * WIDTH**0.5 + self.positions.weight[:length])
        mask = nn.Transformer.generate_square_subsequent_mask(length)
        for layer in self.layers:
            states = layer(states, mask, is_causal=True)
        return self.norm(states)


@dataclass(frozen=True)
class Trainer:
    rows: TrainingRows
    vocabulary: Vocabulary
    model: SasRec
    optimiser: torch.optim.Optimizer
    random: np.random.Generator

    def epoch(self, is_usable: np.ndarray) -> None:
        past, size = self.rows.past, len(self.vocabulary)
        is_target = is_usable & (past.log.history_length > 0)
        lot = int(self.random.integers(2**32))
        targets = of_some_users(past.log, is_target, MAX_ROWS, lot)
        targets = targets[self.vocabulary.find(past.item[targets]) >= 0]
        if not len(targets):
            return
        answer = self.vocabulary.find(past.item[targets])
        # Half of the loss is for any next row, and half for the joint score.
        weight = (1 + joint_weight(past.log.weight[targets], self.rows.importance)) / 2
        # The chance that an item is in a batch's softmax, as a target or as a negative.
        share = np.bincount(answer, minlength=size) / len(answer)
        absent = (1 - share) ** BATCH_ROWS * max(1 - NEGATIVES / size, 0)
        log_chance = torch.tensor(np.log1p(-absent), dtype=torch.float32)

        self.model.train()
        for batch, sequence, position, starts, ends in self._batches(targets):
            negatives = self.random.choice(size, min(NEGATIVES, size), replace=False)
            classes = np.union1d(answer[batch], negatives)
            states = self.model(self._tokens(past, starts, ends))[sequence, position]
            vectors = self.model.items(torch.from_numpy(classes))
            logits = functional.linear(states, vectors, -log_chance[classes])
            wanted = torch.from_numpy(np.searchsorted(classes, answer[batch]))
            losses = functional.cross_entropy(logits, wanted, reduction="none")
            self.optimiser.zero_grad()
            (losses @ torch.from_numpy(weight[batch]).float() / BATCH_ROWS).backward()
            self.optimiser.step()

    def ranker(self, trained: nn.Module) -> ByDotProduct:
        model = cast(SasRec, deepcopy(trained)).eval().requires_grad_(False)

        def encode(histories: Histories, ends: np.ndarray) -> np.ndarray:
            vectors = []
            with one_core_per_task(1):
                for piece in pieces(ends, BATCH_ROWS):
                    starts = np.maximum(histories.user_start(piece - 1), piece - LENGTH)
                    states = model(self._tokens(histories, starts, piece)).numpy()
                    vectors.append(states[np.arange(len(piece)), piece - starts - 1])
            return np.concatenate(vectors)

        return ByDotProduct(self.vocabulary, model.items.weight[:-1].numpy(), encode)

    def _batches(self, targets: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Places among `targets`, each one's sequence and position, and the sequences' bounds.

        A target is predicted from the last row of its history, so never from its own basket.
        """
        past = self.rows.past
        last, first = past.history_end(targets) - 1, past.user_start(targets)
        # Long histories are cut at other places in each epoch.
        is_long = np.diff(past.log.offsets)[past.log.user[targets]] > LENGTH
        shift = np.where(is_long, self.random.integers(LENGTH), 0)
        start = np.maximum(last - (last - first + shift) % LENGTH, first)
        heads = np.flatnonzero(run_heads(start))  # [sequence] its first target
        counts = np.diff(heads, append=len(targets))
        starts, ends = start[heads], last[heads + counts - 1] + 1
        order = np.lexsort([self.random.random(len(heads)), ends - starts])  # so little is padded
        breaks = np.flatnonzero(run_heads(np.cumsum(counts[order]) // BATCH_ROWS))[1:]
        batches = np.split(order, breaks)
        for number in self.random.permutation(len(batches)):
            chosen = batches[number]
            sequence, batch = spread(heads[chosen], counts[chosen])
            yield batch, sequence, last[batch] - start[batch], starts[chosen], ends[chosen]

    def _tokens(self, histories: Histories, starts: np.ndarray, ends: np.ndarray) -> Tensor:
        """`[sequence, position]`, padded with each sequence's last item."""
        row = np.minimum(starts[:, None] + np.arange((ends - starts).max()), ends[:, None] - 1)
        place = self.vocabulary.find(histories.item[row])
        return torch.from_numpy(np.where(place >= 0, place, len(self.vocabulary)))


def fit(rows: TrainingRows) -> ByDotProduct:
    vocabulary, (is_earlier, sample) = Vocabulary(rows), held_out(rows)
    with one_core_per_task(1), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(rows.seed)
        model = SasRec(len(vocabulary))
        optimiser = torch.optim.AdamW(
            model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
        )
        trainer = Trainer(rows, vocabulary, model, optimiser, random_stream(rows.seed, "sasrec", 0))
        # A moving average over about one epoch takes out the noise of the high learning rate.
        steps = max(min(len(is_earlier), MAX_ROWS) / BATCH_ROWS, 1)
        average = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(1 - 1 / steps))
        optimiser.register_step_post_hook(lambda *_: average.update_parameters(model))
        qualities, best = [], model.state_dict()
        for epoch in range(MAX_EPOCHS):
            trainer.epoch(is_earlier)
            qualities.append(sample.quality(trainer.ranker(average.module), rows))
            if np.argmax(qualities) == epoch:
                best = deepcopy(average.module.state_dict())
            elif epoch - np.argmax(qualities) >= PATIENCE:
                break
        model.load_state_dict(best)
        average.module.load_state_dict(best)
        # The held-out rows are the newest, so it must see them too. It ends where the arms do.
        trainer.epoch(np.ones_like(is_earlier))
        model.load_state_dict(average.module.state_dict())
        optimiser.param_groups[0]["lr"] = FINE_TUNING_RATE
        trainer.epoch(rows.role == Role.FINE_TUNING)
        return trainer.ranker(model)
