"""Real processes: killed, sharing a folder, and working together."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.benchmarks.kill_and_resume import Job, kill_and_resume
from tests.cli.driving import figures, klmopd, table, write_shop

BOTH = "train shop.yaml --arm kl-mopd --arm mopd"
LOOPBACK = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "MASTER_ADDR": "127.0.0.1"}
ON_CPU = "--device cpu"  # two processes would need two GPUs
# Each job notes every step that it takes, and waits at its second while a file `hold` exists.
SLOW_ARM = """
import os, pathlib, time
steps = 0
def loss(r):
    global steps
    steps += 1
    with open("steps", "a") as file:
        print(os.getpid(), file=file)
    while steps == 2 and os.path.exists("hold"):
        pathlib.Path("held" + os.environ.get("RANK", "")).touch()
        time.sleep(0.01)
    return r.reverse_kl.sum((0, 2))
"""
SLOW = "train shop.yaml --arm slow.py:loss"


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def pair(folder, command):
    """Two processes, with the environment that torchrun would give them."""
    shared = LOOPBACK | {"MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    environments = [shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01"]
    return [Job(folder, f"{command} {ON_CPU}", each) for each in environments]


@pytest.fixture
def slow(trained):
    Path("slow.py").write_text(SLOW_ARM)
    Path("hold").touch()
    return trained


def test_killed_studies_end_with_the_rows_of_an_unbroken_one(tmp_path):
    assert kill_and_resume(tmp_path, kills=3, seed=0)["kills"] == 3


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_is_exit_130_and_only_the_unfinished_step_is_taken_again(slow, number):
    job = Job(slow, SLOW)
    wait_until(Path("held").exists)
    job.send(number)
    assert job.wait() == 130
    assert job.said().endswith("the same command carries on from there\n")
    Path("hold").unlink()
    assert "resuming from its checkpoint" in klmopd(SLOW).err
    assert len(Path("steps").read_text().split()) == 3
    assert not list(Path("results").rglob("*.checkpoint"))


def test_a_job_waits_for_another_on_the_same_stage_and_takes_over_when_it_dies(slow):
    first = Job(slow, SLOW)
    wait_until(Path("held").exists)
    second = Job(slow, SLOW)
    wait_until(lambda: "waiting for another job" in second.said())
    assert set(Path("steps").read_text().split()) == {str(first.process.pid)}
    first.send(signal.SIGKILL)
    assert second.wait() == 0
    assert "slow.py:loss" in second.said("out")


def test_a_job_whose_name_is_taken_by_other_settings_finishes_in_its_own_folder(slow):
    job = Job(slow, SLOW)
    wait_until(Path("held").exists)
    klmopd("train shop.yaml --set evaluation.cutoffs=[4] --set name=shop")
    Path("hold").unlink()
    assert job.wait() == 0
    (aside,) = Path("results").glob("shop@*")
    assert job.said("out").count("slow.py") == (aside / "metrics.csv").read_text().count("slow") > 0
    assert set(table("results/shop/metrics.csv")["k"]) == {4}


def test_eight_jobs_give_each_row_once_and_share_their_stages(shop):
    Path("slow.py").write_text(SLOW_ARM)
    arms = ["--arm slow.py:loss", "--arm mopd", "--arm mopd --arm slow.py:loss", "--arm kl-mopd"]
    commands = [f"train shop.yaml {a} {seeds}" for seeds in ("--seeds 2", "--seed 1") for a in arms]
    jobs = [Job(shop, command) for command in commands]
    published = Path("results/shop/metrics.csv")
    wait_until(published.exists)
    while any(job.wait(0.05) is None for job in jobs):
        assert len(klmopd("report --quiet").rows)
    assert [job.wait() for job in jobs] == [0] * 8, [job.said() for job in jobs]
    assert len(Path("steps").read_text().split()) == 2 * 2  # seeds, steps
    assert len(Path("results/shop/runs.jsonl").read_text().splitlines()) == 8
    klmopd(f"{BOTH} --arm slow.py:loss --seeds 2 --out alone")
    assert figures("results/shop") == figures("alone/shop")


def test_torchrun_writes_one_set_of_results_close_to_those_of_one_process(shop):
    klmopd(f"{BOTH} {ON_CPU}")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port(), "-m", "klmopd_cli"]
    done = subprocess.run(
        [*launcher, *BOTH.split(), *ON_CPU.split(), "--out", "shared"],
        env=os.environ | LOOPBACK | {"PYTHONHASHSEED": "123"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    assert done.stdout == Path("shared/shop/metrics.csv").read_text()
    assert json.loads(Path("shared/shop/runs.jsonl").read_text())["processes"] == 2
    # Semantic IDs come from one process, so they also show that no hash seed matters.
    for name in ("items/seed-0.csv", "code_usage.csv"):
        assert table(f"shared/shop/{name}").equals(table(f"results/shop/{name}"))
    shared, alone = (table(f"{out}/shop/calibration.csv") for out in ("shared", "results"))
    assert list(shared["weight"]) == pytest.approx(list(alone["weight"]), abs=1e-3)


def test_two_processes_score_given_models_exactly_as_one_does(shop):
    expected = klmopd(f"{BOTH} {ON_CPU}").rows["value"]
    jobs = pair(shop, f"{BOTH} --set compute.search_batch=9 --set name=split")
    assert [job.wait() for job in jobs] == [0, 0]
    assert table("results/split/metrics.csv")["value"].equals(expected)


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_rank_fails_the_job_which_then_resumes(slow, victim):
    jobs = pair(slow, f"{SLOW} --out broken")
    wait_until(lambda: Path("held0").exists() and Path("held1").exists())
    jobs.pop(victim).send(signal.SIGKILL)
    Path("hold").unlink()
    assert jobs[0].wait() == 1
    assert "another process of this job has stopped" in jobs[0].said()
    assert "Traceback" not in jobs[0].said()

    resumed, unbroken = pair(slow, f"{SLOW} --out broken"), pair(slow, f"{SLOW} --out unbroken")
    assert [job.wait() for job in resumed + unbroken] == [0] * 4
    assert "resuming" in resumed[0].said()
    assert resumed[1].said("out") == ""
    assert figures("broken/shop") == figures("unbroken/shop")


def test_bad_input_that_only_the_first_process_sees_stops_both(shop):
    write_shop(data={"path": "events.csv", "columns": {"user": "a", "item": "b", "time": "c"}})
    jobs = pair(shop, BOTH)
    assert [job.wait() for job in jobs] == [2, 1]
    assert all("Traceback" not in job.said() for job in jobs)
