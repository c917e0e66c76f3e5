"""A refresh, from the starting model to the export. It stores no stage: its only output is that."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import Role
from klmopd_cli.data.times import time_text
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.devices import computing_on, keep_freed_memory
from klmopd_cli.errors import InputError
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.pipeline.data_stages import statistics_of
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.model_stages import train_context
from klmopd_cli.pipeline.recording.manifest import manifest_of
from klmopd_cli.pipeline.refresh.dataset import check_spec, refresh_dataset
from klmopd_cli.pipeline.study import describe_dataset, training_data
from klmopd_cli.progress import Progress
from klmopd_cli.results.schema import COLUMNS
from klmopd_cli.semantic_ids.new_items import extended_codes, stand_in_centroids
from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.serving.exports import Destination, TrainingData, check_export, write_export
from klmopd_cli.serving.model import WEIGHTS, Model, load_model, model_facts
from klmopd_cli.serving.requests import Users
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.systems import Kind, system
from klmopd_cli.store.files import digest_of, flatten
from klmopd_cli.store.stage_store import as_arrays
from klmopd_cli.training.refresh import (
    MIN_NEW_ROWS,
    Outcome,
    refresh_budget,
    refresh_weights,
    roles,
)

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    """The arguments of `load_model`."""

    folder: Path
    device: str
    arm: str | None
    seed: int | None


@dataclass
class Shown(Checkpointer):
    """A refresh is too short to need a checkpoint."""

    label: str
    on_step: Callable[[int, int], None]

    def show(self, done: int, total: int) -> None:
        self.on_step(done, total)


def run_refresh(
    spec: Spec, source: Start, destination: Destination, progress: Progress
) -> pd.DataFrame:
    """As `run_study`, with no rows. The starting model is only read."""
    if distributed.local_world_size() > 1:
        raise InputError("--from runs in one process; start it without torchrun")
    start = load_model(*source)
    has_own_model = spec.teachers.model or start.spec.teachers.model
    if has_own_model and system(start.facts["arm"]).kind is Kind.TEACHER:
        raise InputError("--from: with teachers.model, a teacher cannot be refreshed; give an arm")
    check_spec(spec, start.spec)
    trained = TrainingData.of_model(start.arrays, start.facts)
    keep_freed_memory()
    with progress.stage(f"reading {spec.data.label}"):
        log, left_out = read_log(spec.data, spec.objectives)
    dataset = refresh_dataset(spec, log, start.spec, trained, destination.force)
    del log
    describe_dataset(dataset, left_out)
    past, manifest, today = dataset.past, manifest_of(dataset), training_data(dataset)
    check_export(destination, today)
    for notice in start.coverage.notices(Users(past.log, {}, []), None):
        if not notice.is_routine:
            logger.warning(notice.text)

    # Rows that were too few to train on last time are still new to the weights.
    tuned_until = start.facts.get("refresh", {}).get("tuned_until", trained.newest)
    is_new = (past.log.time > tuned_until) & spec.data.has_times
    has_grown = not spec.data.has_times and today.rows > trained.rows
    if has_grown or (spec.data.leaves_one_out and not trained.final):
        # Each user's last row stands for those that have been added, or that were left out.
        is_new |= dataset.past_role == Role.FINE_TUNING
    new_rows = int(np.count_nonzero(is_new))
    stream = random_stream(start.facts["seed"], "refresh", today.newest % 2**63 + today.rows)
    seed = int(stream.integers(2**32))  # so that other users are held out each time
    role = roles(past, is_new, spec.data.has_times, seed)

    with progress.stage("item statistics"):
        since = past.log.time.min(where=role != Role.HISTORY_ONLY, initial=dataset.cuts[1])
        statistics = statistics_of(dataset, bool(start.spec.model.suggestions), int(since))
    with threads.one_core_per_task(threads.cores()), computing_on(start.device):
        codes = _codes(start, dataset, statistics, spec)
        context = train_context(dataset.spec, dataset, statistics, codes, role, seed, start.device)
        budget = refresh_budget(dataset.spec, new_rows)
        with progress.stage("fine-tuning") as show:
            shown = Shown("fine-tuning", show)
            weights, outcome = refresh_weights(start.weights, context, budget, shown)

    arrays = flatten(statistics.latest(), "statistics") | flatten(dataset.item_index, "vocabulary")
    arrays |= {WEIGHTS + name: array for name, array in as_arrays(weights).items()}
    arrays |= {name: start.arrays[name] for name in {"centroids"} & start.arrays.keys()}
    record = outcome._asdict() | {
        "from": _origin(start, trained),
        "count": start.facts.get("refresh", {}).get("count", 0) + 1,
        "new_items": len(codes) - len(trained.item_index),
        "new_rows": new_rows,
        "tuned_until": today.newest if outcome.steps else tuned_until,
    }
    facts = model_facts(dataset.name, manifest, start.facts["arm"], start.facts["seed"])
    facts["refresh"] = record
    write_export(destination, arrays | {"codes": codes}, facts)
    logger.info(
        f"{len(trained.item_index):,} items keep their IDs, and {record['new_items']:,} get one"
    )
    logger.info(_about_weights(outcome, new_rows))
    metrics = pd.DataFrame(columns=["experiment", *COLUMNS["metrics"]])
    metrics.attrs = {"folder": str(destination.folder), "refresh": record}
    metrics.attrs |= {"seeds": [facts["seed"]], "arms": [facts["arm"]]}
    return metrics


def _codes(start: Model, dataset: Dataset, statistics: ItemStatistics, spec: Spec) -> np.ndarray:
    tokenizer, centroids = start.spec.tokenizer, start.arrays.get("centroids")
    had_content = bool(start.arrays["statistics.content.vectors"].any())
    if had_content and not statistics.content.has_content.any():
        raise InputError(
            "--from: the model reads item content, and data.items now has none for any item. "
            "`klmopd check` shows what the table lacks"
        )
    ends_in_content = had_content and not (tokenizer.ids or tokenizer.embeddings)
    if centroids is None:  # the IDs were supplied, or stored in format 1 or 2
        centroids = stand_in_centroids(tokenizer.levels, tokenizer.codebook_size)
    known = Quantiser(centroids, start.arrays["codes"])
    return extended_codes(known, dataset.past, statistics.content, ends_in_content, spec.tokenizer)


def _origin(start: Model, trained: TrainingData) -> dict[str, Any]:
    """It names no folder, as the export may travel."""
    return {key: start.facts[key] for key in ("experiment", "fingerprint")} | {
        "digest": start.facts.get("digest") or digest_of(start.arrays),
        "rows": trained.rows,
        "newest_row": time_text(trained.newest) if start.spec.data.has_times else None,
    }


def _about_weights(outcome: Outcome, new_rows: int) -> str:
    if not new_rows:
        return "no row is newer than the model, so its weights stay as they were"
    if not outcome.steps:
        return (
            f"{new_rows:,} new rows are too few to train and test on, so the weights stay as they "
            f"were. That takes {MIN_NEW_ROWS} with a history and an objective, of several users"
        )
    tuned = f"fine-tuned for {outcome.steps:,} steps, for {new_rows:,} new rows"
    loss = f"the loss on {outcome.held_out_rows:,} held-out ones"
    if not outcome.share_kept:
        return f"{tuned}; {loss} did not fall, so the weights stay as they were"
    return f"{tuned}; {loss} fell from {outcome.loss_before:.3f} to {outcome.loss_after:.3f}"
