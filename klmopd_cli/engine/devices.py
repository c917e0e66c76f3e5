"""The device that a run computes on."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from klmopd_cli.engine import distributed
from klmopd_cli.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str) -> torch.device:
    """`auto` takes a CUDA GPU if there is one. A device that was asked for is never replaced."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,4})?", name):
        raise InputError(f"--device {name!r} is not one of auto, cpu, cuda, cuda:N and mps")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: PyTorch finds no Apple GPU here; use --device cpu")
    if not name.startswith("cuda"):
        return torch.device(name)
    index = int(name.partition(":")[2] or distributed.local_rank())
    found = torch.cuda.device_count()
    if index >= found:
        raise InputError(
            f"--device {name} needs CUDA GPU {index}, but PyTorch {torch.__version__} finds "
            f"{found} here; choose another, or use --device cpu"
        )
    return torch.device("cuda", index)


def choose_rank_device(name: str) -> torch.device:
    """Under `torchrun`, every process refuses too few GPUs, so that none is left waiting."""
    ranks = distributed.local_world_size()
    if ranks > 1 and (name.startswith("cuda") or (name == "auto" and torch.cuda.is_available())):
        gpus = 1 if name.startswith("cuda:") else torch.cuda.device_count()
        if ranks > gpus:
            raise InputError(
                f"{ranks} processes on this machine need a GPU each, but --device {name} gives "
                f"{gpus}. Lower --nproc-per-node, or use --device cpu"
            )
    return choose_device(name)


def usable_devices(name: str, chosen: torch.device) -> list[torch.device]:
    """The devices that seeds may be spread over, where `--device name` gave `chosen`."""
    if chosen.type != "cuda" or name.startswith("cuda:"):
        return [chosen]
    return [torch.device("cuda", index) for index in range(torch.cuda.device_count())]


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


@contextmanager
def computing_on(device: torch.device) -> Iterator[None]:
    """Makes a GPU's work repeatable. A caller from Python gets its own settings back afterwards."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    before = (
        torch.get_deterministic_debug_mode(),
        torch.utils.deterministic.fill_uninitialized_memory,  # type: ignore[attr-defined]
        torch.backends.cuda.cudnn_sdp_enabled(),
        torch.backends.cuda.matmul.fp32_precision,
    )

    def configure(determinism: int, fill: bool, cudnn_attention: bool, precision: str) -> None:
        torch.set_deterministic_debug_mode(determinism)
        torch.utils.deterministic.fill_uninitialized_memory = fill  # type: ignore[attr-defined]
        torch.backends.cuda.enable_cudnn_sdp(cudnn_attention)
        torch.backends.cuda.matmul.fp32_precision = precision

    # Filling costs a kernel for every new tensor, and cuDNN plans anew for every shape.
    configure(determinism=2, fill=False, cudnn_attention=False, precision="ieee")
    try:
        with torch.cuda.device(device):
            yield
    finally:
        configure(*before)


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)


def tune_host() -> None:
    """For a process of our own, before its first computation."""
    torch.set_flush_denormal(True)  # tiny probabilities would take the CPU's slow path
    keep_freed_memory()


def keep_freed_memory() -> None:
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each step's activations back to the system, and faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
