"""A model as a folder of its own, and which earlier export it may replace."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from klmopd_cli.errors import InputError
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.results.csv_safety import item_table
from klmopd_cli.results.schema import MANIFEST
from klmopd_cli.spec.experiment import FINAL_SUFFIX
from klmopd_cli.spec.presets import SEQUENCES
from klmopd_cli.store.files import (
    Arrays,
    DamagedError,
    read_arrays,
    read_facts,
    replacing,
    restore,
    write_arrays,
)

MODEL_FILE, ITEMS_FILE = "model.safetensors", "items.csv"


class Destination(NamedTuple):
    folder: Path
    force: bool = False  # replace an export that was trained on more


class TrainingData(NamedTuple):
    """What a model learnt from. Unlike its scores, this is known before it is trained."""

    item_index: ItemIndex
    objectives: set[str]
    newest: int  # the last row's time, in microseconds; 0 for a log without times
    rows: int  # of the log; 0 for exports of 0.2.1 and before, which do not say
    final: bool

    @classmethod
    def of_model(cls, arrays: Arrays, facts: dict[str, Any]) -> Self:
        has_times = facts["settings"]["data"].get("preset") != SEQUENCES
        return cls(
            restore(ItemIndex, arrays, "vocabulary"),
            set(facts["settings"]["objectives"]),
            # The last cut comes just after the last row.
            int(arrays["statistics.cuts"][-1]) - 1 if has_times else 0,
            facts.get("rows", 0),
            facts["experiment"].partition("@")[0].endswith(FINAL_SUFFIX),
        )


def write_export(destination: Destination, arrays: Arrays, facts: dict[str, Any]) -> None:
    check_export(destination, TrainingData.of_model(arrays, facts))
    items = _item_table(arrays)
    # Neither file is replaced until both are written, so a full disk leaves a matching pair.
    with replacing(destination.folder / ITEMS_FILE) as temporary:
        temporary.write_bytes(items)
        write_arrays(destination.folder / MODEL_FILE, arrays, facts | {"items": _digest(items)})


def check_export(destination: Destination, new: TrainingData) -> None:
    """Refuses to replace a file that we did not write or, unless forced, a better model."""
    folder = destination.folder
    if folder.is_file() or (folder / MANIFEST).exists():
        raise InputError(
            f"--export {folder} would overwrite or join other files; name a new folder"
        )
    facts = _export_facts(folder / MODEL_FILE)
    try:
        arrays = read_arrays(folder / MODEL_FILE)[0] if facts else None
    except DamagedError:
        arrays = None  # ours, and of no use to anyone
    items = folder / ITEMS_FILE
    if items.exists():
        written = facts.get("items") or (arrays and _digest(_item_table(arrays)))
        if not written or not items.is_file() or _digest(items.read_bytes()) != written:
            raise _not_ours(items)
    if arrays is None or destination.force:
        return
    if loss := _what_is_lost(TrainingData.of_model(arrays, facts), new):
        raise InputError(
            f"the model in {folder} {loss}. Export to another folder, or replace it with --force"
        )


def _export_facts(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        facts = read_facts(path) if path.is_file() else {}
    except DamagedError:
        facts = {}
    if "arm" not in facts:
        raise _not_ours(path)
    return facts


def _what_is_lost(old: TrainingData, new: TrainingData) -> str | None:
    shares_items = (new.item_index.find(old.item_index.item_ids) >= 0).any()
    if not shares_items or old.objectives != new.objectives:
        return "is for other items or objectives than the new one"
    if new.newest < old.newest:
        return (
            f"was trained on rows up to {_moment(old.newest)}, and the new one would lack those "
            f"after {_moment(new.newest)}"
        )
    if old.final and not new.final:
        return "was trained with --final, and the new one would lack its log's newest rows"
    # With newer rows, fewer are ordinary: a log of the last 90 days also shrinks.
    if new.newest == old.newest and 0 < new.rows < old.rows:
        return f"comes from {old.rows:,} rows, and the new one from only {new.rows:,}"
    return None


def _moment(microseconds: int) -> str:
    return f"{np.datetime64(microseconds, 'us').astype('datetime64[s]')}Z"


def _item_table(arrays: Arrays) -> bytes:
    return item_table(restore(ItemIndex, arrays, "vocabulary"), arrays["codes"])


def _digest(table: bytes) -> str:
    """Git may change line endings, and releases differ in which IDs get an apostrophe."""
    return hashlib.sha256(table.translate(None, b"\r'")).hexdigest()


def _not_ours(path: Path) -> InputError:
    return InputError(
        f"--export would overwrite {path}, which klmopd did not write or which has been changed "
        "since. Name another folder, or move that file away"
    )
