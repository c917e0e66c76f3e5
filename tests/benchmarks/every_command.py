"""Times every command, at fixed steps, on a tiny log, a usual one and one ten times larger.

    python -m tests.benchmarks.every_command

The usual log has Taobao's numbers of rows, users and items. A fourth run takes it at the paper's
sizes. Each command reuses the stages of those before it. Memory is read from a Unix system.
"""

import os
import subprocess
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from timeit import repeat

import pandas as pd

USUAL = {"rows": 357_000, "users": 32_000, "items": 31_000}
STEPS = """
data: {preset: taobao, path: log.csv}
tokenizer: {steps: 20, batch_size: 512%s}
model: {max_history: %d}
pretrain: {steps: 20, batch_size: 1024}
teachers: {steps: 5, batch_size: 512}
calibration: {requests: 1024}
distill: {steps: 4, batch_size: 512}
evaluation: {max_requests: 500, beam: %d}
"""
DEFAULT_SIZES, PAPER_SIZES = (
    STEPS % ("", 50, 50),
    STEPS % (", levels: 8, codebook_size: 64", 100, 200),
)
RUNS = {
    "tiny": (0.02, DEFAULT_SIZES),
    "usual": (1, DEFAULT_SIZES),
    "10 times": (10, DEFAULT_SIZES),
    "paper's sizes": (1, PAPER_SIZES),
}
COMMANDS = {
    "init": ["log.csv"],
    "check": ["log.yaml"],
    "calibrate": ["log.yaml"],
    "train": ["log.yaml"],
    "ablate": ["log.yaml"],
    "recommend": ["log.yaml", "--histories", "today.csv"],
    "report": [],
}


def measure(arguments, folder):
    """Seconds, and peak memory in GB."""
    started = perf_counter()
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    child = subprocess.Popen([sys.executable, "-m", "klmopd_cli", *arguments], cwd=folder, **silent)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"klmopd {' '.join(arguments)} failed"
    return perf_counter() - started, usage.ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    ) / 1e9


def write_generated_log(folder, scale=1):
    """`log.csv`, so many times the usual size."""
    sizes = [f"--{key}={int(n * scale)}" for key, n in USUAL.items()]
    generator = Path(__file__).with_name("large_log.py")
    subprocess.run([sys.executable, generator, folder / "log.csv", *sizes], check=True)


def time_commands(scale, spec):
    with TemporaryDirectory() as name:
        folder = Path(name)
        write_generated_log(folder, scale)
        with (folder / "log.csv").open("rb") as log:
            (folder / "today.csv").write_bytes(b"".join(islice(log, 10_000)))
        (folder / "log.yaml").write_text(spec)
        costs = {name: measure([name, *rest], folder) for name, rest in COMMANDS.items()}
    seconds = {name: cost[0] for name, cost in costs.items()}
    return seconds | {
        "calibrate + train": seconds["calibrate"] + seconds["train"],
        "peak GB": max(cost[1] for cost in costs.values()),
    }


def time_functions():
    import torch  # only now, or its memory would count for each child

    from klmopd_cli import calibrate_weights, kl_mopd_loss

    def milliseconds(shape):
        student, teachers = torch.randn(shape, requires_grad=True), torch.randn(2, *shape)
        weights = calibrate_weights(student, teachers).weights
        calls = {
            "calibrate_weights": lambda: calibrate_weights(student, teachers),
            "kl_mopd_loss and backward": lambda: kl_mopd_loss(
                student, teachers, weights
            ).backward(),
        }
        return {name: 1000 * min(repeat(call, number=1, repeat=3)) for name, call in calls.items()}

    shapes = [(8, 3, 32), (1024, 4, 64), (10240, 4, 64), (1024, 8, 310)]
    return pd.DataFrame({" x ".join(map(str, shape)): milliseconds(shape) for shape in shapes})


if __name__ == "__main__":
    table = pd.DataFrame({name: time_commands(*run) for name, run in RUNS.items()})
    table["10 times / usual"] = table["10 times"] / table["usual"]
    print(f"Seconds\n{table.round(1).to_string()}", flush=True)
    print(f"\nMilliseconds, with two teachers\n{time_functions().round(1).to_string()}")
