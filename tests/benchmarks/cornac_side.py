"""Cornac's TIGER on our histories and IDs.

Its `fit` makes IDs of its own and has no time limit, so its network is driven directly, with the
optimiser, batch size and padding that `fit` and `score` use.
"""

import copy
from collections import defaultdict
from time import perf_counter

import numpy as np
import torch
from cornac.models import TIGER
from cornac.models.tiger.tiger import TIGERSeq2Seq

from klmopd_cli.data.split import Role
from klmopd_cli.evaluation.metrics import metric_rows
from klmopd_cli.semantic_ids.trie import ROOT

DEFAULTS = TIGER()
QUANTILES = 5  # at least


class Cornac:
    def __init__(self, dataset, context):
        """At the size of `dataset.spec`."""
        self.dataset, self.context, self.device = dataset, context, context.device
        self.codes, size = context.factory.codes, dataset.spec.model
        self.random = np.random.default_rng(0)
        torch.manual_seed(0)
        self.model = TIGERSeq2Seq(
            [context.factory.codebook_size] * self.codes.shape[1],
            d_model=size.width,
            d_ff=size.feed_forward,
            num_heads=size.heads,
            d_kv=size.head_size,
            num_enc_layers=size.encoder_layers,
            num_dec_layers=size.decoder_layers,
            dropout=size.dropout,
        )
        # The last row, of padding tokens, also stands for items outside the catalogue.
        self.tokens = np.vstack([self.codes + self.model.offsets.numpy(), self.codes[:1] * 0])
        self.model.to(self.device)
        self.teachers = [copy.deepcopy(self.model).eval() for _ in dataset.spec.objectives]
        self.optimiser = torch.optim.AdamW(
            self.model.parameters(), DEFAULTS.learning_rate, weight_decay=DEFAULTS.weight_decay
        )
        self.item_of = {tuple(code): item for item, code in enumerate(self.codes.tolist())}
        children = [defaultdict(set) for _ in self.codes.T]
        for code in self.item_of:
            for level, token in enumerate(code):
                children[level][code[:level]].add(token)
        self.children = [{key: np.array(sorted(each[key])) for key in each} for each in children]

    def lengths(self, histories, rows):
        return histories.log.history_length[rows].clip(max=self.dataset.spec.model.max_history)

    def inputs(self, histories, rows, trim):
        """The rows' histories, padded on the left to the full window, or just to the longest."""
        lengths = self.lengths(histories, rows)
        back = np.arange(lengths.max() if trim else self.dataset.spec.model.max_history, 0, -1)
        real = back <= lengths[:, None]
        items = histories.item[(histories.history_end(rows)[:, None] - back).clip(min=0)]
        tokens = self.tokens[np.where(real, items.clip(max=len(self.codes)), -1)]
        mask = real.repeat(self.codes.shape[1], axis=1).astype(np.float32)
        return self.tensor(tokens).flatten(1), self.tensor(mask)

    def tensor(self, array):
        return torch.from_numpy(array).to(self.device)

    def descend(self, loss):
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        loss.item()  # as `fit` does. It also makes a GPU's time count

    def pretrain(self, rows, trim):
        past = self.context.past
        targets = self.tensor(self.codes[past.item[rows]]).long()
        self.descend(self.model.train()(*self.inputs(past, rows, trim), targets))

    def distill(self, rows, trim):
        """Sample an ID of a real item, then descend the reverse KL to each teacher along it."""
        tokens, mask = self.inputs(self.context.past, rows, trim)
        student, trie = self.model.eval(), self.context.factory.prior.trie
        encoded = student.encode_history(tokens, mask)
        sampled, node = tokens[:, :0], torch.full_like(tokens[:, 0], ROOT)

        def log_probs(model, encoded):
            hidden = model._decode(sampled[:, :-1], encoded, mask)
            logits = [head(hidden[:, level]) for level, head in enumerate(model.heads)]
            return torch.stack(logits, dim=1).log_softmax(-1)

        with torch.no_grad():
            for head in student.heads:
                children = trie.children_of(node)[:, : head.out_features]
                logits = head(student._decode(sampled, encoded, mask)[:, -1])
                token = logits.masked_fill(children == 0, -torch.inf).softmax(-1).multinomial(1)
                sampled, node = torch.cat([sampled, token], 1), children.gather(1, token)[:, 0]
            theirs = [log_probs(each, each.encode_history(tokens, mask)) for each in self.teachers]
        own = log_probs(student, encoded)
        self.descend((own.exp() * (own - torch.stack(theirs))).sum((2, 3)).mean())

    def search(self, rows, trim):
        """Each row's list of items. Cornac searches one history at a time."""
        model, beam, lists = self.model.eval(), self.dataset.spec.evaluation.beam, []
        for row in rows[:, None]:
            inputs = self.inputs(self.dataset.eval_set.histories, row, trim)
            codes, _ = model.generate_beam(*inputs, beam, self.children)
            lists.append([self.item_of[code] for code in codes])
        return lists

    def exam_requests(self):
        """The first row of each scored request."""
        eval_set = self.dataset.eval_set
        return eval_set.rows[np.unique(eval_set.request, return_index=True)[1]]

    def rates(self, stage, seconds):
        """Requests a second: in random batches, and in batches of similar lengths."""
        past, size = self.context.past, DEFAULTS.batch_size
        work, histories, rows, size = {
            "pretrain": (self.pretrain, past, self.context.rows(Role.PRETRAINING), size),
            "distill": (self.distill, past, self.context.middle_requests, size),
            "evaluate": (self.search, self.dataset.eval_set.histories, self.exam_requests(), 1),
        }[stage]

        work(rows[:8], trim=False)  # warms up
        spent, seen = _timed(work, self.random_batches(rows, size), seconds, trim=False)
        # Batches at evenly spaced quantiles of length stand for a whole pass in sorted order.
        ordered = rows[np.argsort(self.lengths(histories, rows), kind="stable")]
        parts = np.array_split(ordered, min(max(seen // size, QUANTILES), len(rows)))
        similar = [part[max(len(part) - size, 0) // 2 :][:size] for part in parts]
        spent_similar, seen_similar = _timed(work, similar, np.inf, trim=True)
        return seen / spent, seen_similar / spent_similar

    def random_batches(self, rows, size):
        while True:
            yield from np.split(self.random.permutation(rows), range(size, len(rows), size))

    def train_for(self, seconds):
        batches = self.random_batches(self.context.rows(Role.PRETRAINING), DEFAULTS.batch_size)
        return _timed(self.pretrain, batches, seconds, trim=False)

    def joint_recall(self, cutoff):
        eval_set, lists = self.dataset.eval_set, self.search(self.exam_requests(), trim=True)
        targets = zip(eval_set.request, eval_set.histories.item[eval_set.rows], strict=True)
        rank = [lists[r].index(item) + 1 if item in lists[r] else 0 for r, item in targets]
        importance = dict(zip(self.dataset.spec.objectives, self.dataset.importance, strict=True))
        rows = metric_rows(np.array(rank), eval_set.weight, eval_set.is_new, importance, [cutoff])
        return next(value for *key, value in rows if key == ["joint", "recall", cutoff])


def _timed(work, batches, seconds, trim):
    """Works until the batches or the seconds run out. Returns the seconds spent and rows seen."""
    seen, started = 0, perf_counter()
    for batch in batches:
        work(batch, trim)
        seen += len(batch)
        if perf_counter() - started >= seconds:
            break
    return perf_counter() - started, seen
