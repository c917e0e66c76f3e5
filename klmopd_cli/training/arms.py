"""The distilling arms. Each is a loss on a step's rollouts, one value per request."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from klmopd_cli.distill.calibration import Calibration
from klmopd_cli.distill.divergence import kl, logit_shift, mixture, teacher_weights, weighted_sum
from klmopd_cli.spec.systems import Kind, names_of


@dataclass
class Rollouts:
    """What a loss sees. The logits are normalised, so they are log-probabilities too."""

    student: Tensor  # [request, position, token] the only one with a gradient
    teachers: Tensor  # [teacher, request, position, token]
    tokens: Tensor  # [request, position] sampled from the student, unless the arm `is_guided`
    calibration: Calibration  # its weights already allow for `importance`
    importance: Tensor  # [teacher] sums to 1
    # The rest is there for the arms that ask for it.
    initial: Tensor  # [request, position, token]
    usual_logit_shift: (
        Tensor  # [teacher] the mean of `logit_shift` on the initial student's rollouts
    )
    expected_weight: Tensor  # [teacher, request] the objective's expected weight, over its mean
    rewards: Tensor  # [teacher, history, rollout] the weight of the rows that a rollout hit
    totals: Tensor  # the arm's `statistics`, summed over the whole step
    gamma: float

    @cached_property
    def reverse_kl(self) -> Tensor:
        """KL(student || teacher): `[teacher, request, position]`."""
        return kl(self.student, self.teachers)

    @property
    def sampled_log_probs(self) -> Tensor:
        return self.student.gather(2, self.tokens[..., None])[..., 0]


@dataclass(frozen=True)
class Arm:
    loss: Callable[[Rollouts], Tensor]
    statistics: Callable[[Rollouts], Tensor] | None = None  # sums over a part's requests
    needs_initial: bool = False
    needs_expected_weight: bool = False
    is_guided: bool = False  # some rollouts follow the teachers' pointers, if the student has none
    needs_rewards: bool = False
    is_custom: bool = False  # a researcher's own, which may do what a CUDA graph cannot


def kl_mopd(r: Rollouts) -> Tensor:
    return weighted_sum(r.reverse_kl, r.calibration.weights)


def mopd(r: Rollouts) -> Tensor:
    return weighted_sum(r.reverse_kl, r.importance[:, None])


def forward_kl(r: Rollouts) -> Tensor:
    return weighted_sum(kl(r.teachers, r.student), r.calibration.weights)


def dynamic_weights(r: Rollouts) -> Tensor:
    return weighted_sum(r.reverse_kl, teacher_weights(r.importance[:, None] * r.totals))


def pre_averaged(r: Rollouts) -> Tensor:
    # Of probabilities: a mean of logits would give the very gradient of `kl_mopd`.
    return kl(r.student, mixture(r.teachers, r.calibration.weights[:, None])).sum(1)


def constant_weights(r: Rollouts) -> Tensor:
    return weighted_sum(r.reverse_kl, r.calibration.weights.mean(1, keepdim=True))


def posterior_mixture(r: Rollouts) -> Tensor:
    """The next-token form of one mixture of the teachers over items."""
    chosen = r.teachers.gather(3, r.tokens.expand(len(r.teachers), -1, -1)[..., None])[..., 0]
    prior = (r.importance[:, None] * r.expected_weight).log()[..., None]
    posterior = (prior + chosen.cumsum(2) - chosen).softmax(0)
    return kl(mixture(r.teachers, posterior), r.student).sum(1)


def trust_mopd_style(r: Rollouts) -> Tensor:
    moved = logit_shift(r.teachers, r.initial) / r.usual_logit_shift[:, None, None]
    # Taking shares first keeps a high power finite.
    trust = r.importance[:, None, None] * teacher_weights(moved) ** r.gamma
    return (teacher_weights(trust) * r.reverse_kl).sum((0, 2))


def _advantage(r: Rollouts) -> Tensor:
    spread, mean = torch.std_mean(r.rewards, dim=2, correction=0, keepdim=True)
    standard = torch.where(spread > 1e-6 * mean, (r.rewards - mean) / spread, 0.0)
    return r.importance @ standard.flatten(1)


def _advantage_moments(r: Rollouts) -> Tensor:
    return torch.stack([(_advantage(r) ** power).sum() for power in range(3)])


def smopd_style(r: Rollouts) -> Tensor:
    mean, mean_square = r.totals[1:] / r.totals[0]
    advantage = (_advantage(r) - mean) / (mean_square - mean**2).clamp(min=1e-12).sqrt()
    target = mixture(r.teachers, r.importance[:, None, None])
    return kl(target, r.student).sum(1) - advantage * r.sampled_log_probs.sum(1)


# What an arm needs beside its loss, if anything.
NEEDS: dict[str, dict[str, Any]] = {
    "dynamic-weights": {"statistics": lambda r: r.reverse_kl.sum(1)},
    "posterior-mixture": {"needs_expected_weight": True, "is_guided": True},
    "smopd-style": {"statistics": _advantage_moments, "needs_rewards": True},
    "trust-mopd-style": {"needs_initial": True},
}
DISTILLING_ARMS = {
    name: Arm(globals()[name.replace("-", "_")], **NEEDS.get(name, {}))
    for name in names_of(Kind.DISTILLED)
}


def weight_average(teachers: list[dict[str, Tensor]], importance: list[float]) -> dict[str, Tensor]:
    """The one arm that does not train."""
    return {
        name: torch.stack(
            [share * teacher[name] for share, teacher in zip(importance, teachers, strict=True)]
        ).sum(0)
        for name in teachers[0]
    }
