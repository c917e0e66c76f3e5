"""What `klmopd requests` writes: all that someone's own model may read. No torch."""

import filecmp
import logging
from collections.abc import Iterator
from contextlib import ExitStack
from fnmatch import fnmatch
from itertools import chain, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from klmopd_cli.data.items import ALWAYS
from klmopd_cli.data.log import Log, user_blocks
from klmopd_cli.data.times import SECOND
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.store.files import replacing

logger = logging.getLogger(__name__)

TRAIN, REQUESTS, HISTORIES = "train.parquet", "requests.parquet", "histories.parquet"
CATALOGUE = "catalogue.parquet"  # only where the training rows may lack some candidates
TIME = pa.timestamp("us", "UTC")


def write_split(spec: Spec, folder: Path) -> None:
    """A file that is there already must be the very one that would be written."""
    _check_folder(spec, folder)
    dataset = Dataset(spec, read_log(spec.data, spec.objectives)[0])
    past, scored = dataset.split.past, dataset.scored
    files = {
        TRAIN: _interactions(past, spec),
        REQUESTS: iter([_requests(scored, spec)]),
        HISTORIES: _interactions(scored.histories.log, spec),
    }
    if spec.data.leaves_one_out or dataset.items:
        files[CATALOGUE] = iter([_catalogue(dataset)])
    with ExitStack() as stack:  # none takes its name until all are written
        for name, tables in files.items():
            path = folder / name
            temporary, first = stack.enter_context(replacing(path)), next(tables)
            with pq.ParquetWriter(temporary, first.schema) as writer:
                for table in chain([first], tables):
                    writer.write_table(table)
            if path.exists() and not filecmp.cmp(temporary, path, shallow=False):
                raise InputError(
                    f"{path} exists, and is not what this spec and log give. It is left as it "
                    "is; choose another --to, or remove the earlier files"
                )

    evaluation = dataset.spec.evaluation
    wanted = f"the top {max(evaluation.cutoffs)} items"
    if evaluation.exclude_seen:
        wanted += " that are not in its history (evaluation.exclude_seen is true)"
    logger.info(f"{folder / TRAIN}: {len(past):,} rows, all that a model may train on")
    logger.info(f"{folder / REQUESTS}: {len(scored.ends):,} requests. Give each {wanted}")
    if CATALOGUE in files:
        when = ", each from its available_from time" if dataset.items else ""
        logger.info(f"{folder / CATALOGUE}: the {len(dataset.item_index):,} candidates{when}")
    logger.warning(
        f"{folder / HISTORIES} HOLDS THE ANSWERS. A request may read only the rows strictly "
        "before its own time. Never train on this file"
    )


def _check_folder(spec: Spec, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--to {folder} is a file; name a folder")
    files = [folder.resolve() / name for name in (TRAIN, REQUESTS, HISTORIES, CATALOGUE)]
    logs = [source.path for source in spec.data.sources if source.path]  # files, folders or globs
    pairs = product(files, logs)
    if any(f.is_relative_to(log.resolve()) or fnmatch(str(f), str(log)) for f, log in pairs):
        raise InputError(f"files in {folder} would be read as part of the log; choose another --to")


def _times(time: np.ndarray, spec: Spec) -> pa.Array:
    """A log without times gets positions, and no invented dates."""
    return pa.array(time, TIME) if spec.data.has_times else pa.array(time // SECOND)


def _requests(scored: EvalSet, spec: Spec) -> pa.Table:
    users, times = scored.histories.log.user_ids.take(scored.user), _times(scored.time, spec)
    return pa.table({"request": np.arange(len(users)), "user": users, "time": times})


def _catalogue(dataset: Dataset) -> pa.Table:
    columns = {"item": dataset.item_index.item_ids}
    if dataset.items:
        time = dataset.available_from
        columns["available_from"] = pa.array(time, TIME, mask=time == ALWAYS)
    return pa.table(columns)


def _interactions(log: Log, spec: Spec) -> Iterator[pa.Table]:
    events = pa.array(log.event_names, pa.string())
    for rows in user_blocks(log.offsets):
        columns = {
            "user": log.user_ids.take(log.user[rows]),
            "item": log.item_ids.take(log.item[rows]),
            "time": _times(log.time[rows], spec),
            "event": events.take(log.event[rows]),
        }
        weights = zip(spec.objectives, log.weight[rows].T, strict=True)
        yield pa.table(columns | {f"weight_{name}": weight for name, weight in weights})
