"""`klmopd score`: files someone's lists, or an exported model's, beside an experiment's systems."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from klmopd_cli.data.times import time_text
from klmopd_cli.engine import threads
from klmopd_cli.engine.devices import choose_device
from klmopd_cli.errors import InputError
from klmopd_cli.features.histories import Histories
from klmopd_cli.ingest.files import find_files
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.external.lists import (
    ExternalLists,
    as_lists,
    doubts,
    signs_of_looking_ahead,
)
from klmopd_cli.pipeline.external.lists_file import Entries, read_lists
from klmopd_cli.pipeline.recording.manifest import manifest_of, run_facts, spec_text
from klmopd_cli.pipeline.recording.records import lists_record
from klmopd_cli.pipeline.study import load_dataset
from klmopd_cli.progress import Progress
from klmopd_cli.results.filing import Results, check_available
from klmopd_cli.results.folder import Record
from klmopd_cli.results.schema import SHARED_STAGES
from klmopd_cli.serving.exports import TrainingData
from klmopd_cli.serving.model import Model, load_model
from klmopd_cli.serving.requests import Users
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.systems import SYSTEMS, TEACHER_PREFIX
from klmopd_cli.store.files import digest_of, flatten
from klmopd_cli.store.stage_store import Stage, Store, Stored

logger = logging.getLogger(__name__)

TAKEN_NAMES = {*SYSTEMS, SHARED_STAGES, "joint", "history", "targets"}  # in results and examples


class Submission(NamedTuple):
    name: str
    path: Path
    is_model: bool  # an export, and not a file of lists


def score_external(
    spec: Spec, submission: Submission, device: str, out: Path, progress: Progress
) -> pd.DataFrame:
    """Its rows of `metrics.csv`. The results are untouched until the input has proved sound."""
    name, path, model = submission.name, submission.path, None
    _check_name(name)
    check_available(out / spec.name)
    if submission.is_model:
        model = load_model(path, device)
    else:
        find_files(path)  # a wrong path is refused before the log is read
    store = Store(out, progress)
    dataset, reading = load_dataset(spec, store, final=False)
    scored, evaluation = dataset.scored, dataset.spec.evaluation
    launches = dataset.available_from
    with progress.stage(f"scoring {name}"):
        entries = _model_entries(model, path, dataset) if model else read_lists(path, scored)
        external = as_lists(
            entries, scored, max(evaluation.cutoffs), evaluation.exclude_seen, launches
        )
    if spec.data.leaves_one_out:  # a user has one request, so a list by user is no handicap
        external = external._replace(by_user=False)
    warnings = list(doubts(external, scored, dataset.past.log))
    if not model:  # a model is run here, and is given no later row
        warnings += signs_of_looking_ahead(external, scored, dataset.past.log, launches)
    for warning in warnings:
        logger.warning(warning)
    if external.by_user:
        logger.info("One list answers all of a user's requests, so it cannot follow newer rows")

    record = _record(dataset, name, external, store, reading)
    results = Results(out, dataset.name, manifest_of(dataset))
    run = run_facts("score", model.device if model else choose_device("cpu"))
    results.claim(spec_text(dataset.spec, out / dataset.name), run, {})
    earlier = results.add_external(record)
    if earlier and earlier["lists"] != record["lists"]:
        k, rows = max(evaluation.cutoffs), earlier["tables"]["metrics"]
        before = next(value for _, *key, value in rows if key == ["joint", "recall", k])
        logger.warning(
            f"These lists replace the earlier ones of {name}, whose joint Recall@{k} was "
            f"{before:.6f}. To keep both, score each under its own --name"
        )
    with results.folder() as folder:
        metrics = folder.tables()["metrics"]
    logger.info(f"{name} is filed in {folder.path}, as a baseline under every seed")
    return metrics[metrics["arm"] == name].reset_index(drop=True)


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[^\W\d_][\w.-]{0,39}", name):
        raise InputError(
            f"{name[:60]!r} cannot name a system. Give --name with up to 40 letters, digits, "
            "'-', '_' and '.', starting with a letter"
        )
    if name.lower() in TAKEN_NAMES or name.lower().startswith(TEACHER_PREFIX):
        raise InputError(f"klmopd uses the name {name} itself; try --name my-{name}")


def _model_entries(model: Model, path: Path, dataset: Dataset) -> Entries:
    trained, scored = TrainingData.of_model(model.arrays, model.facts), dataset.scored
    evaluation, log = dataset.spec.evaluation, scored.histories.log
    if leak := _leak(model, trained, dataset):
        raise InputError(f"the model in {path} {leak}")
    if trained.objectives != set(dataset.spec.objectives):
        raise InputError(
            f"the model in {path} reads the weights of {', '.join(sorted(trained.objectives))}. "
            "Score it with a spec that has those objectives"
        )
    for notice in model.coverage.notices(Users(log, {}, []), None):
        logger.log(logging.INFO if notice.is_routine else logging.WARNING, notice.text)
    histories = Histories(log, trained.item_index)
    with threads.one_core_per_task(threads.cores()):
        lists = model.ranker(evaluation.beam).top_k(
            histories, scored.ends, max(evaluation.cutoffs), evaluation.exclude_seen
        )
    request, slot = np.nonzero(lists >= 0)
    return Entries(False, request, slot, histories.item_ids(lists[request, slot]).cast(pa.string()))


def _leak(model: Model, trained: TrainingData, dataset: Dataset) -> str | None:
    """Why the model may have been trained on the targets, if it may."""
    data, window = dataset.spec.data, dataset.spec.evaluation.window
    if data.leaves_one_out and model.facts.get("training_rows") == dataset.past.log.digest():
        return None
    start = int(dataset.scored.time.min()) if data.leaves_one_out else dataset.cuts[1]
    have_times = data.has_times and model.spec.data.has_times
    if have_times and trained.newest < start:
        return None
    if data.leaves_one_out:
        cause = "with --final" if trained.final else "on other rows than this split's training rows"
        return (
            f"may have been trained on the {window} window: it was trained {cause}. Under "
            "leave-one-out, score a model of the same log and split, made without --final"
        )
    if not have_times:
        return (
            f"may have been trained on the {window} window: its rows had no times. "
            "Score it with the spec that it was trained on"
        )
    return (
        f"was trained on the {window} window: on rows up to {time_text(trained.newest)}, and the "
        f"window starts at {time_text(start)} (UTC). Score a model that was trained on earlier "
        "rows only"
    )


def _record(
    dataset: Dataset, name: str, external: ExternalLists, store: Store, reading: Stored
) -> Record:
    arrays = {"lists": external.lists} | flatten(external.others, "others")
    stored = store.get(Stage("baseline", [digest_of(arrays)], name), lambda _: (arrays, {}))
    record = lists_record(dataset, name, stored, reading)
    facts = {
        "external": 1,
        "by_user": external.by_user,
        "requests_without_list": external.requests_without_list,
    }
    if dataset.items:
        facts["entries_too_early"] = len(external.too_early[0])
    record["tables"]["diagnostics"] += [[name, "joint", key, float(facts[key])] for key in facts]
    return record
