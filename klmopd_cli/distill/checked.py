"""The Python interface: it validates its input, then calls the core that the pipeline uses."""

from collections.abc import Sequence
from functools import reduce

import torch
from torch import Tensor

from klmopd_cli.distill.calibration import Calibration, calibration_from, discrepancy_sums
from klmopd_cli.distill.divergence import kl, weighted_sum

TeacherLogits = Tensor | Sequence[Tensor]


class Calibrator:
    """Calibrates batch by batch. Every valid prefix counts equally, however it was batched."""

    def __init__(self) -> None:
        self._sums: Tensor | None = None

    @torch.no_grad()
    def update(
        self, initial_logits: Tensor, teacher_logits: TeacherLogits, mask: Tensor | None = None
    ) -> None:
        """Add a batch of prefixes that were sampled from the initial student."""
        sums = discrepancy_sums(*_log_probs(initial_logits, teacher_logits, mask, torch.float64))
        if self._sums is not None and self._sums.shape != sums.shape:
            raise ValueError(
                f"this batch has {list(sums.shape[1:])} teachers and positions, but earlier ones "
                f"had {list(self._sums.shape[1:])}; pad batches to one length and pass a mask"
            )
        self._sums = sums if self._sums is None else self._sums + sums

    def result(self) -> Calibration:
        if self._sums is None:
            raise ValueError("no batch was added; call update() first")
        names = [f"teacher {index + 1}" for index in range(self._sums.shape[1])]
        return calibration_from(self._sums, names)


def calibrate_weights(
    initial_logits: Tensor, teacher_logits: TeacherLogits, mask: Tensor | None = None
) -> Calibration:
    """The frozen teacher weights, from logits at prefixes sampled from the initial student.

    `initial_logits` is `[B, T, V]`, `teacher_logits` `[J, B, T, V]` and `mask` `[B, T]`.
    Messages count teachers and positions from 1.
    """
    calibrator = Calibrator()
    calibrator.update(initial_logits, teacher_logits, mask)
    return calibrator.result()


def kl_mopd_loss(
    student_logits: Tensor,
    teacher_logits: TeacherLogits,
    weights: Tensor,
    mask: Tensor | None = None,
) -> Tensor:
    """The weighted reverse KL, summed over a request's positions and averaged over all `B`.

    The prefixes must be sampled from the current student. Only the student gets a gradient.
    """
    student, teachers, valid = _log_probs(student_logits, teacher_logits, mask, torch.float32)
    if not valid.any():
        raise ValueError("mask leaves no valid prefix")
    shape = [teachers.shape[0], teachers.shape[2]]
    if not isinstance(weights, Tensor) or list(weights.shape) != shape:
        raise ValueError(f"weights must be a tensor of shape [teachers, positions] = {shape}")
    weights = weights.detach()
    slack = 1e-2 if weights.element_size() < 4 else 1e-4
    if not ((weights >= 0).all() and ((weights.sum(0) - 1).abs() < slack).all()):
        raise ValueError("weights must be non-negative and sum to 1 at each position")
    return weighted_sum(kl(student, teachers), weights).mean()


def _log_probs(
    student: Tensor, teachers: TeacherLogits, mask: Tensor | None, at_least: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Both as log-probabilities, uniform at padding so that it adds 0, and the mask as bool."""
    if not isinstance(student, Tensor) or student.ndim != 3 or not student.numel():
        raise ValueError("the student's logits must be a non-empty tensor of shape [B, T, V]")
    if not isinstance(teachers, Tensor | Sequence) or getattr(teachers, "ndim", 4) != 4:
        raise ValueError("the teachers' logits must be a tensor of shape [J, B, T, V]")
    if len(teachers) < 2:
        raise ValueError(f"two or more teachers are needed, not {len(teachers)}")
    names = ["the student", *(f"teacher {index + 1}" for index in range(len(teachers)))]
    for name, logits in zip(names, [student, *teachers], strict=True):
        if not isinstance(logits, Tensor) or not logits.is_floating_point():
            raise ValueError(f"the logits of {name} must be a floating-point tensor")
        if (logits.shape, logits.device) != (student.shape, student.device):
            raise ValueError(
                f"the logits of {name} are {list(logits.shape)} on {logits.device}, "
                f"but the student's are {list(student.shape)} on {student.device}"
            )
    if mask is None:
        mask = torch.ones(student.shape[:2], dtype=torch.bool)
    if not isinstance(mask, Tensor) or mask.shape != student.shape[:2]:
        raise ValueError(f"mask must be a tensor of shape [B, T] = {list(student.shape[:2])}")
    if not ((mask == 0) | (mask == 1)).all():
        raise ValueError("mask must hold only True and False, or 1 and 0")
    valid = mask.to(student.device, torch.bool)

    stacked = (teachers if isinstance(teachers, Tensor) else torch.stack(list(teachers))).detach()
    dtype = reduce(torch.promote_types, (student.dtype, stacked.dtype, at_least))
    log_p, log_q = (
        torch.where(valid[..., None], logits.to(dtype), 0.0).log_softmax(-1)
        for logits in (student, stacked)
    )
    for name, log_probs in zip(names, [log_p.detach(), *log_q], strict=True):
        # A NaN, a +inf or a row of -inf each turn the whole row into NaN.
        _refuse(log_probs[..., 0].isnan(), f"the logits of {name} hold NaN, +inf or only -inf")
        if log_probs.min().isneginf():
            uncovered = (log_probs.isneginf() & ~log_p.isneginf()).any(-1)
            _refuse(uncovered, f"the KL is infinite: the student has mass where {name} has none")
    return log_p, log_q, valid


def _refuse(faulty: Tensor, problem: str) -> None:
    if faulty.any():
        request, position = faulty.nonzero()[0].tolist()
        raise ValueError(f"{problem}, at position {position + 1} of request {request + 1}")
