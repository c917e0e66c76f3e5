"""Replays a function as a CUDA graph, which launches its hundreds of small kernels in one call."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from klmopd_cli.engine.transfer import Packed, map_leaves, unpack

logger = logging.getLogger(__name__)

MAX_GRAPHS = 32  # each holds its inputs and outputs on the device


class _Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    outputs: Any


class Graphs:
    """`compute` takes a batch and returns tuples of tensors.

    It may read other tensors, such as weights, if they are only ever changed in place. It must
    change nothing, and read no value on the host. A shape's first batch runs eagerly, which warms
    it up, and its second is captured. Both ways run the same kernels, so the results are equal.
    """

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self._compute = compute
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._seen: set[Any] = set()
        self._graphs: dict[Any, _Captured] = {}
        self._failed = False

    def __call__(self, batch: Packed) -> Any:
        has_room = not self._failed and len(self._graphs) < MAX_GRAPHS
        if has_room and batch.layout in self._seen and batch.layout not in self._graphs:
            self._capture(batch)
        if self._failed or batch.layout not in self._graphs:
            self._seen.add(batch.layout)
            with self._on_own_stream():
                return self._compute(unpack(batch.layout, batch.buffer.cuda()))
        graph, inputs, outputs = self._graphs[batch.layout]
        inputs.copy_(batch.buffer)
        graph.replay()
        return map_leaves(Tensor, torch.clone, outputs)  # the next replay overwrites them

    def _capture(self, batch: Packed) -> None:
        graph, inputs = torch.cuda.CUDAGraph(), batch.buffer.cuda()
        # "thread_local" lets the threads that build batches go on pinning memory meanwhile.
        capture = torch.cuda.graph(graph, self._pool, self._stream, "thread_local")
        try:
            with self._on_own_stream(), capture, _host_reads_refused():
                outputs = self._compute(unpack(batch.layout, inputs))
        except RuntimeError as error:
            self._failed, outputs = True, None
            self._end_broken_capture()
            cause = str(error).partition("\n")[0]
            logger.warning(f"going on more slowly, as a CUDA graph could not be captured: {cause}")
        self._graphs[batch.layout] = _Captured(graph, inputs, outputs)

    def _end_broken_capture(self) -> None:
        """One that CUDA broke off leaves the random generator unusable, until another has ended."""
        with torch.cuda.graph(torch.cuda.CUDAGraph(), None, self._stream, "thread_local"):
            torch.zeros(1, device="cuda")

    @contextmanager
    def _on_own_stream(self) -> Iterator[None]:
        """The default stream cannot be captured, and a warm-up is only good for its stream."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            yield
        torch.cuda.current_stream().wait_stream(self._stream)


@contextmanager
def _host_reads_refused() -> Iterator[None]:
    """PyTorch then raises before CUDA sees the read, and the capture can end cleanly."""
    with warnings.catch_warnings(action="ignore"):  # it warns that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")
