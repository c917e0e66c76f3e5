"""How many seeds to run at once, if the user does not say."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from klmopd_cli.models import sizes
from klmopd_cli.spec.resolved import ResolvedSpec
from klmopd_cli.spec.sizing import teachers_side

TRAINING_BYTES = 10**9  # that a job needs beside its copy of the log
GPU_JOB_BYTES = 5 * 10**9  # of a GPU's memory, for a small model
JOBS_PER_GPU = 3  # a small model leaves a GPU idle while its job makes IDs or captures graphs
CORES_PER_GPU_JOB = 4  # to build its batches
CGROUPS = Path("/sys/fs/cgroup")


def default_jobs(
    resolved: ResolvedSpec, seeds: int, cores: int, devices: Sequence[torch.device]
) -> int:
    models = [(side.model, sizes.dims_of(side)) for side in (resolved, teachers_side(resolved))]
    if devices[0].type == "cuda":
        per_gpu = 1
        if all(sizes.is_small(*each) for each in models):
            room = min(torch.cuda.get_device_properties(each).total_memory for each in devices)
            per_gpu = min(JOBS_PER_GPU, room // GPU_JOB_BYTES)
        most = max(
            min(len(devices), cores), min(len(devices) * per_gpu, cores // CORES_PER_GPU_JOB)
        )
    elif devices[0].type == "cpu" and all(sizes.trains_side_by_side(*each) for each in models):
        most = 2 * cores - 1  # three seeds on two cores end sooner together than as two and one
    else:
        most = 1  # the cores share each operation, so the results would depend on the jobs
    # A job holds what this process does, and about as much again in features.
    job_bytes = 2 * psutil.Process().memory_info().rss + TRAINING_BYTES
    return even_jobs(seeds, max(min(most, available_memory() // job_bytes), 1))


def even_jobs(seeds: int, most: int) -> int:
    """The fewest jobs that take no more rounds than `most` would."""
    rounds = -(-seeds // most)
    return -(-seeds // rounds)


def available_memory() -> int:
    """Bytes. Under Slurm or in a container, the machine's own figure is too high."""
    limits = [psutil.virtual_memory().available]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            own = Path(line.split(":", 2)[2].lstrip("/"))
            for group in (own, *own.parents):
                files = (
                    CGROUPS / group / "memory.max",
                    CGROUPS / "memory" / group / "memory.limit_in_bytes",
                )
                texts = (file.read_text().strip() for file in files if file.exists())
                limits += [int(text) for text in texts if text.isdecimal()]
    return min(limits)
