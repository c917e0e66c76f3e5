"""Layers for which PyTorch's usual CPU kernel is slow at our sizes. GPUs get the usual ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

FEW_QUERIES = 256  # with fewer, an operation costs more to call than to run
MANY_POSITIONS = 64  # from here on, the fused attention kernel gains by not storing its scores
VECTOR = 16  # floats; a softmax along a shorter last axis runs in scalar code
EPSILON = 1e-5  # PyTorch's own, for layer normalisation
MANY_ROWS = 1024  # with fewer, the faster kernels take longer to set up than they save
# oneDNN compiles a kernel for each new shape, and in training the shapes change with every batch.
MANY_TRAINING_ROWS = 4096
BLOCK_ROWS = 4096  # so that a block's activations stay in the cache
MANY_VALUES = 8192  # to select from
LOWEST = -1e37  # far below any score, with room in float32 for twice as much
# PyTorch's float32 products go to MKL, which leaves half of an AMD core's AVX-512 width unused.
USE_ONEDNN = torch.backends.cpu.get_cpu_capability() == "AVX512" and hasattr(
    torch.ops.mkldnn, "_linear_pointwise"
)


def linear(inputs: Tensor, weight: Tensor, added: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T` for `[row, feature]` inputs, plus a residual or a bias."""
    if _suits_onednn(inputs):
        run = _OneDnnLinear.apply if torch.is_grad_enabled() else _onednn_linear
        product = run(inputs, weight)
        return product if added is None else product.add_(added)
    if added is None:
        return functional.linear(inputs, weight)
    return torch.addmm(added, inputs, weight.T)


def linear_relu(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if _suits_onednn(inputs) and not torch.is_grad_enabled():
        return _onednn_linear(inputs, weight, bias, "relu")
    return linear(inputs, weight, bias).relu_()


def _suits_onednn(inputs: Tensor) -> bool:
    many = MANY_TRAINING_ROWS if torch.is_grad_enabled() else MANY_ROWS
    return USE_ONEDNN and inputs.is_cpu and inputs.shape[0] >= many


def _onednn_linear(
    inputs: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _onednn_linear(inputs, weight)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            _onednn_linear(gradient, weight.T.contiguous()) if needed[0] else None,
            gradient.T @ inputs if needed[1] else None,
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
    (batch, heads, count, _), key_count = queries.shape, keys.shape[2]
    suits_fused = batch * count < FEW_QUERIES or min(count, key_count) >= MANY_POSITIONS
    # The CPU's fused kernel takes neither dropout nor a bias with a gradient.
    if not queries.is_cpu or (suits_fused and not rate and not bias.requires_grad):
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, bias.to(queries.dtype), rate, scale=scale
        )
        return mixed.transpose(1, 2).flatten(2)

    def scores(rows: Tensor, columns: Tensor, bias: Tensor) -> Tensor:
        products = torch.bmm(rows.flatten(0, 1), columns.flatten(0, 1).mT)
        return torch.add(bias.contiguous(), products.unflatten(0, (batch, heads)), alpha=scale)

    if key_count < VECTOR:
        weights = scores(keys, queries, bias.mT).softmax(2).mT
    else:
        weights = scores(queries, keys, bias).softmax(3)
    mixed = torch.bmm(dropout(weights, rate).flatten(0, 1), values.flatten(0, 1))
    return mixed.unflatten(0, (batch, heads)).transpose(1, 2).flatten(2)


def by_head(table: Tensor) -> Tensor:
    """`[batch, position, head, size]` as `attention` takes it. A CPU would copy it at each use."""
    table = table.transpose(1, 2)
    return table.contiguous() if table.is_cpu else table


def layer_norm(hidden: Tensor) -> Tensor:
    """Over the last axis, with no weights."""
    width = hidden.shape[-1]
    if not hidden.is_cpu or hidden.requires_grad or hidden.numel() < MANY_ROWS * width:
        return functional.layer_norm(hidden, (width,), eps=EPSILON)
    centred = hidden - hidden.mean(-1, keepdim=True)
    variance = torch.linalg.vector_norm(centred, dim=-1, keepdim=True).square_().div_(width)
    return centred.mul_(variance.add_(EPSILON).rsqrt_())


def largest(values: Tensor, count: int) -> Tensor:
    """`[row, count]`: where each row's largest values are, in any order."""
    rows, columns = values.shape
    if not values.is_cpu or rows * columns < MANY_VALUES:
        return values.topk(count, sorted=False).indices
    # NumPy's selection is vectorised, but slow where many values are equal, as those at -inf are.
    distinct = np.maximum(values.numpy(), LOWEST * np.linspace(1, 2, columns, dtype=np.float32))
    return torch.from_numpy(distinct.argpartition(columns - count)[:, columns - count :].copy())


def in_blocks(function: Callable[..., Tensor], *columns: Tensor) -> Tensor:
    """`function(*columns)`, where each row of the result depends on that row of `columns` alone."""
    rows = columns[0].shape[0]
    if not columns[0].is_cpu or rows <= BLOCK_ROWS:
        return function(*columns)
    *blocks, rest = zip(*(each.split(BLOCK_ROWS) for each in columns), strict=True)
    extra = -len(rest[0]) % MANY_ROWS  # rows done twice, so that oneDNN meets few shapes
    last = function(*(each[rows - len(rest[0]) - extra :] for each in columns))[extra:]
    return torch.cat([*(function(*block) for block in blocks), last])
