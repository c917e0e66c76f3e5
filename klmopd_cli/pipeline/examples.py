"""A few scored requests with every system's list, read from the store. No torch."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from klmopd_cli.data.log import Log
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.split import split_log
from klmopd_cli.data.times import SECOND
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.pipeline.external.lists import OtherItems
from klmopd_cli.results.folder import ExperimentFolder
from klmopd_cli.spec.loading import validate_spec
from klmopd_cli.store.files import Arrays, read_arrays, restore
from klmopd_cli.store.versions import STORE

logger = logging.getLogger(__name__)


def example_lists(folder: Path, count: int) -> pd.DataFrame:
    """Rows of user, time, system and items (a list of IDs), for a fixed sample of requests.

    Each request has its `history` (the newest rows, newest first), its `targets`, and then each
    system's list under its first seed. The history and the lists end at the largest cutoff.
    """
    experiment, store = ExperimentFolder(folder), folder.resolve().parent / STORE
    records = [record for _, record in experiment.all_records()]
    versions = experiment.custom_versions()
    places: dict[str, list[str]] = {}
    for record in records:
        if record.get("lists") and record.get("version") == versions.get(record["row"]):
            places.setdefault(record["row"], record["lists"])
    if not places:
        raise InputError(
            f"{folder} has no records of lists to show examples from. Run its `train` or `ablate` "
            "command with this version of klmopd"
        )
    files = {store / Path(file).name for record in records for file in record["files"]}
    logs = sorted(path for path in files if path.name.startswith("read-") and path.exists())
    found = {name: store / Path(file).name for name, (file, _) in places.items()}
    found = {name: path for name, path in found.items() if path.exists()}
    if not logs or not found:
        raise InputError(
            f"example lists come from {store}, where those of {folder.name} have been cleaned "
            "away or were not copied. Its `klmopd train` command makes them again"
        )
    if gone := [name for name in places if name not in found]:
        logger.warning(f"The lists of {', '.join(gone)} have been cleaned away, and are not shown")

    spec = validate_spec(experiment.manifest()["settings"] | {"name": "stored"}, str(folder))
    split = split_log(restore(Log, read_arrays(logs[0])[0], "log"), spec)
    scored = EvalSet.of(split, ItemIndex.of(split), spec.evaluation.max_requests)
    histories, k = scored.histories, max(spec.evaluation.cutoffs)
    requests = np.sort(random_stream(0, "examples", 0).permutation(len(scored.ends))[:count])
    listed = {name: _ids(read_arrays(path)[0], scored, requests, k) for name, path in found.items()}

    rows: list[list[Any]] = []
    users, times = scored.user[requests], pd.to_datetime(scored.time[requests], unit="us", utc=True)
    if not spec.data.has_times:
        times = pd.Index([f"position {time // SECOND}" for time in scored.time[requests]])
    for number, (request, user, time) in enumerate(zip(requests, users, times, strict=True)):
        end, start = scored.ends[request], histories.log.offsets[user]
        own = {"history": np.arange(start, end)[::-1][:k]}
        own["targets"] = scored.rows[scored.request == request]
        items = {n: histories.item_ids(histories.item[each]).to_pylist() for n, each in own.items()}
        items |= {name: lists[number] for name, lists in listed.items()}
        rows += [[histories.log.user_ids[user].as_py(), time, *each] for each in items.items()]
    return pd.DataFrame(rows, columns=["user", "time", "system", "items"])


def _ids(arrays: Arrays, scored: EvalSet, requests: np.ndarray, k: int) -> list[list[str]]:
    names = [scored.histories.item_index.item_ids, scored.histories.log.item_ids]
    if any(key.startswith("others.") for key in arrays):
        names.append(restore(OtherItems, arrays, "others").item_ids)
    ids = pa.concat_arrays([each.cast(pa.large_string()) for each in names])
    return [ids.take(items[items >= 0]).to_pylist() for items in arrays["lists"][requests, :k]]
