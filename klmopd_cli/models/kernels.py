"""Layers for which PyTorch's usual CPU kernel is slow at our sizes. GPUs get the usual ones."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FEW_KEYS = 32  # with fewer, the fused attention kernel spends its time in scalar code
MANY_ROWS = 1024  # with fewer, oneDNN takes longer to set up than it saves
# PyTorch's float32 products go to MKL, which leaves half of an AMD core's AVX-512 width unused.
USE_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def linear(inputs: Tensor, weight: Tensor, residual: Tensor | None = None) -> Tensor:
    """`residual + inputs @ weight.T`, for `[row, feature]` inputs."""
    if USE_ONEDNN and inputs.is_cpu and len(inputs) >= MANY_ROWS:
        return _OneDnnLinear.apply(inputs, weight, residual)
    if residual is None:
        return functional.linear(inputs, weight)
    return torch.addmm(residual, inputs, weight.T)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, residual: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        if residual is None:
            return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")
        return torch.ops.mkldnn._linear_pointwise.binary(inputs, residual, weight, None, "add")

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            linear(gradient.contiguous(), weight.T.contiguous()) if needed[0] else None,
            gradient.T @ inputs if needed[1] else None,
            gradient if needed[2] else None,
        )


def dropout(values: Tensor, rate: float) -> Tensor:
    """On a CPU, one 64-bit draw decides four values: several times faster than a draw each."""
    if not rate or not values.is_cpu:
        return functional.dropout(values, rate)
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    uniform = draws.view(torch.int16)[: values.numel()].view(values.shape).to(values.dtype)
    return values * uniform.ge_((rate - 0.5) * 2**16).div_(1 - rate)


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float, rate: float = 0.0
) -> Tensor:
    """Inputs are `[batch, head, position, size]`, and the result `[batch, query, head * size]`."""
    # The CPU's fused kernel also takes neither dropout nor a bias with a gradient.
    if not queries.is_cpu or not (keys.shape[2] < FEW_KEYS or rate or bias.requires_grad):
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, bias.to(queries.dtype), rate, scale=scale
        )
    elif keys.shape[2] < queries.shape[2]:  # a softmax is vectorised along the last axis
        weights = ((keys * scale) @ queries.mT).add_(bias.mT).softmax(-2)
        mixed = dropout(weights, rate).mT @ values
    else:
        weights = ((queries * scale) @ keys.mT).add_(bias).softmax(-1)
        mixed = dropout(weights, rate) @ values
    return mixed.transpose(1, 2).flatten(2)
