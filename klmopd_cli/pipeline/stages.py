"""One seed's stages: what each depends on, and how the student and the teachers meet."""

from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from klmopd_cli.distill.calibration import Calibration, calibration_from
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.errors import RunError
from klmopd_cli.pipeline.data_stages import stored_statistics
from klmopd_cli.pipeline.model_stages import Models, ModelStages, trained
from klmopd_cli.spec.sizing import arm_settings, joint_sft_budget, teacher_budget, teachers_side
from klmopd_cli.spec.systems import JOINT_SFT, TEACHER_PREFIX, Kind, system
from klmopd_cli.store.stage_store import Output, Stage, Stored, as_arrays, as_tensors
from klmopd_cli.training.arms import DISTILLING_ARMS, weight_average
from klmopd_cli.training.calibrate import measure_discrepancies
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.custom_arm import CustomArm
from klmopd_cli.training.distillation import Distillation, FrozenModels, Student, sharing_key

FINAL_KL_REQUESTS = 2048


class SharedStages(NamedTuple):
    """What all arms of a seed start from."""

    initial: Stored
    teachers: Models
    discrepancies: Stored
    calibration: Calibration


class Stages(ModelStages):
    """The student's stages, and those that need teachers."""

    def trained_with(self, importance: np.ndarray, note: str) -> "Stages":
        """The same seed with other shares of the objectives. `note` ends its stages' labels.

        The initial model and the teachers must not read `importance`: all shares have the same.
        """
        other = copy(self)
        other.importance, other._note = importance, note
        other.context = replace(self.context, importance=importance)
        return other

    @cached_property
    def teaching(self) -> ModelStages:
        """The teachers' side. With `teachers.model`, it shares only the IDs with the student's."""
        model = self.spec.teachers.model
        if model is None:
            return self
        statistics = self.statistics
        if model.suggestions:  # the student's own may lack the co-visits, and so may its export
            statistics = stored_statistics(self.dataset, self._store, for_baselines=True)
        own = ModelStages(
            self.dataset, self.reading, statistics, self._store, self._device, self.seed
        )
        own.spec, own.ids, own._note = teachers_side(self.spec), self.ids, " (teachers.model)"
        return own

    def side_of(self, name: str) -> ModelStages:
        return self.teaching if system(name).kind is Kind.TEACHER else self

    def teachers_pretraining(self) -> Stored | None:
        """None if they start from the initial student."""
        return self.teaching.pretrain() if self.spec.teachers.model else None

    def train_teachers(self, initial: Stored) -> Models:
        names = [TEACHER_PREFIX + name for name in self.objectives]
        budgets = [teacher_budget(self.spec, rows) for rows in self.dataset.sizes.objective_rows]
        start = self.teachers_pretraining() or initial
        each = zip(names, np.eye(len(names)), budgets, strict=True)
        return {
            name: self.teaching.fine_tuned("teacher", name, start, mix, budget)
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
        return self.fine_tuned("distill", JOINT_SFT, initial, self.importance, budget)

    def weight_average(self, shared: SharedStages) -> Stored:
        def compute(_: Checkpointer) -> Output:
            weights = [as_tensors(teacher.arrays) for teacher in shared.teachers.values()]
            average = weight_average(weights, self.importance.tolist())
            return as_arrays(average), {"curve": [], "requests": 0}

        stage = self._stage("distill", self._taught_by(shared), "weight-average")
        return self._store.get(stage, compute, shared=False)

    def distill(
        self, shared: SharedStages, names: Sequence[str], custom: Mapping[str, CustomArm]
    ) -> Models:
        arms = {n: custom[n].arm if n in custom else DISTILLING_ARMS[n] for n in names}
        settings = {name: arm_settings(self.spec, name) for name in names}

        def compute(some: list[str], checkpointers: Sequence[Checkpointer]) -> list[Output]:
            frozen = FrozenModels(
                self.for_training(shared.initial),
                [self.teaching.for_training(teacher) for teacher in shared.teachers.values()],
                self.objectives,
                shared.calibration,
                torch.tensor(shared.discrepancies.arrays["departure"]),
                self.teaching.context,
            )
            students = [
                Student(self.for_training(shared.initial), arms[name], settings[name], own)
                for name, own in zip(some, checkpointers, strict=True)
            ]
            curves = Distillation(students, frozen, self._joint_context).run()
            return [
                trained(student.model, curve, student.settings.budget)
                for student, curve in zip(students, curves, strict=True)
            ]

        start = [self._joint_basis, shared.initial.digest, self._taught_by(shared), self.objectives]
        groups: dict[Hashable, dict[str, Stage]] = {}
        for name in names:
            version = custom[name].version if name in custom else None
            inputs = [
                start,
                [name, version, settings[name].model_dump()],
                system(name).calibrated and shared.discrepancies.digest,
            ]
            group = groups.setdefault(sharing_key(arms[name], settings[name]), {})
            group[name] = self._stage("distill", inputs, name)
        return {
            n: m for group in groups.values() for n, m in self._together(group, compute).items()
        }

    def evaluate(self, models: Models) -> Models:
        sides: dict[ModelStages, Models] = {}
        for name, model in models.items():
            sides.setdefault(self.side_of(name), {})[name] = model
        lists: Models = {}
        for side, its_models in sides.items():
            lists |= ModelStages.evaluate(side, its_models)
        return {name: lists[name] for name in models}

    def final_kl(self, students: Models, teachers: Models) -> Models:
        requests = min(self.spec.calibration.requests, FINAL_KL_REQUESTS)
        return self._discrepancies("final-kl", "final KL of {}", students, teachers, requests)

    @property
    def _joint_basis(self) -> list[Any]:
        """What a stage rests on in which the student meets the teachers."""
        return [self.basis, self.teaching.basis] if self.spec.teachers.model else self.basis

    @property
    def _joint_context(self) -> TrainContext:
        """The student's, with micro-batches that the teachers fit in too."""
        queries = self.teaching.context.max_queries
        if queries >= self.context.max_queries:
            return self.context
        return replace(self.context, max_queries=queries)

    def _taught_by(self, shared: SharedStages) -> list[Any]:
        return [[teacher.digest for teacher in shared.teachers.values()], self.importance]

    def _discrepancies(
        self, kind: str, label: str, models: Models, teachers: Models, requests: int
    ) -> Models:
        def compute(some: list[str], checkpointers: Sequence[Checkpointer]) -> list[Output]:
            own = [self.load(models[name]) for name in some]
            theirs = [self.teaching.load(teacher) for teacher in teachers.values()]
            measured = measure_discrepancies(
                own, theirs, self._joint_context, requests, checkpointers, self.teaching.context
            )
            return [
                (as_arrays({"sums": sums, "departure": shift}), {"requests": requests})
                for sums, shift in measured
            ]

        stages = {}
        for name, model in models.items():
            digests = [each.digest for each in (model, *teachers.values())]
            inputs = [self._joint_basis, digests, requests]
            stages[name] = self._stage(kind, inputs, label.format(name))
        return self._together(stages, compute)
