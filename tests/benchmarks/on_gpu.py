"""Rates on a GPU in the steady state, and the time of a whole study. It takes under five minutes.

    python -m tests.benchmarks.on_gpu [SPEC]

Without a spec, it generates a log of Taobao's size. With the `benchmark` extra installed, it also
times Cornac's TIGER at the same size.
"""

import argparse
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest import mock

import pandas as pd
import torch

from klmopd_cli.engine import graphs, prefetch, threads
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.devices import choose_device, computing_on, describe_device, tune_host
from klmopd_cli.evaluation.eval_set import like_lengths
from klmopd_cli.evaluation.search import beam_search
from klmopd_cli.spec.resolved import ResolvedArm
from klmopd_cli.spec.systems import MAIN_ARMS
from klmopd_cli.spec.training import Budget
from klmopd_cli.store.stage_store import as_tensors
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.distillation import Distillation, FrozenModels, Student
from klmopd_cli.training.supervised import pretrain
from tests.benchmarks.every_command import write_generated_log
from tests.benchmarks.our_side import COMPACT, SCORED_MODELS, SIZE, Ours

PUBLISHED_TIGER = {"model": "{backbone: tiger, copy_history: false}"}


class SecondHalf(Checkpointer):
    """Times the second half of a stage, when its graphs have been captured."""

    def __init__(self):
        super().__init__("the benchmark")

    def show(self, done, total):
        if done in (total // 2, total):
            torch.cuda.synchronize()
            if done == total:
                self.per_second = (total - total // 2) / (perf_counter() - self.started)
            self.started = perf_counter()


def pretraining_rate(context, steps):
    clock, size = SecondHalf(), 1024
    pretrain(context, Budget(steps, size, 1e-3), clock)
    return clock.per_second * size


def distillation_rate(context, shared, arms, steps):
    def load(stored):
        return context.factory.training_model(as_tensors(stored.arrays))

    clock, settings = SecondHalf(), ResolvedArm(steps=steps, batch_size=512, learning_rate=1e-3)
    teachers, names = [*map(load, shared.teachers.values())], list(shared.teachers)
    shift = torch.ones(len(names))
    frozen = FrozenModels(load(shared.initial), teachers, names, shared.calibration, shift)
    students = [Student(load(shared.initial), DISTILLING_ARMS[a], settings, clock) for a in arms]
    run = Distillation(students, frozen, context)
    assert run.batch_of.draws == 1, "the log is too small for every history of a step to differ"
    run.run()
    return clock.per_second * settings.batch_size * len(arms)


def search_rate(context, dataset, stored, models):
    """Four passes over the test requests, each building its batches anew."""
    factory, scored, beam = context.factory, dataset.eval_set, dataset.spec.evaluation.beam
    loaded = [factory.model(as_tensors(stored.arrays)) for _ in range(models)]
    batcher, clock = factory.batcher(scored.histories), SecondHalf()
    batches = like_lengths(scored.histories, scored.ends, factory.search_batch(beam)) * 4
    results = prefetch.in_any_order(
        lambda batch: torch.stack(
            [beam_search(m, factory.prior, batch, beam).items for m in loaded]
        ),
        lambda index: batcher.for_search(scored.ends[batches[index]]),
        range(len(batches)),
        context.device,
    )
    for done, items in enumerate(results, 1):
        items.cpu()
        clock.show(done, len(batches))
    return clock.per_second * 4 * len(scored.ends) / len(batches) * models


def cornac_rates(ours):
    if not find_spec("cornac"):
        return {}
    from tests.benchmarks.cornac_side import Cornac

    cornac = Cornac(ours.dataset, ours.context)
    return {stage: cornac.rates(stage, 3)[0] for stage in ("pretrain", "distill", "evaluate")}


def rates(spec_file, out, device):
    # Cornac is compared at its benchmark's size, and runs with PyTorch's usual settings.
    ours = Ours(spec_file, SIZE | COMPACT, out, device)
    theirs, stages = cornac_rates(ours), ours.stages()
    with threads.one_core_per_task(threads.cores()), computing_on(device):
        context, initial = stages.context, stages.pretrain()
        shared = stages.calibrate(initial, stages.train_teachers(initial))
        steps = min(3 * len(context.middle_requests) // 512, 200)
        rows = [
            ("pretraining", "pretrain", pretraining_rate(context, 400)),
            (
                "distillation, each arm of ablate",
                "distill",
                distillation_rate(context, shared, MAIN_ARMS, steps),
            ),
            (
                "distillation, one arm",
                "distill",
                distillation_rate(context, shared, MAIN_ARMS[:1], steps),
            ),
            (
                "search, each model of ablate",
                "evaluate",
                search_rate(context, ours.dataset, initial, SCORED_MODELS),
            ),
            ("search, one model", "evaluate", search_rate(context, ours.dataset, initial, 1)),
        ]
        tiger = Ours(spec_file, PUBLISHED_TIGER, out, device).context
        rows.append(("tiger pretraining", None, pretraining_rate(tiger, 100)))
        with mock.patch.object(graphs, "MAX_GRAPHS", 0):
            rows.append(("tiger pretraining, eager", None, pretraining_rate(tiger, 40)))
    table = pd.DataFrame(
        {"a second": name, "ours": f"{rate:,.0f}"}
        | (
            {"cornac": f"{theirs[stage]:,.0f}", "ratio": f"{rate / theirs[stage]:,.1f}"}
            if stage in theirs
            else {}
        )
        for name, stage, rate in rows
    )
    return table.fillna("").to_string(index=False)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("spec", nargs="?")
    parser.add_argument("--device", default="cuda")
    options = parser.parse_args()
    tune_host()
    device = choose_device(options.device)
    print(f"{describe_device(device)}, {threads.cores()} cores, torch {torch.__version__}")
    with TemporaryDirectory() as folder:
        spec_file = options.spec or f"{folder}/log.yaml"
        if not options.spec:
            write_generated_log(Path(folder))
            Path(spec_file).write_text("data: {preset: taobao, path: log.csv}")
        print(rates(spec_file, Path(folder, "rates"), device), flush=True)
        torch.cuda.empty_cache()
        command = [sys.executable, "-m", "klmopd_cli", "ablate", spec_file, "--seeds=3", "--quiet"]
        command += [f"--device={options.device}", f"--out={folder}/study"]
        started = perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"ablate --seeds 3: {perf_counter() - started:.0f} s")


if __name__ == "__main__":
    main()
