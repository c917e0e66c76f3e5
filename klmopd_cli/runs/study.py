"""Runs the seeds and arms that were asked for, doing only what is not yet on record."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from time import perf_counter

import pandas as pd
import torch

from klmopd_cli.engine import distributed, threads
from klmopd_cli.runs.audience import Audience
from klmopd_cli.runs.exports import Destination, TrainingData, check_export
from klmopd_cli.runs.ground import Ground
from klmopd_cli.runs.job_count import default_jobs
from klmopd_cli.runs.jobs import SeedWork, run_side_by_side
from klmopd_cli.runs.layout import GROUNDWORK
from klmopd_cli.runs.manifest import manifest_of, run_facts, spec_text
from klmopd_cli.runs.results import Results
from klmopd_cli.runs.seed_runner import SeedRunner
from klmopd_cli.runs.serving import load_model
from klmopd_cli.runs.store import Store
from klmopd_cli.spec.arms import reference_rows
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.training.custom_arm import CustomArm


class Study:
    def __init__(
        self,
        spec: Spec,
        out: Path,
        device: torch.device,
        audience: Audience,
        command: str,
        own_arms: Sequence[CustomArm] = (),
        final: bool = False,
        export: Destination | None = None,
    ) -> None:
        self.ground = ground = Ground(spec, Store(out, audience), final)
        self._out, self._device, self._manifest = out, device, manifest_of(ground)
        self._audience, self._own = audience, {own.name: own for own in own_arms}
        self._versions = {own.name: own.version for own in own_arms}
        self._tell_about_data()
        self.results = Results(out, ground.name, self._manifest, audience)
        if distributed.rank() == 0:
            if export:
                check_export(export, TrainingData.of_study(ground))
            text = spec_text(ground.spec, out / ground.name)
            self.results.claim(text, run_facts(command, device), self._versions)

    def rows_for(self, arms: Sequence[str]) -> list[str]:
        scored = arms and self.ground.eval_set
        return [*arms, *(reference_rows(list(self.ground.spec.objectives)) if scored else ())]

    def run(
        self,
        seeds: Sequence[int],
        arms: Sequence[str],
        keep_models: bool = False,
        jobs: int | None = None,
        devices: Sequence[torch.device] = (),
    ) -> None:
        """With no arms, stops after the calibration. `keep_models` rebuilds deleted ones.

        Seeds that run side by side are spread over `devices`.
        """
        audience, devices, cores = self._audience, devices or [self._device], threads.cores()
        rows = [GROUNDWORK, *self.rows_for(arms)]
        runner = SeedRunner(self.ground, self._out, self._manifest, rows, self._own, keep_models)
        pending = [seed for seed in seeds if runner.missing(seed, audience, keep_models)]
        if len(pending) < 2 or distributed.world_size() > 1:
            jobs = 1
        else:
            jobs = min(
                jobs or default_jobs(self.ground, len(pending), cores, devices), len(pending)
            )
        runner.first_seed = min(pending, default=0)
        work = partial(_run_timed, runner, list(seeds), max(cores // jobs, 1))

        def prepare() -> SeedWork:
            runner.statistics(audience)  # once for all jobs
            return work

        try:
            with audience.study(len(pending)) as advance:
                if jobs > 1:
                    audience.note(f"running {jobs} seeds at once")
                    spread = [devices[job % len(devices)] for job in range(jobs)]
                    run_side_by_side(prepare, pending, spread, audience, advance)
                else:
                    for seed in pending:
                        work(seed, self._device, audience, advance)
        finally:
            if distributed.rank() == 0:
                with self.results.folder() as folder:
                    folder.publish()

    def table(self, name: str, seeds: Sequence[int], arms: Sequence[str] = ()) -> pd.DataFrame:
        with self.results.folder() as folder:
            frame = folder.tables(self._versions)[name]
        frame = frame[frame["seed"].isin(seeds)]
        return frame[frame["arm"].isin(self.rows_for(arms))] if "arm" in frame else frame

    def standard_errors(self, seed: int) -> list[float]:
        """Of the discrepancies, in the order of the seed's calibration rows."""
        with self.results.folder() as folder:
            return (folder.record(seed, GROUNDWORK) or {})["standard_errors"]

    def export(self, arm: str, seed: int, destination: Destination) -> None:
        with self.results.folder() as folder:
            load_model(folder.path, "cpu", arm, seed).export(destination.folder, destination.force)

    def _tell_about_data(self) -> None:
        ground, facts = self.ground, self.ground.data_facts
        left_out = ground.read.facts["left_out"]
        reasons = "".join(f"; left out, {why}: {rows:,}" for why, rows in left_out.items() if rows)
        self._audience.note(
            f"{ground.name}: {facts['rows']:,} rows of {facts['label']}, {facts['users']:,} users, "
            f"{facts['catalogue']:,} items in the catalogue{reasons}"
        )
        for warning in ground.warnings:
            self._audience.warn(warning)
        for note in ground.supplied.notes if ground.supplied else ():
            self._audience.warn(note)


def _run_timed(
    runner: SeedRunner,
    seeds: list[int],
    cores: int,
    seed: int,
    device: torch.device,
    audience: Audience,
    advance: Callable[[float], None],
) -> None:
    started, done = perf_counter(), 0.0

    def reached(share: float) -> None:
        nonlocal done
        advance(max(share - done, 0))
        done = max(share, done)

    runner.run(seed, device, cores, audience, reached)
    reached(1)
    place = f" ({seeds.index(seed) + 1} of {len(seeds)})" if len(seeds) > 1 else ""
    audience.note(f"seed {seed}{place} took {perf_counter() - started:,.1f} s")
