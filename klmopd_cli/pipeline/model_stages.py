"""The stages that one kind of model goes through alone: IDs, training on rows, and scoring."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch

from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Curve, steps_taken
from klmopd_cli.evaluation.lists import TopKOptions
from klmopd_cli.evaluation.model_lists import lists_of_models
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.models import sizes
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.semantic_ids.item_vectors import with_content
from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.semantic_ids.two_tower import embed_items, rows_to_embed
from klmopd_cli.spec.resolved import ResolvedSpec
from klmopd_cli.spec.training import Budget
from klmopd_cli.store.files import restore
from klmopd_cli.store.stage_store import Output, Stage, Store, Stored, as_arrays, as_tensors
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.supervised import fine_tune, pretrain

STORED_RANKS = 50  # so that other cutoffs up to this need no new search

Models = dict[str, Stored]  # by the system's name
ComputeNamed = Callable[[list[str], Sequence[Checkpointer]], Sequence[Output]]


class ModelStages:
    """For models of `spec.model`. A stage is computed only if the store lacks it."""

    def __init__(
        self,
        dataset: Dataset,
        reading: Stored,
        statistics: Stored,
        store: Store,
        device: torch.device,
        seed: int,
    ) -> None:
        self.dataset, self.reading, self.statistics, self.seed = dataset, reading, statistics, seed
        self.spec, self.objectives = dataset.spec, list(dataset.spec.objectives)
        self._store, self._device = store, device
        self.importance, self._note = dataset.importance, ""  # in training, not in the metric

    def tokenize(self) -> Stored:
        tokenizer, supplied = self.spec.tokenizer, self.dataset.supplied

        def compute(checkpointer: Checkpointer) -> Output:
            table, rows = supplied.table if supplied else np.empty(0), 0
            if budget := tokenizer.budget:
                past = rows_to_embed(self.dataset.past, self.dataset.past_role)
                table = embed_items(past, budget, self.seed, checkpointer)
                rows = budget.requests
            if tokenizer.ids:
                return {"codes": table}, {"requests": rows}
            counts = self.dataset.past.item_counts
            if not supplied:
                table = with_content(table, counts, self._item_statistics.content)
            shape = tokenizer.levels, tokenizer.codebook_size
            # Items without rows come second, so that they move no other item.
            fitted = Quantiser.fit(table[counts > 0], *shape, self.seed)
            codes = np.empty((len(table), tokenizer.levels), dtype=np.int32)
            codes[counts > 0], codes[counts == 0] = fitted.codes, fitted.encode(table[counts == 0])
            return {"codes": codes, "centroids": fitted.centroids}, {"requests": rows}

        inputs = [self.dataset.past_digest, self.dataset.cuts[0], self.dataset.tokenizer]
        return self._store.get(self._stage("tokenize", inputs, "semantic IDs"), compute, False)

    @cached_property
    def ids(self) -> Stored:
        return self.tokenize()

    @cached_property
    def _item_statistics(self) -> ItemStatistics:
        return restore(ItemStatistics, self.statistics.arrays, "statistics")

    @cached_property
    def context(self) -> TrainContext:
        items = self._item_statistics, self.ids.arrays["codes"]
        role = self.dataset.past_role
        return train_context(self.spec, self.dataset, *items, role, self.seed, self._device)

    def pretrain(self) -> Stored:
        budget = self.spec.pretrain.budget

        def compute(checkpointer: Checkpointer) -> Output:
            return trained(*pretrain(self.context, budget, checkpointer), budget)

        stage = self._stage("pretrain", [self.basis, budget], "pretraining")
        return self._store.get(stage, compute)

    def evaluate(self, models: Models) -> Models:
        evaluation, chosen = self.spec.evaluation, self.spec.compute.search_batch
        count = min(max(STORED_RANKS, *evaluation.cutoffs), evaluation.beam)
        options = TopKOptions(count, evaluation.beam, evaluation.exclude_seen)

        def compute(some: list[str], checkpointers: Sequence[Checkpointer]) -> list[Output]:
            factory, loaded = self.context.factory, [self.load(models[name]) for name in some]
            size, scored = chosen or factory.search_batch(options.beam), self.dataset.scored
            found = lists_of_models(scored, loaded, factory, options, size, checkpointers)
            return [(each._asdict(), {"requests": len(scored.ends)}) for each in found]

        inputs = [self.basis, self.dataset.facts["digest"], vars(options), chosen]
        digests = {name: model.digest for name, model in models.items()}
        stages = {n: self._stage("evaluate", [inputs, digests[n]], f"scoring {n}") for n in models}
        return self._together(stages, compute)

    @property
    def basis(self) -> list[Any]:
        """What every model of this seed rests on."""
        contents = [self.dataset.past_digest, self.statistics.digest, self.ids.digest]
        limits = [self.spec.tokenizer.codebook_size, self.spec.compute.micro_batch]
        return [contents, limits, self.dataset.cuts[0], self.spec.model.model_dump()]

    def _stage(self, kind: str, inputs: list[Any], label: str) -> Stage:
        return Stage(kind, [self.seed, inputs], f"seed {self.seed}, {label}{self._note}")

    def _together(self, stages: dict[str, Stage], compute: ComputeNamed) -> Models:
        """Computes the missing ones, as many at once as fit in memory."""
        names, size = list(stages), sizes.models_at_once(sizes.dims_of(self.spec))

        def of_group(group: list[str]) -> list[Stored]:
            return self._store.get_together(
                [stages[name] for name in group],
                lambda missing, its: compute([group[index] for index in missing], its),
            )

        groups = (names[start : start + size] for start in range(0, len(names), size))
        return dict(zip(names, (each for g in groups for each in of_group(g)), strict=True))

    def load(self, model: Stored) -> Recommender:
        return self.context.factory.model(as_tensors(model.arrays))

    def for_training(self, model: Stored) -> Recommender:
        return self.context.factory.training_model(as_tensors(model.arrays))

    def fine_tuned(
        self, kind: str, label: str, initial: Stored, mix: np.ndarray, budget: Budget
    ) -> Stored:
        def compute(checkpointer: Checkpointer) -> Output:
            model = self.for_training(initial)
            curve = fine_tune(model, self.context, mix, budget, checkpointer)
            return trained(model, curve, budget)

        stage = self._stage(kind, [self.basis, initial.digest, mix, budget], label)
        return self._store.get(stage, compute)


def train_context(
    spec: ResolvedSpec,
    dataset: Dataset,
    statistics: ItemStatistics,
    codes: np.ndarray,
    role: np.ndarray,
    seed: int,
    device: torch.device,
) -> TrainContext:
    size = spec.tokenizer.codebook_size
    factory = ModelFactory(spec.model, dataset.item_index, statistics, codes, size, device)
    queries = spec.compute.micro_batch or sizes.micro_batch(spec.model, factory.dims, device)
    return TrainContext(factory, dataset.past, role, dataset.importance, seed, queries)


def trained(model: Recommender, curve: Curve, budget: Budget) -> Output:
    requests = steps_taken(curve) * budget.batch_size
    return as_arrays(model.state_dict()), {"curve": curve, "requests": requests}
