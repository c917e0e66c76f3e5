"""Calibration as sums that add up across batches and processes."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from klmopd_cli.distill.divergence import kl, teacher_weights


@dataclass(frozen=True)
class Calibration:
    weights: Tensor  # [teacher, position] alpha
    discrepancy: Tensor  # [teacher, position] the mean KL(initial || teacher)
    standard_error: Tensor  # [teacher, position] of that mean, taking prefixes as independent
    prefixes: Tensor  # [position]


def discrepancy_sums(initial: Tensor, teachers: Tensor, mask: Tensor | None = None) -> Tensor:
    """The count, sum and sum of squares of the prefixes' KL: `[3, teacher, position]`."""
    divergence = kl(initial, teachers)  # [teacher, request, position]
    moments = torch.stack([torch.ones_like(divergence), divergence, divergence.square()])
    return (moments if mask is None else moments * mask).sum(2)


def calibration_from(
    sums: Tensor, teacher_names: Sequence[str], importance: Tensor | None = None
) -> Calibration:
    """`importance` scales each teacher's discrepancy. Equal values give the paper's weights."""
    count, total, squares = sums
    if (count[0] == 0).any():
        position = int((count[0] == 0).nonzero()[0])
        raise ValueError(
            f"position {position + 1} has no valid prefix for {', '.join(teacher_names)}; "
            "calibrate on requests that reach it"
        )
    if (total <= 0).any():
        teacher, position = (total <= 0).nonzero()[0].tolist()
        raise ValueError(
            f"{teacher_names[teacher]} has zero discrepancy at position {position + 1}: "
            "it equals the initial student there, so its weight is undefined"
        )
    mean = total / count
    variance = (squares - count * mean.square()).clamp(min=0) / (count - 1).clamp(min=1)
    weights = teacher_weights(mean if importance is None else mean * importance[:, None])
    return Calibration(weights, mean, (variance / count).sqrt(), count[0].long())
