"""Distilling one arm, on rollouts of the student as it is at each step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.distill.calibration import Calibration
from klmopd_cli.engine import processes, threads
from klmopd_cli.engine.checkpoints import Monitor
from klmopd_cli.engine.loop import Curve, Part, adam, optimise
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.spec.training import ArmSpec
from klmopd_cli.training.arms import Arm, Rollouts
from klmopd_cli.training.demand import Baskets, fit_demand
from klmopd_cli.training.repeats import Repeats
from klmopd_cli.training.rollouts import roll_out
from klmopd_cli.training.setting import Setting

PASSES = 2  # over the middle window, at least, before a history is drawn twice in a step
MIN_HISTORIES = 128  # in a step


@dataclass(frozen=True)
class Faculty:
    """All that is frozen while a student learns."""

    initial: Recommender
    teachers: Sequence[Recommender]
    names: Sequence[str]
    calibration: Calibration
    usual_departure: Tensor


def kl_quantities(reverse_kl: Tensor, names: Sequence[str]) -> dict[str, Tensor]:
    """`[teacher, position]` under the names of `curves.csv`."""
    quantities = {}
    for name, positions, total in zip(names, reverse_kl, reverse_kl.sum(1), strict=True):
        quantities[f"kl/{name}"] = total
        quantities |= {f"kl/{name}/{place}": value for place, value in enumerate(positions, 1)}
    return quantities


class Distillation:
    def __init__(
        self,
        student: Recommender,
        faculty: Faculty,
        arm: Arm,
        setting: Setting,
        settings: ArmSpec,
    ) -> None:
        self._student, self._faculty, self._arm = student, faculty, arm
        self._setting, self._budget = setting, settings.budget
        self._gamma, self._group = settings.gamma or 1.0, settings.rollouts or 1
        self._at_once = setting.at_once(self._budget.batch_size)
        # A history that is due many times is drawn several times in a row, and encoded once.
        due = self._budget.requests // len(setting.middle_requests)
        self._draws = min(max(due // PASSES, 1), max(self._budget.batch_size // MIN_HISTORIES, 1))
        self._shuffle = setting.shuffle(np.repeat(setting.middle_requests, self._draws), "distill")
        self._demand = fit_demand(faculty.teachers, setting) if arm.needs_demand else None
        # Teachers that copy have learned their repeats already.
        lacks_repeats = arm.needs_repeats and not setting.blueprint.spec.copy_history
        self._repeats = Repeats(faculty.teachers, setting) if lacks_repeats else None
        self._baskets = Baskets(setting) if arm.needs_rewards else None
        device = setting.batcher.device
        self._calibration = Calibration(
            *(value.float().to(device) for value in vars(faculty.calibration).values())
        )
        self._importance = setting.batcher.tensor(setting.importance.astype(np.float32))
        self._usual_departure = faculty.usual_departure.float().to(device)

    def run(self, monitor: Monitor) -> Curve:
        # Without dropout: the rollouts must come from the student that will be served.
        optimiser = adam(self._student.eval(), self._budget.learning_rate)
        steps = self._budget.steps
        return optimise(self._student, optimiser, self.parts_of, steps, monitor, self._at_once)

    def parts_of(self, step: int) -> list[Part]:
        stream, salt = self._setting.start_step("distill", step)
        requests = self._shuffle.take(step, self._budget.batch_size) // self._draws
        shape = (len(requests), self._group, self._setting.blueprint.shape.levels)
        noise = stream.random(shape, dtype=np.float32)
        shares = list(self._setting.shares(len(requests), self._at_once, self._group))
        samplers = [
            partial(self._roll_out, requests[part], noise[part], salt) for part, _ in shares
        ]
        kept: list[Rollouts] = []
        totals = None
        if statistics := self._arm.statistics:
            # The whole step's statistics are needed before any gradient. Where its rollouts do
            # not fit in memory together, they are sampled twice.
            if len(shares) == self._at_once:
                kept = list(threads.run(samplers, self._at_once))
            with torch.no_grad():
                # On a copy, so that nothing is cached without its gradient.
                drawn = kept or threads.run(samplers, self._at_once)
                sums = [statistics(replace(r)) * n for r, (_, n) in zip(drawn, shares, strict=True)]
            totals = processes.total(torch.stack(sums).sum(0))

        def quantities(index: int) -> dict[str, Tensor]:
            rollouts = kept[index] if kept else samplers[index]()
            if totals is not None:
                rollouts.totals = totals
            share = shares[index][1] / (len(requests) * self._group)
            loss = self._arm.loss(rollouts).sum() * share
            distances = rollouts.reverse_kl.detach().sum(1) * share
            return {"loss": loss} | kl_quantities(distances, self._faculty.names)

        return [partial(quantities, index) for index in range(len(shares))]

    def _roll_out(self, requests: np.ndarray, noise: np.ndarray, salt: int) -> Rollouts:
        setting, faculty, count = self._setting, self._faculty, len(self._faculty.teachers)
        requests = np.repeat(requests, self._group)
        rows = setting.middle_requests[requests]
        sampled = roll_out(
            self._student,
            [*faculty.teachers, *[faculty.initial] * self._arm.needs_initial],
            setting.blueprint.catalogue,
            setting.batcher.for_rollouts(rows, salt),
            setting.batcher.tensor(noise.reshape(len(requests), -1)),
        )
        summaries = torch.cat(sampled.summaries[:count], dim=1)
        absent, nothing = sampled.tokens.new_empty(0), sampled.others.new_zeros(1, 1, 1, 1)
        rewards = self._baskets.rewards(requests, sampled.items) if self._baskets else None
        return Rollouts(
            student=sampled.sampler,
            teachers=sampled.others[:count],
            tokens=sampled.tokens,
            calibration=self._calibration,
            importance=self._importance,
            initial=sampled.others[-1] if self._arm.needs_initial else absent,
            usual_departure=self._usual_departure,
            demand=self._demand(summaries).exp().T if self._demand else absent,
            repeats=self._repeats.masses(rows, sampled.tokens) if self._repeats else nothing,
            rewards=absent if rewards is None else rewards.view(count, -1, self._group),
            totals=absent,
            gamma=self._gamma,
        )
