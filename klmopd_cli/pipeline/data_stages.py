"""The stages that all seeds share: reading the log, and measuring its items."""

import hashlib
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.errors import InputError
from klmopd_cli.features.counting import measure_items
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.ingest.log_reader import read_log, source_files
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.store.files import flatten
from klmopd_cli.store.stage_store import Output, Stage, Store, Stored


def stored_log(spec: Spec, store: Store) -> Stored:
    def contents() -> list[list[str]]:
        return [[file.name, _file_digest(file)] for file in source_files(spec.data)]

    def compute(_: Checkpointer) -> Output:
        log, left_out = read_log(spec.data, spec.objectives)
        if contents() != before:
            raise InputError(f"{spec.data.label} changed while it was read; use a finished copy")
        return flatten(log, "log"), {"left_out": left_out, "requests": len(log)}

    before = contents()
    elsewhere: Any = dict.fromkeys(
        ["path", "items", "split", "min_item_count", "min_user_count", "k_core"], True
    )
    form = spec.data.model_dump(mode="json", exclude=elsewhere | {"files": {"__all__": {"path"}}})
    selections = [[each.events, each.weight] for each in spec.objectives.values()]
    stage = Stage("read", [before, form, selections], f"reading {spec.data.label}")
    return store.get(stage, compute, shared=False)


def stored_statistics(dataset: Dataset, store: Store, for_baselines: bool = False) -> Stored:
    """The baselines get the same ones whatever the model is."""
    with_neighbours = for_baselines or bool(dataset.spec.model.suggestions)

    def compute(_: Checkpointer) -> Output:
        measured = statistics_of(dataset, with_neighbours)
        return flatten(measured, "statistics") | flatten(dataset.item_index, "vocabulary"), {}

    inputs = [dataset.past_digest, with_neighbours, dataset.spec.tokenizer.text_model]
    stage = Stage("statistics", inputs, "item statistics")
    return store.get(stage, compute, shared=False)


def statistics_of(
    dataset: Dataset, with_neighbours: bool, since: int | None = None
) -> ItemStatistics:
    past, text_model, content = dataset.past, dataset.spec.tokenizer.text_model, None
    if dataset.items:
        catalogue, newest = dataset.item_index.item_ids, int(past.log.time.max())
        has_rows = past.item_counts > 0
        content = ItemContent.of(dataset.items, catalogue, has_rows, newest, text_model)
    by_user = dataset.spec.data.leaves_one_out
    with threadpool_limits(1, "blas"):  # more threads could round the sums in another way
        return measure_items(past, with_neighbours, by_user, content, since)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
