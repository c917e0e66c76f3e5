"""Runs the seeds and arms that were asked for, doing only what is not yet on record."""

import logging
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import torch

from klmopd_cli.data.log import Log
from klmopd_cli.data.log_warnings import log_warnings
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.devices import choose_rank_device, keep_freed_memory, usable_devices
from klmopd_cli.errors import InputError
from klmopd_cli.pipeline.data_stages import stored_log
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.jobs.count import default_jobs
from klmopd_cli.pipeline.jobs.processes import SeedWork, run_side_by_side
from klmopd_cli.pipeline.recording.manifest import manifest_of, run_facts, spec_text
from klmopd_cli.pipeline.seed_runner import SeedRunner
from klmopd_cli.progress import Progress
from klmopd_cli.results.filing import Results, check_available
from klmopd_cli.results.schema import SHARED_STAGES
from klmopd_cli.serving.exports import Destination, TrainingData, check_export
from klmopd_cli.serving.model import load_model
from klmopd_cli.spec.experiment import Spec, experiment_name
from klmopd_cli.spec.systems import JOINT_SFT, reference_systems
from klmopd_cli.store.files import restore
from klmopd_cli.store.stage_store import Store, Stored
from klmopd_cli.training.custom_arm import load_arms

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    """The arguments of `run_experiment`, checked."""

    arms: list[str]
    baselines: list[str]  # besides the default ones
    seeds: list[int]
    final: bool
    export: Destination | None
    device: str
    jobs: int | None  # None for as many as suit the machine
    out: Path
    rebuild_models: bool  # those that were deleted, though their results are on record
    front: bool = False

    @property
    def command(self) -> str:
        if not self.arms:
            return "calibrate"
        return "train" if self.rebuild_models else "ablate"

    @property
    def with_teachers(self) -> bool:
        return self.arms != [JOINT_SFT]


def run_study(spec: Spec, request: Request, progress: Progress) -> pd.DataFrame:
    out = request.out
    check_available(out / experiment_name(spec, request.final))
    device = choose_rank_device(request.device)
    arms, custom_arms = load_arms(request.arms)
    versions = {name: each.version for name, each in custom_arms.items()}
    keep_freed_memory()
    distributed.join(device)
    is_first = distributed.rank() == 0
    if distributed.world_size() > 1 and (request.jobs or 1) > 1:
        raise InputError("--jobs does not go with torchrun, whose processes share each seed")

    dataset, reading = load_dataset(spec, Store(out, progress), request.final)
    manifest = manifest_of(dataset)
    results = Results(out, dataset.name, manifest)
    if is_first:
        if request.export:
            check_export(request.export, training_data(dataset))
        run = run_facts(request.command, device)
        results.claim(spec_text(dataset.spec, out / dataset.name), run, versions)

    systems = [SHARED_STAGES, *arms]
    if arms and dataset.eval_set:
        systems += reference_systems(list(spec.objectives) if request.with_teachers else [])
    systems = list(dict.fromkeys([*systems, *request.baselines]))
    runner = SeedRunner(
        dataset,
        reading,
        results,
        systems,
        request.seeds,
        custom_arms,
        request.rebuild_models,
        request.with_teachers,
        request.front,
    )
    try:
        _run_seeds(runner, request, device, progress)
    finally:
        if is_first:
            with results.folder() as folder:
                folder.publish()
    distributed.leave()

    with results.folder() as folder:
        if request.export and is_first:
            load_model(folder.path, "cpu", arms[0], request.seeds[0]).export(*request.export)
        metrics = folder.tables(versions)["metrics"]
        shown = [*systems, *folder.external_records()] if arms else systems
    metrics = metrics[metrics["seed"].isin(request.seeds) & metrics["arm"].isin(shown)]
    metrics = metrics.reset_index(drop=True)
    metrics.attrs = {"folder": str(folder.path) if is_first else None}
    metrics.attrs |= {"seeds": request.seeds, "arms": arms}
    return metrics


def load_dataset(spec: Spec, store: Store, final: bool) -> tuple[Dataset, Stored]:
    """Also the reading stage, without its arrays."""
    read = stored_log(spec, store)
    dataset = Dataset(spec, restore(Log, read.arrays, "log"), final)
    describe_dataset(dataset, read.facts["left_out"])
    return dataset, read._replace(arrays={})


def describe_dataset(dataset: Dataset, left_out: dict[str, int]) -> None:
    """Tells the user what was read, and then frees the rows that are no longer needed."""
    facts = dataset.facts
    counts = left_out | dataset.split.left_out
    reasons = "".join(f"; left out, {why}: {rows:,}" for why, rows in counts.items() if rows)
    logger.info(
        f"{dataset.name}: {facts['rows']:,} rows of {facts['label']}, {facts['users']:,} users, "
        f"{facts['catalogue']:,} items in the catalogue{reasons}"
    )
    for warning in [*log_warnings(dataset.split, left_out, dataset.spec), *dataset.notes]:
        logger.warning(warning)
    dataset.release_log()


def training_data(dataset: Dataset) -> TrainingData:
    newest = int(dataset.past.log.time.max()) if dataset.spec.data.has_times else 0
    objectives = set(dataset.spec.objectives)
    return TrainingData(
        dataset.item_index, objectives, newest, dataset.facts["rows"], dataset.final
    )


def _run_seeds(
    runner: SeedRunner, request: Request, device: torch.device, progress: Progress
) -> None:
    pending, cores = runner.pending_seeds(), threads.cores()
    devices, jobs = usable_devices(request.device, device), 1
    if len(pending) > 1 and distributed.world_size() == 1:
        jobs = request.jobs or default_jobs(runner.dataset.spec, len(pending), cores, devices)
        jobs = min(jobs, len(pending))
    runner.cores = max(cores // jobs, 1)

    def prepare() -> SeedWork:
        runner.statistics(progress)  # once for all jobs
        return runner.run

    with progress.study(len(pending)) as advance:
        if jobs == 1:
            for seed in pending:
                runner.run(seed, device, progress, advance)
            return
        logger.info(f"running {jobs} seeds at once")
        spread = [devices[job % len(devices)] for job in range(jobs)]
        run_side_by_side(prepare, pending, spread, progress, advance)
