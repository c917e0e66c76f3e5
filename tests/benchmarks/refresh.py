"""Compares `train --final --from` with a full retraining, through the command line.

    python tests/benchmarks/refresh.py shop.yaml

A model is trained on the first 80% of the log's rows. It is refreshed on the first 90%, once and
in ten steps, and another is trained on those rows from nothing. All are scored on the last 10%.
With `--validation`, the shares are 70%, 80% and the next 10%: choose settings there.
"""

import argparse
import csv
import io
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.spec.loading import load_spec


def klmopd(*arguments):
    """Its output, and its wall time."""
    started, command = perf_counter(), [sys.executable, "-m", "klmopd_cli", *map(str, arguments)]
    done = subprocess.run([*command, "--quiet"], stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout, perf_counter() - started


def ids_in(model):
    with (model / "items.csv").open(encoding="utf-8", newline="") as file:
        return {tuple(row) for row in list(csv.reader(file))[1:]}


def compare(given, folder):
    spec = load_spec(given.spec, given.set)
    times = np.sort(read_log(spec.data, spec.objectives)[0].time)
    first, last = (0.7, 0.8) if given.validation else (0.8, 0.9)
    common = [given.spec, "--device", given.device, *(f"--set={each}" for each in given.set)]

    def moment(share):
        return np.datetime64(int(times[int(share * len(times))]) // 1_000_000, "s")

    def train(name, share, *options):
        where = "--export", folder / name, "--out", folder / f"{name}-results"
        return klmopd(
            "train", *common, "--final", f"--set=data.end={moment(share)}", *where, *options
        )[1]

    def recall(name):
        window = [f"--set=data.split=[{moment(first)}, {moment(last)}]"]
        if given.validation:
            window.append(f"--set=data.end={moment(0.9)}")
        where = "--model", folder / name, "--out", folder / "scores"
        rows = csv.DictReader(io.StringIO(klmopd("score", *common, *window, *where)[0]))
        wanted = "joint", "recall", str(max(spec.evaluation.cutoffs))
        return next(
            float(r["value"]) for r in rows if (r["objective"], r["metric"], r["k"]) == wanted
        )

    arm = ["--arm", given.arm] if given.arm else []
    seconds = {"retrained": train("retrained", last, *arm), "start": train("start", first, *arm)}
    seconds["refreshed"] = train("refreshed", last, "--from", folder / "start")
    steps = [first + (last - first) * step / given.refreshes for step in range(1, given.refreshes)]
    chain = f"refreshed-{given.refreshes}-times"
    each = [
        train(chain, share, "--from", folder / (chain if step else "start"))
        for step, share in enumerate([*steps, last])
    ]
    seconds[chain] = float(np.mean(each))

    scores, known = {name: recall(name) for name in seconds}, ids_in(folder / "start")
    print(f"| {spec.name} | Joint recall | Against retrained | Seconds each | Share | IDs kept |")
    print("|---|---|---|---|---|---|")
    for name, score in scores.items():
        change, kept = score / scores["retrained"] - 1, len(known & ids_in(folder / name))
        time = f"{seconds[name]:.1f} | {seconds[name] / seconds['retrained']:.0%}"
        print(f"| {name} | {score:.4f} | {change:+.1%} | {time} | {kept:,} of {len(known):,} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("spec")
    parser.add_argument("--arm", help="of the two full trainings")
    parser.add_argument("--refreshes", type=int, default=10)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    with TemporaryDirectory() as temporary:
        compare(parser.parse_args(), Path(temporary))
