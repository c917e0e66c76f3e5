"""Kill a study at random moments, carry on, and compare it with an unbroken one.

python -m tests.benchmarks.kill_and_resume --kills 100
"""

import argparse
import multiprocessing
import os
import random
import shlex
import signal
import sys
import tempfile
import time
from collections import Counter
from itertools import count
from pathlib import Path

from tests.cli.driving import figures, klmopd, write_shop

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGKILL)
STUDY = "ablate shop.yaml --arm kl-mopd --arm dynamic-weights --arm smopd-style"
# Jobs are forked from a process that has done the imports, so every kill lands in real work.
FORKS = multiprocessing.get_context("forkserver")
PARTS = (
    "cli.main",
    "cli.progress",
    "pipeline.study",
    "report.reading.paths",
    "report.render.terminal",
)
FORKS.set_forkserver_preload([*(f"klmopd_cli.{part}" for part in PARTS), "torch._dynamo"])


class Job:
    """The real command in a process of its own. It takes a checkpoint after every step."""

    def __init__(self, folder, command, environment=()):
        self._log = Path(tempfile.mkdtemp(prefix="job-", dir=folder))
        ready = FORKS.Event()
        arguments = (folder, command, dict(environment), self._log, ready)
        self.process = FORKS.Process(target=_be_the_command, args=arguments, daemon=True)
        self.process.start()
        assert ready.wait(300)

    def wait(self, seconds=300):
        """The exit code, or None if it still runs."""
        self.process.join(seconds)
        return self.process.exitcode

    def send(self, number):
        os.kill(self.process.pid, number)

    def said(self, stream="err"):
        return (self._log / stream).read_text()


def _be_the_command(folder, command, environment, log, ready):
    from klmopd_cli.cli.main import main
    from klmopd_cli.store import stage_store

    os.chdir(folder)
    os.environ.update(environment)
    for number, name in enumerate(("out", "err"), 1):
        os.dup2(os.open(log / name, os.O_WRONLY | os.O_CREAT), number)
    stage_store.CHECKPOINT_SECONDS = 0
    sys.argv[1:] = shlex.split(command)
    ready.set()
    main()


def kill_and_resume(folder, kills, seed=0):
    """Runs whole studies until `kills` signals have ended a job. Returns a tally."""
    steps = {"steps": 8, "batch_size": 16, "learning_rate": 0.02}
    small = {"micro_batch": 8, "search_batch": 16}  # so that sums and searches have checkpoints
    write_shop(folder, pretrain=steps, teachers=steps, distill=steps, compute=small)
    unbroken = Job(folder, f"{STUDY} --out unbroken")
    started = time.perf_counter()
    assert unbroken.wait() == 0, unbroken.said()
    length, chance, tally = time.perf_counter() - started, random.Random(seed), Counter()

    for number in count():
        out, code = folder / f"broken-{number}", None
        while code != 0:
            job, sent = Job(folder, f"{STUDY} --out {out.name}"), SIGNALS[tally["kills"] % 3]
            moment = chance.uniform(0.02, 0.3) * length if tally["kills"] < kills else 300
            if (code := job.wait(moment)) is None:
                job.send(sent)
                code = job.wait()
                tally["kills"] += code != 0
                assert code in (0, 130, -sent), job.said()
                if code == 130:
                    assert "Interrupted" in job.said()
            else:
                assert code == 0, job.said()
            for word in ("Traceback", "damaged", "edited", "kept in"):
                assert word not in job.said(), job.said()
            tally["resumed from a checkpoint"] += "resuming" in job.said()
            if (out / "shop/metrics.csv").exists():
                klmopd(f"report {shlex.quote(str(out))} --quiet")
        assert job.said("out") == unbroken.said("out")
        assert figures(out / "shop") == figures(folder / "unbroken/shop")
        tally["studies equal to the unbroken one"] += 1
        if tally["kills"] >= kills:
            return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        for what, times in kill_and_resume(Path(place), given.kills, given.seed).items():
            print(f"{what}: {times}")
