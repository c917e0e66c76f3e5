"""Today's spec and log in the terms of the starting model, or the reason why they do not fit it."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from klmopd_cli.data.log import Log
from klmopd_cli.data.times import time_text
from klmopd_cli.errors import InputError
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.serving.exports import TrainingData
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.resolved import ResolvedSpec
from klmopd_cli.spec.training import TokenizerSpec

logger = logging.getLogger(__name__)

MIN_ROW_SHARE = 0.5  # of the rows that the model's statistics were counted on
CROWDED = 0.8  # of all IDs
SCALE_DRIFT = 10  # a median weight that moves so many times has most likely changed its unit


def check_spec(spec: Spec, start: ResolvedSpec) -> None:
    """A key that the spec leaves open takes the model's value, and so never conflicts."""
    if conflict := next(_conflicts(spec, start), None):
        raise InputError(
            f"--from: {conflict}. A refresh keeps what the model was built on: "
            "make the spec agree, or train without --from"
        )


def _conflicts(spec: Spec, start: ResolvedSpec) -> Iterator[str]:
    if set(spec.objectives) != set(start.objectives):
        theirs, ours = ", ".join(start.objectives), ", ".join(spec.objectives)
        yield f"the model's objectives are {theirs}, and the spec's are {ours}"
    for name, objective in spec.objectives.items():
        for key in ("events", "weight"):
            now, then = getattr(objective, key), getattr(start.objectives[name], key)
            if sorted(map(str.lower, now)) != sorted(map(str.lower, then)):
                yield f"objectives.{name}.{key} is {list(now)}, and the model's is {list(then)}"
    shaping = {"levels", "codebook_size", "text_model"}
    for section, keys in (("model", spec.model.model_fields_set), ("tokenizer", shaping)):
        for key in sorted(keys):
            now, then = (getattr(getattr(each, section), key) for each in (spec, start))
            if now not in (None, then):
                yield f"{section}.{key} is {now}, and the model's is {then}"
    for key in ("ids", "embeddings"):
        if getattr(spec.tokenizer, key) and not getattr(start.tokenizer, key):
            yield f"the model's IDs were made without tokenizer.{key}"
    if spec.data.items and not start.data.items:
        yield "the model was trained without data.items, so it has not learnt to read content"
    if start.data.items and not spec.data.items:
        yield "the model reads item content, and the spec has no data.items"
    if spec.data.has_times != start.data.has_times:
        yield "of the model's log and this one, only one has times"
    if spec.data.leaves_one_out != start.data.leaves_one_out:
        yield "of the model's data.split and the spec's, only one is leave-one-out"


def refresh_dataset(
    spec: Spec, log: Log, start: ResolvedSpec, trained: TrainingData, force: bool
) -> Dataset:
    """Its catalogue is the model's, and then the new items."""
    evaluation = spec.evaluation
    if evaluation.exclude_seen == "auto":
        evaluation = evaluation.model_copy(update={"exclude_seen": start.evaluation.exclude_seen})
    # No IDs are fitted, so only the text model is needed of the tokenizer.
    tokenizer = TokenizerSpec(text_model=start.tokenizer.text_model)
    kept = {"model": start.model, "tokenizer": tokenizer, "evaluation": evaluation}
    dataset = Dataset(spec.model_copy(update=kept), log, final=True)
    dataset.spec = dataset.spec.model_copy(update={"tokenizer": start.tokenizer})
    _check_rows(dataset, trained, force)

    known, found = trained.item_index, dataset.item_index
    new = found.item_ids.filter(pa.array(known.find(found.item_ids) < 0))
    catalogue = pa.concat_arrays([known.item_ids, new.cast(known.item_ids.type)])
    dataset.item_index = replace(known, item_ids=catalogue)
    _check_room(start, len(known), len(new))
    _check_scales(list(spec.objectives), known, found)
    return dataset


def _check_rows(dataset: Dataset, trained: TrainingData, force: bool) -> None:
    log, known, has_times = dataset.split.log, trained.item_index, dataset.spec.data.has_times
    if (known.find(log.item_ids) < 0).all():
        ours, theirs = (each.item_ids[0].as_py()[:40] for each in (log, known))
        raise InputError(
            f"--from: the model knows none of the log's items. They look like {ours!r}, and its "
            f"own like {theirs!r}. Check data.columns.item, or train without --from"
        )
    if has_times and log.time.max() < trained.newest:
        raise InputError(
            f"--from: the model was trained on rows up to {time_text(trained.newest)}, and this "
            f"log ends earlier, at {time_text(log.time.max())} (UTC). Give a log that is at least "
            "as new, or train without --from"
        )
    if not has_times and len(log) < trained.rows:
        raise InputError(
            f"--from: the model comes from {trained.rows:,} rows, and this log has only "
            f"{len(log):,}, so it is the older. Give a log that has grown, or train without --from"
        )
    lack = None
    if has_times and log.time.min() > trained.newest:
        lack = "this log has only rows that are newer than the model"
    elif len(log) < MIN_ROW_SHARE * trained.rows:
        lack = f"the model comes from {trained.rows:,} rows, and this log has only {len(log):,}"
    if lack and not force:
        raise InputError(
            f"--from: {lack}. A refresh counts the item statistics anew, and would forget the "
            "rest. Give the earlier rows too, or add --force"
        )


def _check_room(start: ResolvedSpec, known: int, new: int) -> None:
    levels, size = start.tokenizer.levels, start.tokenizer.codebook_size
    room, remedy = size**levels, "Train without --from, with more tokenizer.levels if need be"
    if known + new > room:
        raise InputError(
            f"--from: the model's {levels} levels of {size} codes make {room:,} IDs, of which "
            f"{room - known:,} are free, and {new:,} items are new. {remedy}"
        )
    if new and known + new > CROWDED * room:
        logger.warning(
            f"{known + new:,} of the model's {room:,} IDs are taken, so new items get IDs far from "
            f"their like, and soon none. {remedy}"
        )


def _check_scales(objectives: list[str], known: ItemIndex, found: ItemIndex) -> None:
    for name, then, now in zip(objectives, known.weight_scale, found.weight_scale, strict=True):
        if abs(np.log(now / then)) > np.log(SCALE_DRIFT):
            logger.warning(
                f"objectives.{name} has a median weight of {now:g}, and the model expects about "
                f"{then:g}. If its unit has changed, train without --from"
            )
