"""A tiny real shop with its models, and slow plain ways to read them."""

import itertools
import random
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from hypothesis import settings, strategies
from safetensors.torch import load, save
from torch.optim.optimizer import register_optimizer_step_pre_hook

from klmopd_cli.data.log import Log
from klmopd_cli.data.split import Split
from klmopd_cli.distill.calibration import Calibration
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.lists import TopKOptions
from klmopd_cli.evaluation.model_lists import lists_of_models
from klmopd_cli.features.counting import measure_items
from klmopd_cli.features.histories import HOUR, Histories
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.models.decoding import DecodeSession
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.models.given_ids import GivenIds
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.resolved import ResolvedArm
from klmopd_cli.spec.sizing import Sizes, resolve
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.distillation import Distillation, FrozenModels, Student
from klmopd_cli.training.supervised import fine_tune

MIDDLE, TEST = 70, 90  # the hours at which the windows start
OBJECTIVES = ("click", "revenue")
MAX_HISTORY = 6
QUIET = Checkpointer("a stage")

quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)


class Row(NamedTuple):
    user: str
    hour: int
    item: str
    event: str = "view"
    weight: tuple[float, ...] = (1.0, 1.0)


def log_of(rows):
    rows = sorted(rows)
    users, _, items, events, _ = (sorted(set(column)) for column in zip(*rows, strict=True))
    owners = [users.index(row.user) for row in rows]
    return Log(
        pa.array(users),
        pa.array(items),
        tuple(events),
        np.searchsorted(owners, np.arange(len(users) + 1)),
        np.array([items.index(row.item) for row in rows], np.int32),
        np.array([row.hour * HOUR for row in rows], np.int64),
        np.array([events.index(row.event) for row in rows], np.int16),
        np.array([row.weight for row in rows], np.float64),
    )


def logs(users, items, least):
    """A strategy for sorted rows that often share a time, and always include those of `least`."""
    every = [Row(*cells) for cells in itertools.product(users, range(9), items)]
    drawn = strategies.lists(strategies.sampled_from(every), min_size=5, max_size=40)
    return drawn.map(lambda rows: sorted(rows + least))


def rows_of(users=16, items=20):
    """Short and long histories, baskets, repeats, and items that are new in the test window."""
    stream, rows = random.Random(0), []
    for user in range(users):
        for hour in stream.sample(range(TEST), 2 + user % 4 * 3):
            for _ in range(stream.choice([1, 1, 1, 3])):
                item = f"i{stream.randrange(items):02}"
                bought = ("buy", (0.0, stream.uniform(1, 9)))
                kind = bought if stream.random() < 0.4 else ("view", (1.0, 0.0))
                rows.append(Row(f"u{user:02}", hour, item, *kind))
        for hour in range(TEST, TEST + 3):
            item = stream.choice(["new-a", "new-b", f"i{stream.randrange(items):02}"])
            rows.append(Row(f"u{user:02}", hour, item))
    return tuple(rows)


ROWS = rows_of()


def spec_of(**sections):
    keys = {"name": "tiny", "data": {"simulate": {}}, "objectives": {n: {} for n in OBJECTIVES}}
    return Spec.model_validate(keys | sections)


@dataclass(frozen=True)
class Shop:
    split: Split
    context: TrainContext
    teaching: "Shop | None" = None  # where the teachers have a model of their own

    @property
    def factory(self):
        return self.context.factory

    @property
    def prior(self):
        return self.factory.prior

    @cached_property
    def eval_set(self):
        return EvalSet.of(self.split, self.factory.item_index, 10**6)

    def batcher(self, rows):
        return self.factory.batcher(Histories(log_of(rows), self.factory.item_index))

    def with_context(self, **changes):
        return replace(self, context=replace(self.context, **changes))

    def taught_by(self, teaching):
        return replace(self, teaching=teaching)

    def model(self, seed=0):
        """Random weights, large enough that every input visibly moves the output."""
        torch.manual_seed(seed)
        model = replace(self.factory, device=torch.device("cpu")).model()
        weights = {name: w + 0.2 * torch.randn_like(w) for name, w in model.state_dict().items()}
        return self.factory.model(weights)

    def padded(self):
        """The same shop, with batches as a GPU gets them."""
        context = replace(self.context)
        vars(context)["batcher"] = replace(self.context.batcher, padded=True)
        return Shop(self.split, context, self.teaching and self.teaching.padded())

    def student(self, model, arm, steps=1, batch_size=7, learning_rate=1e-3, checkpointer=QUIET):
        budget = {"steps": steps, "batch_size": batch_size, "learning_rate": learning_rate}
        extras = {"rollouts": 4} if arm.needs_rewards or self.teaching else {}
        return Student(model, arm, ResolvedArm(**budget, **extras), checkpointer)

    def distillation(self, *students):
        """Of the teachers `model(1)` and `model(2)`, under weights that differ by position."""
        levels = self.factory.dims.levels
        first = torch.linspace(0.2, 0.7, levels, dtype=torch.float64)
        weights = torch.stack([first, 1 - first])
        calibration = Calibration(weights, weights, weights, torch.ones(levels))
        side = self.teaching or self
        teachers, shift = [side.model(1), side.model(2)], torch.tensor([2.0, 3.0])
        frozen = FrozenModels(self.model(), teachers, OBJECTIVES, calibration, shift, side.context)
        return Distillation(students, frozen, self.context)

    def distill(self, model, arm, **settings):
        return self.distillation(self.student(model, arm, **settings)).run()[0]

    def ranks(self, model, beam, batch_size, checkpointer=QUIET, factory=None, exclude_seen=False):
        """`[target, 1 + level]`: the rank, or 0 for a miss, and then each prefix's survival."""
        scored, options = self.eval_set, TopKOptions(beam, beam, exclude_seen)
        arguments = scored, [model], factory or self.factory, options, batch_size
        (found,) = lists_of_models(*arguments, [checkpointer])
        return np.column_stack([scored.ranks_in(found.lists), found.survived])

    def first_step(self, arm, batch_size):
        """The quantities and the gradient of one step of an arm, or of tuning if it is `None`."""
        student, gradients = self.model(), []

        def record(*_):
            gradients.append([p.grad.flatten() for p in student.parameters() if p.grad is not None])

        run = arm and self.distillation(self.student(student, arm, batch_size=batch_size))
        budget = Budget(1, batch_size, 1e-3)
        with register_optimizer_step_pre_hook(record):
            if run:
                (curve,) = run.run()
            else:
                curve = fine_tune(student, self.context, self.context.importance, budget, QUIET)
        return {name: value for _, name, value in curve} | {"gradient": torch.cat(gradients[0])}


@cache
def shop(backbone="compact", copy_history=True, *, rows=ROWS, ids=(3, 4), device="cpu", **model):
    """Its items have random distinct IDs of `ids`: levels and codebook size."""
    split = Split.by_time(log_of(rows), (MIDDLE * HOUR, TEST * HOUR))
    item_index = ItemIndex.of(split)
    past = Histories(split.past, item_index)
    model = (
        {"backbone": backbone, "copy_history": copy_history, "max_history": MAX_HISTORY}
        | {"width": 8, "heads": 2, "encoder_layers": 2, "decoder_layers": 1, "dropout": 0}
        | ({"suggestions": 4} if copy_history else {})
        | model
    )
    spec = resolve(spec_of(model=model), Sizes(len(item_index), 100, 30, 30))
    levels, size = ids
    numbers = random.Random(0).sample(range(size**levels), len(item_index))
    codes = np.stack(np.unravel_index(numbers, [size] * levels), axis=1).astype(np.int32)
    statistics = measure_items(past, with_neighbours=copy_history)
    factory = ModelFactory(spec.model, item_index, statistics, codes, size, torch.device(device))
    return Shop(
        split,
        TrainContext(factory, past, split.role[split.is_training], np.array([0.6, 0.4]), 0, 10**4),
    )


def every_id(shop):
    """`[ID, position]`: every sequence of tokens, whether or not an item has it."""
    levels, vocabulary = shop.factory.dims[:2]
    return torch.tensor([*itertools.product(range(vocabulary), repeat=levels)])


@torch.no_grad()
def along(model, shop, batch, tokens, dtype=torch.float32):
    """`[query, position, token]`: next-token probabilities along one given ID per query."""
    ids = GivenIds.of(shop.prior, batch, tokens)
    return model.next_token_log_probs(model.encode(shop.prior, batch), ids, dtype).double().exp()


@torch.no_grad()
def token_by_token(model, shop, batch, tokens):
    """As `along`, but decoded the way that sampling and search do it."""
    session, steps = DecodeSession(model, shop.prior, model.encode(shop.prior, batch)), []
    for token in tokens.T[..., None]:
        steps.append(session.next_tokens().log_probs)
        session.advance(token)
    return torch.cat(steps, dim=1).double().exp()


def chosen(probs, tokens):
    return probs.gather(2, tokens[..., None])[..., 0]


@torch.no_grad()
def mixture_masses(model, shop, batch, tokens):
    """`[query]` twice: the generator's part and the pointer's part of each ID's probability."""
    history, mixture = model.encode(shop.prior, batch)
    children = GivenIds.of(shop.prior, batch, tokens).children
    logits, _ = model.generate(shop.prior, history, 0, None, tokens[:, None, :-1], children)
    stem = torch.ones(len(tokens), dtype=torch.float64)
    for level, token in enumerate(tokens.T[..., None]):
        masses = stem[:, None] * logits[:, level].double().softmax(-1)
        stem = masses.gather(1, token)[:, 0]
    generated, pointed = stem, torch.zeros_like(stem)
    if mixture is None:
        return generated, pointed
    request, spelled = batch.candidates.request, shop.prior.trie.spell(batch.candidates.item)
    agrees = spelled == tokens[request]
    holds, is_sibling = agrees.all(1), agrees[:, :-1].all(1)
    pointed.index_add_(0, request, mixture.candidates.double() * holds)
    # A seen item's loss is the gain of its sibling that ends in the reserved token.
    lost = masses[request, spelled[:, -1]] * batch.candidates.seen_penalty * is_sibling
    gains = tokens[request, -1] == shop.factory.codebook_size
    generated = generated.index_add(0, request, lost * (gains.int() - holds.int()))
    return generated * mixture.log_generator.double().exp(), pointed


def candidate_ids(shop, batch, request=0):
    """Each candidate's ID, by the number that `Histories.item` gives the item."""
    ids = dict(enumerate(map(tuple, shop.factory.codes.tolist())))
    if batch.candidates:
        own = batch.candidates.request == request
        spelled = shop.prior.trie.spell(batch.candidates.item[own]).tolist()
        ids |= zip(batch.candidates.source[own].tolist(), map(tuple, spelled), strict=True)
    return ids


def one_by_one(model, shop, batcher, end):
    """Each candidate of one request, with its two `mixture_masses`."""
    ids = candidate_ids(shop, batcher.for_search(np.array([end])))
    batch = batcher.for_search(np.full(len(ids), end))
    masses = mixture_masses(model, shop, batch, torch.tensor([*ids.values()]))
    return dict(zip(ids, torch.stack(masses, dim=1).tolist(), strict=True))


def restricted_chances(ids, probs):
    """The chance of each of `ids` when every token is drawn among those that lead to one."""
    chances = np.ones(len(ids))
    for index, spelled in enumerate(ids):
        for place, token in enumerate(spelled):
            allowed = [*{other[place] for other in ids if other[:place] == spelled[:place]}]
            chances[index] *= probs[index, place, token] / probs[index, place, allowed].sum()
    return chances


def plain_kl(p, q):
    return (p * (p / q).log()).sum(-1)


class Stop(Exception):
    pass


class Stopping(Checkpointer):
    """Takes one checkpoint after `stop_at` steps or jobs, and stops the stage there, once."""

    def __init__(self, stop_at):
        super().__init__("a stage")
        self.stop_at, self.shown, self.saved = stop_at, [], None

    def show(self, done, total):
        self.shown.append(done)

    def is_due(self):
        return self.shown[-1] == self.stop_at

    def save(self, tensors, facts):
        self.saved = save({name: value.contiguous() for name, value in tensors.items()}), facts
        raise Stop

    def load(self):
        return self.saved and (load(self.saved[0]), self.saved[1])
