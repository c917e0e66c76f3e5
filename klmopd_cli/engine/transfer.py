"""Nested tuples of tensors as one flat buffer, which goes to the device in a single copy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

ALIGNMENT = 256  # bytes, as a tensor of its own would have: kernels are chosen by it

T = TypeVar("T")


@dataclass(frozen=True)
class _Span:
    dtype: torch.dtype
    shape: tuple[int, ...]
    start: int
    stop: int

    def of(self, buffer: Tensor) -> Tensor:
        return buffer[self.start : self.stop].view(self.dtype).view(self.shape)


class Packed(NamedTuple):
    layout: Any  # the tuples with a `_Span` for each tensor; equal for equal shapes, and hashable
    buffer: Tensor  # [byte]


def map_leaves(kind: type[T], function: Callable[[T], Any], tree: Any) -> Any:
    """`tree` with `function` applied to each leaf of type `kind`."""
    if isinstance(tree, kind):
        return function(tree)
    if not isinstance(tree, tuple):
        return tree
    children = [map_leaves(kind, function, child) for child in tree]
    return type(tree)(*children) if hasattr(tree, "_fields") else tuple(children)


def to_device(tree: T, device: torch.device) -> T:
    """A copy for each tensor, for work that is done only once."""
    return map_leaves(Tensor, lambda tensor: tensor.to(device), tree)


def new_buffer(size: int, pinned: bool) -> Tensor:
    """A GPU copies from pinned memory several times faster."""
    return torch.empty(size, dtype=torch.uint8, pin_memory=pinned)


def pack(tree: Any, pinned: bool = False) -> Packed:
    spans: list[tuple[_Span, Tensor]] = []
    size = 0

    def reserve(tensor: Tensor) -> _Span:
        nonlocal size
        span = _Span(tensor.dtype, tuple(tensor.shape), size, size + tensor.nbytes)
        spans.append((span, tensor))
        size = span.stop + -span.stop % ALIGNMENT
        return span

    layout = map_leaves(Tensor, reserve, tree)
    buffer = new_buffer(size, pinned)
    for span, tensor in spans:
        span.of(buffer).copy_(tensor)
    return Packed(layout, buffer)


def unpack(layout: Any, buffer: Tensor) -> Any:
    """Views of `buffer`, which may have moved to another device."""
    return map_leaves(_Span, lambda span: span.of(buffer), layout)
