"""One seed's stages, in order. Each is computed when first asked for, or taken from the store."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from klmopd_cli.distill.calibration import Calibration, calibration_from
from klmopd_cli.engine.checkpoints import Monitor
from klmopd_cli.engine.loop import Curve
from klmopd_cli.errors import RunError
from klmopd_cli.evaluation.exam import rank_by_model
from klmopd_cli.models.blueprint import Blueprint
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.runs.files import Arrays
from klmopd_cli.runs.ground import Ground
from klmopd_cli.runs.store import Compute, Stored, as_arrays, as_tensors
from klmopd_cli.semantic_ids.quantiser import quantise
from klmopd_cli.semantic_ids.two_tower import embed_items
from klmopd_cli.spec.arms import TEACHER_PREFIX, is_calibrated
from klmopd_cli.spec.sizing import arm_settings
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.arms import DISTILLING_ARMS, weight_average
from klmopd_cli.training.discrepancy import measure_discrepancies
from klmopd_cli.training.distillation import Distillation, Faculty
from klmopd_cli.training.own_arm import OwnArm
from klmopd_cli.training.setting import Setting
from klmopd_cli.training.supervised import pretrain, tune

FINAL_KL_REQUESTS = 2048

Output = tuple[Arrays, dict[str, Any]]


@dataclass
class Stages:
    ground: Ground
    seed: int

    def __post_init__(self) -> None:
        self.spec = self.ground.spec
        self.objectives = list(self.spec.objectives)

    @cached_property
    def ids(self) -> Stored:
        tokenizer, supplied = self.spec.tokenizer, self.ground.supplied

        def compute(monitor: Monitor) -> Output:
            assert tokenizer.levels and tokenizer.codebook_size
            if supplied:
                table, rows = supplied.table, 0
            else:
                table = embed_items(self.ground.past, tokenizer.budget, self.seed, monitor)
                rows = tokenizer.budget.requests
            if not tokenizer.ids:
                table = quantise(table, tokenizer.levels, tokenizer.codebook_size, self.seed)
            return {"codes": table}, {"requests": rows}

        inputs = [self.ground.past_digest, self.ground.tokenizer]
        return self._get("tokenize", "semantic IDs", inputs, compute, shared=False)

    @cached_property
    def setting(self) -> Setting:
        ground, size = self.ground, self.spec.tokenizer.codebook_size
        assert size
        codes = self.ids.arrays["codes"]
        blueprint = Blueprint(
            self.spec.model, ground.vocabulary, ground.item_statistics, codes, size, ground.device
        )
        micro_batch = self.spec.compute.micro_batch or blueprint.micro_batch()
        return Setting(
            blueprint, ground.past, ground.middle_start, ground.importance, self.seed, micro_batch
        )

    @cached_property
    def initial(self) -> Stored:
        budget = self.spec.pretrain.budget

        def compute(monitor: Monitor) -> Output:
            return _trained(*pretrain(self.setting, budget, monitor), budget)

        return self._get("pretrain", "pretraining", [self._basis, budget], compute)

    @cached_property
    def teachers(self) -> list[Stored]:
        mixes, budgets = np.eye(len(self.objectives)), self.ground.teacher_budgets
        return [
            self._tuned("teacher", TEACHER_PREFIX + name, mix, budget)
            for name, mix, budget in zip(self.objectives, mixes, budgets, strict=True)
        ]

    @cached_property
    def discrepancies(self) -> Stored:
        requests = self.spec.calibration.requests
        return self._against_teachers("calibrate", "calibration", self.initial, requests)

    @cached_property
    def calibration(self) -> Calibration:
        sums = torch.from_numpy(self.discrepancies.arrays["sums"])
        names = [TEACHER_PREFIX + name for name in self.objectives]
        try:
            return calibration_from(sums, names, torch.from_numpy(self.ground.importance))
        except ValueError as error:
            raise RunError(f"{error}. Raise teachers.steps or teachers.learning_rate") from error

    def model(self, row: str, own: OwnArm | None = None) -> Stored:
        """The weights behind any row of results but a simple rule."""
        if row == "initial":
            return self.initial
        if row.startswith(TEACHER_PREFIX):
            return self.teachers[self.objectives.index(row.removeprefix(TEACHER_PREFIX))]
        if row == "joint-sft":
            # An arm's steps, at the rate that suits real rows.
            rate = self.spec.teachers.budget.learning_rate
            budget = self.spec.distill.budget._replace(learning_rate=rate)
            return self._tuned("distill", row, self.ground.importance, budget)
        if row == "weight-average":
            return self._get("distill", row, self._faculty_inputs, self._average, shared=False)
        return self._distilled(row, own)

    def ranks(self, row: str, model: Stored) -> Stored:
        exam, beam = self.ground.exam, self.spec.evaluation.beam
        chosen = self.spec.compute.search_batch

        def compute(monitor: Monitor) -> Output:
            assert exam
            blueprint = self.setting.blueprint
            size = chosen or blueprint.search_batch(beam)
            table = rank_by_model(exam, self._load(model), blueprint, beam, size, monitor)
            return {"table": table.astype(np.int32)}, {"requests": len(exam.ends)}

        inputs = [self._basis, model.digest, self.ground.exam_digest, beam, chosen]
        return self._get("evaluate", f"scoring {row}", inputs, compute)

    def final_kl(self, row: str, model: Stored) -> Stored:
        requests = min(self.spec.calibration.requests, FINAL_KL_REQUESTS)
        return self._against_teachers("final-kl", f"final KL of {row}", model, requests)

    @property
    def _basis(self) -> list[Any]:
        """What every model of this seed rests on."""
        ground = self.ground
        contents = [ground.past_digest, ground.statistics.digest, self.ids.digest]
        sizes = [self.spec.tokenizer.codebook_size, self.spec.compute.micro_batch]
        return [contents, sizes, ground.middle_start, self.spec.model.model_dump()]

    @property
    def _faculty_inputs(self) -> list[Any]:
        return [[teacher.digest for teacher in self.teachers], self.ground.importance]

    def _get(
        self, stage: str, label: str, inputs: list[Any], compute: Compute, shared: bool = True
    ) -> Stored:
        label = f"seed {self.seed}, {label}"
        return self.ground.store.get(stage, [self.seed, inputs], label, compute, shared)

    def _load(self, model: Stored) -> Recommender:
        return self.setting.blueprint.model(as_tensors(model.arrays))

    def _tuned(self, stage: str, label: str, mix: np.ndarray, budget: Budget) -> Stored:
        def compute(monitor: Monitor) -> Output:
            model = self._load(self.initial)
            return _trained(model, tune(model, self.setting, mix, budget, monitor), budget)

        return self._get(stage, label, [self._basis, self.initial.digest, mix, budget], compute)

    def _against_teachers(self, stage: str, label: str, model: Stored, requests: int) -> Stored:
        def compute(monitor: Monitor) -> Output:
            teachers = [self._load(teacher) for teacher in self.teachers]
            sums, departure = measure_discrepancies(
                self._load(model), teachers, self.setting, requests, monitor
            )
            return as_arrays({"sums": sums, "departure": departure}), {"requests": requests}

        digests = [each.digest for each in (model, *self.teachers)]
        return self._get(stage, label, [self._basis, digests, requests], compute)

    def _average(self, _: Monitor) -> Output:
        weights = [as_tensors(teacher.arrays) for teacher in self.teachers]
        average = weight_average(weights, self.ground.importance.tolist())
        return as_arrays(average), {"curve": [], "requests": 0}

    def _distilled(self, name: str, own: OwnArm | None) -> Stored:
        arm, settings = own.arm if own else DISTILLING_ARMS[name], arm_settings(self.spec, name)
        calibration, departure = self.calibration, self.discrepancies.arrays["departure"]

        def compute(monitor: Monitor) -> Output:
            initial, teachers = self._load(self.initial), [*map(self._load, self.teachers)]
            student = self._load(self.initial)
            faculty = Faculty(
                initial, teachers, self.objectives, calibration, torch.tensor(departure)
            )
            curve = Distillation(student, faculty, arm, self.setting, settings).run(monitor)
            return _trained(student, curve, settings.budget)

        inputs = [
            [self._basis, self.initial.digest, self._faculty_inputs, self.objectives],
            [name, own and own.version, settings.model_dump()],
            is_calibrated(name) and self.discrepancies.digest,
        ]
        return self._get("distill", name, inputs, compute)


def _trained(model: Recommender, curve: Curve, budget: Budget) -> Output:
    return as_arrays(model.state_dict()), {"curve": curve, "requests": budget.requests}
