"""A model in training: its optimiser, what it has logged, and its checkpoint."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from klmopd_cli.engine import distributed
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.errors import DivergedError
from klmopd_cli.spec.training import HELD_OUT_LOSS

CURVE_POINTS = 20
WARMUP_SHARE = 0.05
WEIGHT_DECAY = 0.05
BETAS = (0.9, 0.98)  # stages are a few hundred steps long, so the second moment must adapt quickly
MAX_GRADIENT_NORM = 1.0

Curve = list[tuple[int, str, float]]  # step, quantity, and its mean since the point before


class Gradient(NamedTuple):
    """It is summed over micro-batches and processes, so a loss is divided by the step's size."""

    quantities: Tensor  # [quantity] the loss, then what else is logged
    values: Tensor  # all parameters' gradients end to end, or a lone parameter's sparse one


def differentiate(model: nn.Module, loss: Tensor, *logged: Tensor) -> Gradient:
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    quantities = torch.cat([each.detach().float().flatten() for each in (loss, *logged)])
    if gradients[0].is_sparse:
        return Gradient(quantities, gradients[0])
    return Gradient(quantities, torch.cat([gradient.flatten() for gradient in gradients]))


def steps_taken(curve: Curve) -> int:
    """Fewer than the budget's, if the stage stopped early."""
    return max(step for step, _, _ in curve)


def summed(gradients: Iterable[Gradient]) -> Gradient:
    return reduce(lambda total, each: Gradient(*map(torch.add, total, each)), gradients)


def adam(model: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """A model's `lr_multipliers`, if it has them, scale the rate of its children by name."""
    multipliers = getattr(model, "lr_multipliers", {})
    members: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        decay = WEIGHT_DECAY if parameter.ndim > 1 else 0.0
        multiplier = multipliers.get(name.partition(".")[0], 1.0)
        members.setdefault((multiplier, decay), []).append(parameter)
    # AdamW multiplies the decay by the rate, so the multiplier is divided out.
    groups = [
        {"params": parameters, "lr_multiplier": multiplier, "weight_decay": decay / multiplier}
        for (multiplier, decay), parameters in members.items()
    ]
    return torch.optim.AdamW(groups, learning_rate, BETAS, fused=True)


class Learner:
    """It starts from the checkpoint, if there is one."""

    def __init__(
        self,
        model: nn.Module,
        optimiser: torch.optim.Optimizer,
        steps: int,
        checkpointer: Checkpointer,
        logged: Sequence[str] = (),
    ) -> None:
        self._model, self._optimiser, self._names = model, optimiser, ["loss", *logged]
        self.steps, self.done, self.checkpointer = steps, 0, checkpointer
        self.held_out: list[tuple[int, float]] = []  # steps taken, and the loss then
        self._skipped = 0  # `done` counts these steps too
        self._parameters = list(model.parameters())
        self.device = self._parameters[0].device
        self._trace = torch.zeros(steps, len(self._names), device=self.device)
        if saved := checkpointer.load():
            self._resume(*saved)

    def update(self, gradient: Gradient) -> None:
        quantities, values = map(distributed.all_reduce, gradient)
        self._trace[self._taken] = quantities
        if values.is_sparse:
            self._parameters[0].grad = values
        else:
            norm = values.norm()
            self._trace[self._taken, 0].add_(norm * 0)  # so that a NaN gradient shows in the loss
            torch.div(values, (norm / MAX_GRADIENT_NORM).clamp(min=1), out=self._gradient)
        rate = self._optimiser.defaults["lr"]
        for group in self._optimiser.param_groups:
            group["lr"] = rate * group.get("lr_multiplier", 1) * _schedule(self.done, self.steps)
        self._optimiser.step()
        self.done += 1

    def log_held_out(self, loss: float) -> None:
        self.held_out.append((self._taken, loss))

    def skip_to(self, step: int) -> None:
        self._skipped, self.done = self._skipped + step - self.done, step

    @property
    def _taken(self) -> int:
        return self.done - self._skipped

    @cached_property
    def _gradient(self) -> Tensor:
        """The parameters' `grad` are views of it."""
        sizes = [parameter.numel() for parameter in self._parameters]
        flat = self._parameters[0].new_zeros(sum(sizes))
        for parameter, piece in zip(self._parameters, flat.split(sizes), strict=True):
            parameter.grad = piece.view_as(parameter)
        return flat

    def stop_if_diverged(self) -> None:
        """It waits for the device."""
        faulty = (~self._trace[:, 0].isfinite()).nonzero()
        if len(faulty):
            raise DivergedError(
                f"{self.checkpointer.label}: the loss or its gradient turned NaN or infinite at "
                f"step {int(faulty[0]) + 1}; nothing from this stage was stored. "
                "Try a lower learning_rate"
            )

    def curve(self) -> Curve:
        stride = -(-self._taken // CURVE_POINTS)
        trace = self._trace[: self._taken].cpu().T.contiguous()
        columns = dict(zip(self._names, trace, strict=True))
        return [(step, HELD_OUT_LOSS, loss) for step, loss in self.held_out] + [
            (index * stride + len(span), name, float(span.mean()))
            for name in sorted(columns)
            for index, span in enumerate(columns[name].split(stride))
        ]

    def save(self) -> None:
        tensors = {f"model:{name}": value for name, value in self._model.state_dict().items()}
        for index, state in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser:{index}.{name}": torch.as_tensor(state[name]) for name in state}
        for name, column in zip(self._names, self._trace.T, strict=True):
            tensors[f"trace:{name}"] = column.contiguous()
        facts = {"step": self.done, "skipped": self._skipped, "held_out": self.held_out}
        self.checkpointer.save(tensors, facts)

    def _resume(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        groups: dict[str, dict[str, Tensor]] = {"model": {}, "optimiser": {}, "trace": {}}
        for key, value in tensors.items():
            kind, _, name = key.partition(":")
            groups[kind][name] = value
        self._model.load_state_dict(groups["model"])
        moments: dict[int, dict[str, Any]] = {}
        for key, value in groups["optimiser"].items():
            index, _, name = key.partition(".")
            # A step count goes back as a number, from which each optimiser makes its own kind.
            moments.setdefault(int(index), {})[name] = int(value) if name == "step" else value
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self._trace.copy_(torch.stack([groups["trace"][name] for name in self._names], dim=1))
        self.done, self._skipped = facts["step"], facts["skipped"]
        self.held_out = [(step, loss) for step, loss in facts["held_out"]]


def _schedule(step: int, steps: int) -> float:
    """A short linear warm-up, then a linear fall to zero."""
    rising, falling = (step + 1) / max(WARMUP_SHARE * steps, 1), (steps - step) / steps
    return min(rising, falling * (1 + WARMUP_SHARE), 1.0)
