"""Seeds side by side, through the real command."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import torch

from klmopd_cli.pipeline.jobs import count as job_count
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.sizing import Sizes, resolve
from tests.cli.driving import figures, klmopd
from tests.pipeline.test_processes import wait_until

HOLDING_ARM = """
import os, pathlib, time
def loss(r):
    pathlib.Path(f"held-{os.getpid()}").touch()
    time.sleep(600)
"""


def test_results_do_not_depend_on_the_number_of_jobs(shop):
    Path("mine.py").write_text("def loss(r):\n    return r.reverse_kl.sum((0, 2))")
    command = "train shop.yaml --arm kl-mopd --arm mine.py:loss --seeds 3"
    together = klmopd(f"{command} --jobs 2 --out together")
    assert together.out == klmopd(f"{command} --jobs 1").out
    assert figures("together/shop") == figures("results/shop")
    assert "running 2 seeds at once" in together.err
    assert together.err.count("codes used") == 1 and together.err.count(" of 3) took") == 3


def test_a_job_s_error_is_the_command_s(shop):
    Path("mine.py").write_text("def loss(r):\n    return 1 / 0")
    failed = klmopd("train shop.yaml --arm mine.py:loss --seeds 2 --jobs 2", code=1)
    assert failed.err.endswith("line 2: ZeroDivisionError: division by zero\n")


@pytest.mark.parametrize(
    ("victim", "number", "code", "said"),
    [
        ("all", signal.SIGINT, 130, "Interrupted"),
        ("parent", signal.SIGKILL, -signal.SIGKILL, ""),
        ("job", signal.SIGKILL, 1, "with a lower --jobs"),
    ],
)
def test_no_job_outlives_the_command(victim, number, code, said, shop):
    Path("hold.py").write_text(HOLDING_ARM)
    arguments = ["train", "shop.yaml", "--arm=hold.py:loss", "--seeds=2", "--jobs=2"]
    command = [sys.executable, "-m", "klmopd_cli", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as parent:
        wait_until(lambda: len(list(Path().glob("held-*"))) == 2)
        jobs = [psutil.Process(int(path.name[5:])) for path in Path().glob("held-*")]
        os.kill({"all": -parent.pid, "parent": parent.pid, "job": jobs[0].pid}[victim], number)
        told = parent.communicate(timeout=60)[1]  # it ends when no process holds the pipe
    assert parent.returncode == code and said in told and "Traceback" not in told


@pytest.mark.parametrize(
    ("seeds", "cores", "gigabytes", "changes", "jobs"),
    [
        (3, 1, 1000, [], 1),
        (3, 2, 1000, [], 3),
        (4, 2, 1000, [], 2),  # two rounds either way
        (10, 16, 1000, [], 10),
        (10, 16, 1, [], 1),
        (3, 16, 1000, ["model.dropout=0.1"], 1),
        (3, 16, 1000, ["model.width=2048"], 1),
    ],
)
def test_the_default_suits_cores_memory_and_model(
    seeds, cores, gigabytes, changes, jobs, shop, monkeypatch
):
    monkeypatch.setattr(job_count, "available_memory", lambda: gigabytes * 10**9)
    spec = load_spec("shop.yaml", ["model.max_history=50", *changes])
    spec = resolve(spec, Sizes(30, 100, 30, 30))
    assert job_count.default_jobs(spec, seeds, cores, [torch.device("cpu")]) == jobs
