"""Distilling arms, each on rollouts of its own student as it is at each step.

Arms train together so that each batch is built, and encoded by the teachers, only once. Nothing
else passes between them, so an arm ends the same in any company.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from klmopd_cli.distill.calibration import Calibration
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Curve, Gradient, Learner, adam, differentiate, summed
from klmopd_cli.engine.loop import optimise
from klmopd_cli.models.recommender import Encoded, Recommender
from klmopd_cli.spec.resolved import ResolvedArm
from klmopd_cli.training.arms import Arm, Rollouts
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.distillation_batches import DistillationBatches, RolloutBatch
from klmopd_cli.training.further_arms.baskets import Baskets
from klmopd_cli.training.further_arms.expected_weight import fit_expected_weight
from klmopd_cli.training.further_arms.guidance import pointer_guide
from klmopd_cli.training.rollouts import encode_for_rollouts, sample_ids

T = TypeVar("T")


@dataclass(frozen=True)
class FrozenModels:
    initial: Recommender
    teachers: Sequence[Recommender]
    names: Sequence[str]  # of the teachers' objectives
    calibration: Calibration
    usual_logit_shift: Tensor
    teaching: TrainContext | None = None  # the teachers' context, if not the student's


class Student(NamedTuple):
    model: Recommender
    arm: Arm
    settings: ResolvedArm
    checkpointer: Checkpointer


class _Encodings(NamedTuple):
    inputs: RolloutBatch
    teachers: list[Encoded]
    initial: Encoded | None  # if the arms need it


def sharing_key(arm: Arm, settings: ResolvedArm) -> Hashable:
    """Arms with equal keys can train together, and their steps cost the same."""
    needs = (arm.needs_initial, arm.needs_expected_weight, arm.needs_rewards)
    alone = arm.loss if arm.is_custom else None  # so that its errors stop no other arm
    return settings.steps, settings.batch_size, settings.rollouts, needs, alone


def kl_quantities(names: Sequence[str], levels: int) -> list[str]:
    """What `curves.csv` calls the entries of `kl_values`."""
    by_level = (f"kl/{name}/{level}" for name in names for level in range(1, levels + 1))
    return [*(f"kl/{name}" for name in names), *by_level]


def kl_values(reverse_kl: Tensor) -> Tensor:
    """From `[teacher, level]`."""
    return torch.cat([reverse_kl.sum(1), reverse_kl.flatten()])


class Distillation:
    """The students must have one `sharing_key`."""

    def __init__(
        self, students: Sequence[Student], frozen: FrozenModels, context: TrainContext
    ) -> None:
        self._students, self._context, self._prior = students, context, context.factory.prior
        self._arm, settings = students[0].arm, students[0].settings
        self._names, self._budget = frozen.names, settings.budget
        self._rollouts = settings.rollouts or 1
        self._teachers, self._initial = frozen.teachers, frozen.initial
        teaching = frozen.teaching or context
        self._teachers_prior = teaching.factory.prior
        self._expected_weight = None
        if self._arm.needs_expected_weight:
            self._expected_weight = fit_expected_weight(frozen.teachers, teaching)
        own_teaching = None if teaching.factory is context.factory else teaching
        baskets = Baskets(context) if self._arm.needs_rewards else None
        self.batch_of = DistillationBatches(
            context, self._budget, self._rollouts, own_teaching, baskets
        )
        self._calibration = Calibration(
            *(value.float().to(context.device) for value in vars(frozen.calibration).values())
        )
        self._importance = torch.from_numpy(context.importance).float().to(context.device)
        self._usual_logit_shift = frozen.usual_logit_shift.float().to(context.device)
        self._absent = torch.empty(0, device=context.device)

    def run(self) -> list[Curve]:
        logged = kl_quantities(self._names, self._prior.trie.levels)
        learners = []
        for model, _, settings, checkpointer in self._students:
            # Without dropout: the rollouts must come from the student that will be served.
            optimiser = adam(model.eval(), settings.budget.learning_rate)
            learners.append(Learner(model, optimiser, self._budget.steps, checkpointer, logged))
        context = self._context
        if context.side_by_side and len(self._chunks(self.batch_of.parts)) == 1:
            # The frozen models wait for no update, so a spare core encodes for them ahead.
            return optimise(learners, self._encoded_batch_of, self._gradients)
        return optimise(
            learners,
            self.batch_of,
            self.gradients_of,
            side_by_side=context.side_by_side,
            capture=not self._arm.is_custom,
        )

    def gradients_of(self, step: tuple[RolloutBatch, ...]) -> tuple[Gradient, ...]:
        """For each student."""
        chunks, totals = self._chunks(step), None
        if len(chunks) > 1:
            # A step's statistics are needed before any gradient, so its IDs are sampled twice.
            totals = [self._statistics_ahead(student, chunks) for student in self._students]

        def of_chunk(chunk: Sequence[RolloutBatch]) -> tuple[Gradient, ...]:
            return self._gradients(list(threads.side_by_side(self._encode_frozen, chunk)), totals)

        return reduce(
            lambda a, b: tuple(map(summed, zip(a, b, strict=True))), map(of_chunk, chunks)
        )

    def _chunks(self, micro_batches: Sequence[T]) -> list[Sequence[T]]:
        """As many in each as fit in memory."""
        size = self._context.max_queries // self._context.micro_batch_size
        return [micro_batches[at : at + size] for at in range(0, len(micro_batches), size)]

    def _encoded_batch_of(self, step: int) -> list[_Encodings]:
        return [self._encode_frozen(inputs) for inputs in self.batch_of(step)]

    def _gradients(
        self, encodings: list[_Encodings], totals: Sequence[Tensor | None] | None = None
    ) -> tuple[Gradient, ...]:
        pairs = list(zip(self._students, totals or [None] * len(self._students), strict=True))
        return tuple(threads.side_by_side(lambda pair: self._gradient(*pair, encodings), pairs))

    @torch.no_grad()
    def _encode_frozen(self, inputs: RolloutBatch) -> _Encodings:
        batch, initial = inputs.teachers_batch or inputs.batch, None
        teachers = [
            encode_for_rollouts(each, self._teachers_prior, batch, self._rollouts)
            for each in self._teachers
        ]
        if self._arm.needs_initial:
            initial = encode_for_rollouts(self._initial, self._prior, inputs.batch, self._rollouts)
        return _Encodings(inputs, teachers, initial)

    def _gradient(
        self, student: Student, totals: Tensor | None, encodings: list[_Encodings]
    ) -> Gradient:
        """Without `totals`, `encodings` must be all of the step's."""
        roll_out, kept = partial(self._roll_out, student), None
        if student.arm.statistics and totals is None:
            kept = list(threads.side_by_side(roll_out, encodings))
            inputs = (each.inputs for each in encodings)
            totals = _sum_statistics(student.arm, zip(kept, inputs, strict=True))

        def of_micro_batch(index: int) -> Gradient:
            rollouts = kept[index] if kept else roll_out(encodings[index])
            if totals is not None:
                rollouts.totals = totals
            share = encodings[index].inputs.weight / (self._budget.batch_size * self._rollouts)
            loss = student.arm.loss(rollouts).sum() * share
            distances = rollouts.reverse_kl.detach().sum(1) * share
            return differentiate(student.model, loss, kl_values(distances))

        return summed(threads.side_by_side(of_micro_batch, range(len(encodings))))

    @torch.no_grad()
    def _statistics_ahead(
        self, student: Student, chunks: Sequence[Sequence[RolloutBatch]]
    ) -> Tensor | None:
        if student.arm.statistics is None:
            return None

        def roll_out(inputs: RolloutBatch) -> tuple[Rollouts, RolloutBatch]:
            return self._roll_out(student, self._encode_frozen(inputs)), inputs

        parts = (each for chunk in chunks for each in threads.side_by_side(roll_out, chunk))
        return _sum_statistics(student.arm, parts)

    def _roll_out(self, student: Student, encodings: _Encodings) -> Rollouts:
        (inputs, teachers, initial), model = encodings, student.model
        encoded = encode_for_rollouts(model, self._prior, inputs.batch, self._rollouts)
        expected_weight, guide, rewards = self._absent, None, self._absent
        if self._expected_weight:
            summaries = torch.cat([each.history.summary.float() for each in teachers], dim=1)
            expected_weight = self._expected_weight(summaries).exp()[inputs.batch.query_request].T
        if student.arm.is_guided and encoded.mixture is None:
            weights = self._importance[:, None] * expected_weight
            guide = pointer_guide(teachers, weights, inputs.guide_noise, self._prior.trie.items)
        ids, beams = sample_ids(model, self._prior, encoded, inputs.noise, guide)
        with torch.no_grad():
            their_ids = ids.read_in(self._teachers_prior, teachers[0].history.batch)
            readers = zip(self._teachers, teachers, strict=True)
            theirs = torch.stack([m.next_token_log_probs(own, their_ids) for m, own in readers])
            at_start = self._initial.next_token_log_probs(initial, ids) if initial else self._absent
        if inputs.basket_rows:
            rewards = inputs.basket_rows.rewards(beams.items()[:, 0])
            rewards = rewards.reshape(len(teachers), -1, self._rollouts)
        return Rollouts(
            student=model.next_token_log_probs(encoded, ids),
            teachers=theirs,
            tokens=ids.tokens,
            calibration=self._calibration,
            importance=self._importance,
            initial=at_start,
            usual_logit_shift=self._usual_logit_shift,
            expected_weight=expected_weight,
            rewards=rewards,
            totals=self._absent,
            gamma=student.settings.gamma or 1.0,
        )


@torch.no_grad()
def _sum_statistics(arm: Arm, parts: Iterable[tuple[Rollouts, RolloutBatch]]) -> Tensor | None:
    if arm.statistics is None:
        return None
    # On a copy, so that nothing is cached without its gradient.
    sums = [arm.statistics(replace(rollouts)) * inputs.weight for rollouts, inputs in parts]
    return distributed.all_reduce(torch.stack(sums).sum(0))
