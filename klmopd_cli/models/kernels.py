"""Layers for which PyTorch's usual CPU kernel is slow at our sizes. GPUs get the usual ones."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

FEW_QUERIES = 256  # with fewer, an operation costs more to call than to run
FEW_KEYS = 32  # with fewer, the fused attention kernel spends its time in scalar code
EPSILON = 1e-5  # PyTorch's own, for layer normalisation
MANY_ROWS = 1024  # with fewer, the faster kernels take longer to set up than they save
# PyTorch's float32 products go to MKL, which leaves half of an AMD core's AVX-512 width unused.
USE_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def linear(inputs: Tensor, weight: Tensor, residual: Tensor | None = None) -> Tensor:
    """`residual + inputs @ weight.T`, for `[row, feature]` inputs."""
    if _suits_onednn(inputs):
        run = _OneDnnLinear.apply if torch.is_grad_enabled() else _onednn_linear
        return run(inputs, weight, residual)
    if residual is None:
        return functional.linear(inputs, weight)
    return torch.addmm(residual, inputs, weight.T)


def linear_relu(inputs: Tensor, weight: Tensor) -> Tensor:
    if _suits_onednn(inputs) and not torch.is_grad_enabled():
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "relu", [], "")
    return linear(inputs, weight).relu_()


def _suits_onednn(inputs: Tensor) -> bool:
    return USE_ONEDNN and inputs.is_cpu and inputs.shape[0] >= MANY_ROWS


def _onednn_linear(inputs: Tensor, weight: Tensor, residual: Tensor | None) -> Tensor:
    if residual is None:
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, None, "none", [], "")
    return torch.ops.mkldnn._linear_pointwise.binary(inputs, residual, weight, None, "add")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, residual: Tensor | None) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _onednn_linear(inputs, weight, residual)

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
    if not rate:
        return values
    if not values.is_cpu:
        return functional.dropout(values, rate)
    draws = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
    uniform = draws.view(torch.int16)[: values.numel()].view(values.shape).to(values.dtype)
    return values * uniform.ge_((rate - 0.5) * 2**16).div_(1 - rate)


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor, scale: float, rate: float = 0.0
) -> Tensor:
    """Inputs are `[batch, head, position, size]`, and the result `[batch, query, head * size]`."""
    count, key_count = queries.shape[2], keys.shape[2]
    suits_fused = len(queries) * count < FEW_QUERIES or count == key_count >= FEW_KEYS
    # The CPU's fused kernel takes neither dropout nor a bias with a gradient.
    if not queries.is_cpu or (suits_fused and not rate and not bias.requires_grad):
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, bias.to(queries.dtype), rate, scale=scale
        )
        return mixed.transpose(1, 2).flatten(2)

    def one_head(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        if key_count < count:  # a softmax is vectorised along the last axis, so that is the longer
            weights = torch.baddbmm(bias.mT, keys, queries.mT, alpha=scale).softmax(1).mT
        else:
            weights = torch.baddbmm(bias, queries, keys.mT, alpha=scale).softmax(2)
        return torch.bmm(dropout(weights, rate), values)

    # Head by head, the products read their inputs where they lie.
    inputs = queries, keys, values, bias.expand(-1, queries.shape[1], -1, -1)
    return torch.cat([*map(one_head, *(each.unbind(1) for each in inputs))], dim=2)


def layer_norm(hidden: Tensor) -> Tensor:
    """Over the last axis, with no weights."""
    width = hidden.shape[-1]
    if not hidden.is_cpu or hidden.requires_grad or hidden.numel() < MANY_ROWS * width:
        return functional.layer_norm(hidden, (width,), eps=EPSILON)
    centred = hidden - hidden.mean(-1, keepdim=True)
    variance = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).square_().div_(width)
    return centred.mul_(variance.add_(EPSILON).rsqrt_())
