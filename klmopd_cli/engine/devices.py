"""The device that a run computes on."""

import ctypes
import os
import platform
import re

import torch

from klmopd_cli.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def choose_device(name: str, local_rank: int = 0) -> torch.device:
    """`auto` takes a CUDA GPU if there is one. A device that was asked for is never replaced."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,4})?", name):
        raise InputError(f"--device {name!r} is not one of auto, cpu, cuda, cuda:N and mps")
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps: PyTorch finds no Apple GPU here; use --device cpu")
    if name.startswith("cuda"):
        index, found = int(name.partition(":")[2] or local_rank), torch.cuda.device_count()
        if index >= found:
            raise InputError(
                f"--device {name} needs CUDA GPU {index}, but PyTorch {torch.__version__} finds "
                f"{found} here; choose another, or use --device cpu"
            )
        torch.cuda.set_device(index)
        torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each shape
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
        return torch.device("cuda", index)
    return torch.device(name)


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 on GPUs that have it. Callers turn logits back into float32 or wider."""
    native = device.type == "cuda" and torch.cuda.is_available()
    native = native and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.autocast("cuda", torch.bfloat16, enabled=native)


def tune_host() -> None:
    """For a process of our own, before its first computation."""
    torch.set_flush_denormal(True)  # tiny probabilities would take the CPU's slow path
    if platform.libc_ver()[0] == "glibc":
        # By default it hands each step's activations back to the system, and faults them in again.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)
