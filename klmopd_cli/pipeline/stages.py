"""One seed's stages: what each depends on, and how it is computed if the store lacks it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from klmopd_cli.distill.calibration import Calibration, calibration_from
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Curve
from klmopd_cli.errors import RunError
from klmopd_cli.evaluation.lists import TopKOptions
from klmopd_cli.evaluation.model_lists import lists_of_models
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.models import sizes
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.semantic_ids.item_vectors import with_content
from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.semantic_ids.two_tower import embed_items
from klmopd_cli.spec.sizing import arm_settings, joint_sft_budget, teacher_budget
from klmopd_cli.spec.systems import JOINT_SFT, TEACHER_PREFIX, system
from klmopd_cli.spec.training import Budget
from klmopd_cli.store.files import restore
from klmopd_cli.store.stage_store import Output, Stage, Store, Stored, as_arrays, as_tensors
from klmopd_cli.training.arms import DISTILLING_ARMS, weight_average
from klmopd_cli.training.calibrate import measure_discrepancies
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.custom_arm import CustomArm
from klmopd_cli.training.distillation import Distillation, FrozenModels, Student, sharing_key
from klmopd_cli.training.supervised import fine_tune, pretrain

FINAL_KL_REQUESTS = 2048
STORED_RANKS = 50  # so that other cutoffs up to this need no new search

Models = dict[str, Stored]  # by the system's name
ComputeNamed = Callable[[list[str], Sequence[Checkpointer]], Sequence[Output]]


class SharedStages(NamedTuple):
    """What all arms of a seed start from."""

    initial: Stored
    teachers: Models
    discrepancies: Stored
    calibration: Calibration


class Stages:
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

    def trained_with(self, importance: np.ndarray, note: str) -> "Stages":
        """The same seed with other shares of the objectives. `note` ends its stages' labels.

        The initial model and the teachers must not read `importance`: all shares have the same.
        """
        other = copy(self)
        other.importance, other._note = importance, note
        other.context = replace(self.context, importance=importance)
        return other

    def tokenize(self) -> Stored:
        tokenizer, supplied = self.spec.tokenizer, self.dataset.supplied

        def compute(checkpointer: Checkpointer) -> Output:
            table, rows = supplied.table if supplied else np.empty(0), 0
            if budget := tokenizer.budget:
                table = embed_items(self.dataset.past, budget, self.seed, checkpointer)
                rows = budget.requests
            if tokenizer.ids:
                return {"codes": table}, {"requests": rows}
            counts = self.dataset.item_counts
            if not supplied:
                table = with_content(table, counts, self._item_statistics.content)
            shape = tokenizer.levels, tokenizer.codebook_size
            # Items without rows come second, so that they move no other item.
            fitted = Quantiser.fit(table[counts > 0], *shape, self.seed)
            codes = np.empty((len(table), tokenizer.levels), dtype=np.int32)
            codes[counts > 0], codes[counts == 0] = fitted.codes, fitted.encode(table[counts == 0])
            return {"codes": codes, "centroids": fitted.centroids}, {"requests": rows}

        inputs = [self.dataset.past_digest, self.dataset.tokenizer]
        return self._store.get(self._stage("tokenize", inputs, "semantic IDs"), compute, False)

    @cached_property
    def ids(self) -> Stored:
        return self.tokenize()

    @cached_property
    def _item_statistics(self) -> ItemStatistics:
        return restore(ItemStatistics, self.statistics.arrays, "statistics")

    @cached_property
    def context(self) -> TrainContext:
        dataset, size = self.dataset, self.spec.tokenizer.codebook_size
        statistics = self._item_statistics
        codes, model = self.ids.arrays["codes"], self.spec.model
        factory = ModelFactory(model, dataset.item_index, statistics, codes, size, self._device)
        fitting = sizes.micro_batch(model, factory.dims, self._device)
        queries = self.spec.compute.micro_batch or fitting
        return TrainContext(
            factory, dataset.past, dataset.past_role, self.importance, self.seed, queries
        )

    def pretrain(self) -> Stored:
        budget = self.spec.pretrain.budget

        def compute(checkpointer: Checkpointer) -> Output:
            return _trained(*pretrain(self.context, budget, checkpointer), budget)

        stage = self._stage("pretrain", [self._basis, budget], "pretraining")
        return self._store.get(stage, compute)

    def train_teachers(self, initial: Stored) -> Models:
        names = [TEACHER_PREFIX + name for name in self.objectives]
        budgets = [teacher_budget(self.spec, rows) for rows in self.dataset.sizes.objective_rows]
        each = zip(names, np.eye(len(names)), budgets, strict=True)
        return {
            name: self._fine_tuned("teacher", name, initial, mix, budget)
            for name, mix, budget in each
        }

    def calibrate(self, initial: Stored, teachers: Models) -> SharedStages:
        requests, models = self.spec.calibration.requests, {"calibration": initial}
        found = self._discrepancies("calibrate", "{}", models, teachers, requests)["calibration"]
        sums, importance = map(torch.from_numpy, (found.arrays["sums"], self.importance))
        try:
            calibration = calibration_from(sums, list(teachers), importance)
        except ValueError as error:
            raise RunError(f"{error}. Raise teachers.steps or teachers.learning_rate") from error
        return SharedStages(initial, teachers, found, calibration)

    def joint_sft(self, initial: Stored) -> Stored:
        budget = joint_sft_budget(self.spec, self.dataset.sizes.objective_rows)
        return self._fine_tuned("distill", JOINT_SFT, initial, self.importance, budget)

    def weight_average(self, shared: SharedStages) -> Stored:
        def compute(_: Checkpointer) -> Output:
            weights = [as_tensors(teacher.arrays) for teacher in shared.teachers.values()]
            average = weight_average(weights, self.importance.tolist())
            return as_arrays(average), {"curve": [], "requests": 0}

        stage = self._stage("distill", self._teaching(shared), "weight-average")
        return self._store.get(stage, compute, shared=False)

    def distill(
        self, shared: SharedStages, names: Sequence[str], custom: Mapping[str, CustomArm]
    ) -> Models:
        arms = {n: custom[n].arm if n in custom else DISTILLING_ARMS[n] for n in names}
        settings = {name: arm_settings(self.spec, name) for name in names}

        def compute(some: list[str], checkpointers: Sequence[Checkpointer]) -> list[Output]:
            frozen = FrozenModels(
                self._for_training(shared.initial),
                [self._for_training(teacher) for teacher in shared.teachers.values()],
                self.objectives,
                shared.calibration,
                torch.tensor(shared.discrepancies.arrays["departure"]),
            )
            students = [
                Student(self._for_training(shared.initial), arms[name], settings[name], own)
                for name, own in zip(some, checkpointers, strict=True)
            ]
            curves = Distillation(students, frozen, self.context).run()
            return [
                _trained(student.model, curve, student.settings.budget)
                for student, curve in zip(students, curves, strict=True)
            ]

        groups: dict[Hashable, dict[str, Stage]] = {}
        for name in names:
            version = custom[name].version if name in custom else None
            inputs = [
                [self._basis, shared.initial.digest, self._teaching(shared), self.objectives],
                [name, version, settings[name].model_dump()],
                system(name).calibrated and shared.discrepancies.digest,
            ]
            group = groups.setdefault(sharing_key(arms[name], settings[name]), {})
            group[name] = self._stage("distill", inputs, name)
        return {
            n: m for group in groups.values() for n, m in self._together(group, compute).items()
        }

    def evaluate(self, models: Models) -> Models:
        evaluation, chosen = self.spec.evaluation, self.spec.compute.search_batch
        count = min(max(STORED_RANKS, *evaluation.cutoffs), evaluation.beam)
        options = TopKOptions(count, evaluation.beam, evaluation.exclude_seen)

        def compute(some: list[str], checkpointers: Sequence[Checkpointer]) -> list[Output]:
            factory, loaded = self.context.factory, [self._load(models[name]) for name in some]
            size, scored = chosen or factory.search_batch(options.beam), self.dataset.scored
            found = lists_of_models(scored, loaded, factory, options, size, checkpointers)
            return [(each._asdict(), {"requests": len(scored.ends)}) for each in found]

        inputs = [self._basis, self.dataset.facts["digest"], vars(options), chosen]
        digests = {name: model.digest for name, model in models.items()}
        stages = {n: self._stage("evaluate", [inputs, digests[n]], f"scoring {n}") for n in models}
        return self._together(stages, compute)

    def final_kl(self, students: Models, teachers: Models) -> Models:
        requests = min(self.spec.calibration.requests, FINAL_KL_REQUESTS)
        return self._discrepancies("final-kl", "final KL of {}", students, teachers, requests)

    @property
    def _basis(self) -> list[Any]:
        """What every model of this seed rests on."""
        contents = [self.dataset.past_digest, self.statistics.digest, self.ids.digest]
        limits = [self.spec.tokenizer.codebook_size, self.spec.compute.micro_batch]
        return [contents, limits, self.dataset.cuts[0], self.spec.model.model_dump()]

    def _teaching(self, shared: SharedStages) -> list[Any]:
        return [[teacher.digest for teacher in shared.teachers.values()], self.importance]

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

    def _load(self, model: Stored) -> Recommender:
        return self.context.factory.model(as_tensors(model.arrays))

    def _for_training(self, model: Stored) -> Recommender:
        return self.context.factory.training_model(as_tensors(model.arrays))

    def _fine_tuned(
        self, kind: str, label: str, initial: Stored, mix: np.ndarray, budget: Budget
    ) -> Stored:
        def compute(checkpointer: Checkpointer) -> Output:
            model = self._for_training(initial)
            curve = fine_tune(model, self.context, mix, budget, checkpointer)
            return _trained(model, curve, budget)

        stage = self._stage(kind, [self._basis, initial.digest, mix, budget], label)
        return self._store.get(stage, compute)

    def _discrepancies(
        self, kind: str, label: str, models: Models, teachers: Models, requests: int
    ) -> Models:
        def compute(some: list[str], checkpointers: Sequence[Checkpointer]) -> list[Output]:
            own = [self._load(models[name]) for name in some]
            theirs = [self._load(teacher) for teacher in teachers.values()]
            measured = measure_discrepancies(own, theirs, self.context, requests, checkpointers)
            return [
                (as_arrays({"sums": sums, "departure": shift}), {"requests": requests})
                for sums, shift in measured
            ]

        stages = {}
        for name, model in models.items():
            digests = [each.digest for each in (model, *teachers.values())]
            stages[name] = self._stage(kind, [self._basis, digests, requests], label.format(name))
        return self._together(stages, compute)


def _trained(model: Recommender, curve: Curve, budget: Budget) -> Output:
    return as_arrays(model.state_dict()), {"curve": curve, "requests": budget.requests}
