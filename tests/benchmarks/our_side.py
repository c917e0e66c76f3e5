"""Our side of the comparison with Cornac. Reported times come from the command's timings.csv."""

import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unittest import mock

import pandas as pd
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from klmopd_cli.engine import threads
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.models import kernels
from klmopd_cli.pipeline.data_stages import stored_log, stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.progress import Progress
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.systems import MAIN_ARMS
from klmopd_cli.store.stage_store import Store

ARM = "kl-mopd"
# They differ, so that no run takes another's stage, and its time, from the store.
COUNTED_STEPS, TIMED_STEPS, LEAST_STEPS = 2, 3, 4
SCORED_MODELS = 9  # five arms, the initial model, joint-sft and two teachers
SIZE = {
    "tokenizer.levels": 4,
    "tokenizer.codebook_size": 64,
    "model.width": 64,
    "model.encoder_layers": 2,
    "model.decoder_layers": 2,
    "model.heads": 4,
    "model.head_size": 16,
    "model.max_history": 50,
    "evaluation.beam": 50,
}
COMPACT = {"model.backbone": "compact", "model.feed_forward": 128, "model.dropout": 0}
TIGER = {"model.backbone": "tiger", "model.feed_forward": 512, "model.dropout": 0.1}
# The stages that are not measured only have to run.
BRIEF = {"teachers.steps": 2, "calibration.requests": 256, "distill.steps": 1}


@dataclass
class Ours:
    spec_file: str
    settings: dict
    out: Path
    device: torch.device
    brief: bool = True

    def _overrides(self, settings):
        changes = (BRIEF if self.brief else {}) | self.settings | settings
        return [f"{key}={value}" for key, value in changes.items()]

    @cached_property
    def dataset(self):
        spec = load_spec(self.spec_file, self._overrides({}))
        return Dataset(spec, read_log(spec.data, spec.objectives)[0])

    @cached_property
    def context(self):
        """The histories and IDs of seed 0. The command finds the same IDs in the store."""
        return self.stages().context

    def stages(self):
        store = Store(self.out, Progress())
        stored = stored_log(self.dataset.spec, store), stored_statistics(self.dataset, store)
        return Stages(self.dataset, *stored, store, self.device, 0)

    def run(self, command, name, settings):
        """Runs a command of klmopd, and returns the experiment's folder."""
        command = [sys.executable, "-m", "klmopd_cli", command, self.spec_file, "--quiet"]
        command += ["--seed=0", f"--out={self.out}", f"--device={self.device}"]
        command += [f"--set={each}" for each in self._overrides(settings | {"name": name})]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return self.out / name

    def probe(self, count_flops):
        """Per request of a few steps in this process: each stage's FLOPs, or its seconds."""
        stages, costs = self.stages(), {}
        steps = COUNTED_STEPS if count_flops else TIMED_STEPS
        shortened = {
            name: getattr(stages.spec, name).model_copy(update={"steps": steps})
            for name in ("pretrain", "distill")
        }
        stages.spec = stages.spec.model_copy(update=shortened)
        _ = stages.context  # the IDs do not belong to pretraining

        def measured(stage, work):
            """`work` gives stage outputs by name."""
            counter = FlopCounterMode(display=False)
            with ExitStack() as stack:
                # The counter sees into neither other threads, nor oneDNN, nor fused attention.
                stack.enter_context(
                    threads.one_core_per_task(1 if count_flops else threads.cores())
                )
                if count_flops:
                    stack.enter_context(mock.patch.object(kernels, "USE_ONEDNN", False))
                    stack.enter_context(sdpa_kernel(SDPBackend.MATH))
                    stack.enter_context(counter)
                outputs = work()
            facts = pd.DataFrame(each.facts for each in outputs.values())
            cost = counter.get_total_flops() if count_flops else facts["seconds"].sum()
            costs[stage] = cost / facts["requests"].sum()
            return outputs

        models = measured("pretrain", lambda: {"initial": stages.pretrain()})
        shared = stages.calibrate(models["initial"], stages.train_teachers(models["initial"]))
        measured("distill", lambda: stages.distill(shared, MAIN_ARMS, {}))
        measured("evaluate", lambda: stages.evaluate(models))
        return costs

    def rates(self, seconds):
        """Requests a second by stage, from a run in which each takes about `seconds`."""
        spec, cost = self.dataset.spec, self.probe(count_flops=False)
        settings = {
            f"{stage}.steps": max(
                round(seconds / cost[stage] / getattr(spec, stage).batch_size), LEAST_STEPS
            )
            for stage in ("pretrain", "distill")
        }
        once_each = 3 * len(self.context.middle_requests) // spec.distill.batch_size
        settings["distill.steps"] = min(settings["distill.steps"], once_each)
        requests = round(seconds / cost["evaluate"] / SCORED_MODELS)
        settings["evaluation.max_requests"] = max(requests, spec.evaluation.max_requests)
        timings = pd.read_csv(self.run("ablate", spec.model.backbone, settings) / "timings.csv")
        timings = timings.query("stage != 'distill' or arm == @ARM")
        totals = timings.groupby("stage")[["requests", "seconds"]].sum()
        return totals["requests"] / totals["seconds"]

    def pretrained(self, steps):
        """The seconds of pretraining, and the joint Recall@20 of the initial model."""
        folder = self.run("train", f"steps-{steps}", {"pretrain.steps": steps})
        timings, metrics = (pd.read_csv(folder / f"{name}.csv") for name in ("timings", "metrics"))
        wanted = "arm == 'initial' and objective == 'joint' and metric == 'recall' and k == 20"
        seconds = timings.query("stage == 'pretrain'")["seconds"]
        return seconds.item(), metrics.query(wanted)["value"].item()
