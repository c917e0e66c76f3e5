import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from tests.cli.driving import klmopd
from tests.engine.workload import SHARDS, TASKS, result


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    """The workload's results in each of two real processes, joined over gloo on loopback."""
    files = [tmp_path_factory.mktemp("rank") / "results.pt" for _ in range(2)]
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    world = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    command, root = [sys.executable, "-m", "tests.engine.workload"], Path(__file__).parents[2]
    workers = [
        subprocess.Popen([*command, file], cwd=root, env=world | {"RANK": str(rank)})
        for rank, file in enumerate(files)
    ]
    try:
        assert [worker.wait(timeout=600) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [torch.load(file) for file in files]


@pytest.mark.parametrize("shards", SHARDS)
@pytest.mark.parametrize("task", TASKS)
def test_two_processes_get_what_one_does(ranks, task, shards):
    first, second = (rank[task, shards] for rank in ranks)
    assert_close(first, result(task, shards), rtol=1e-4, atol=1e-6)
    assert_close(second, first, rtol=0, atol=0)


def test_the_processes_gradients_are_summed_and_not_averaged(ranks):
    assert [rank["gradient"] for rank in ranks] == [1 / 8 + 2 / 8] * 2


def test_a_stopped_sum_goes_on_without_losing_or_repeating_a_job(ranks):
    assert [rank["jobs"] for rank in ranks] == [[1] * 5] * 2


@pytest.mark.parametrize(
    ("environment", "cause"),
    [
        ({"WORLD_SIZE": "2"}, "RANK is not set"),
        ({"WORLD_SIZE": "2", "RANK": "0"}, "MASTER_ADDR is not set"),
        ({"WORLD_SIZE": "two"}, "WORLD_SIZE is 'two'"),
    ],
)
def test_half_of_torchruns_environment_is_refused_by_name(environment, cause, shop, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cause in klmopd("calibrate shop.yaml", code=2).err
