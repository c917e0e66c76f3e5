"""A trained model on its own: loaded from an experiment or an export, and asked for lists."""

import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from klmopd_cli.engine.devices import choose_device
from klmopd_cli.errors import InputError, RunError
from klmopd_cli.evaluation.lists import ModelRanker, TopKOptions, top_items
from klmopd_cli.features.item_index import MAX_EVENTS, ItemIndex
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.models.factory import ModelFactory
from klmopd_cli.results.folder import ExperimentFolder
from klmopd_cli.results.schema import MANIFEST
from klmopd_cli.serving.coverage import Coverage, Notice
from klmopd_cli.serving.exports import MODEL_FILE, Destination, write_export
from klmopd_cli.serving.requests import Users, allowed_items, list_length, read_users
from klmopd_cli.serving.trending import Trending, with_shared_list
from klmopd_cli.spec.loading import validate_section
from klmopd_cli.spec.resolved import ResolvedSpec
from klmopd_cli.spec.systems import default_arm
from klmopd_cli.store.files import Arrays, DamagedError, flatten, read_arrays, restore
from klmopd_cli.store.migrations import upgraded
from klmopd_cli.store.stage_store import as_tensors
from klmopd_cli.store.versions import STORE

WEIGHTS = "weights."


class NotTrainedError(InputError):
    pass


@dataclass
class Model:
    facts: dict[str, Any]  # the experiment's settings, and which of its models this is
    arrays: Arrays
    device: torch.device

    def __post_init__(self) -> None:
        settings = self.facts["settings"] | {"name": "model"}
        self.spec = validate_section(ResolvedSpec, settings, "the model's settings")
        self._factory = ModelFactory(
            self.spec.model_of(self.facts["arm"]),
            restore(ItemIndex, self.arrays, "vocabulary"),
            restore(ItemStatistics, self.arrays, "statistics"),
            self.arrays["codes"],
            self.spec.tokenizer.codebook_size,
            self.device,
        )
        weights = {
            n.removeprefix(WEIGHTS): a for n, a in self.arrays.items() if n.startswith(WEIGHTS)
        }
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to use
            self._model = self._factory.model(as_tensors(weights))

    def recommend(
        self,
        histories: "str | os.PathLike[str] | pd.DataFrame",
        k: int = 10,
        exclude_seen: bool | None = None,
        only: Iterable[object] | None = None,
    ) -> pd.DataFrame:
        """The top `k` items for each user of `histories`, rows in the log's own format.

        The columns are user, rank, item and score. `only` lists the items that may be given.
        `exclude_seen` is as the model was scored, unless given.
        What the `recommend` command would say about the input comes as a `UserWarning`.
        """
        notices, blocks = self.serve(read_users(histories, self.spec), k, exclude_seen, only)
        for notice in notices:
            warnings.warn(notice.text, stacklevel=2)
        first, *others = blocks
        return pd.concat([first, *others], ignore_index=True) if others else first

    def serve(
        self, users: Users, k: int, exclude_seen: bool | None, only: Iterable[object] | None
    ) -> tuple[list[Notice], Iterator[pd.DataFrame]]:
        """What the caller should be told, and the lists, a block of users at a time."""
        k, allowed = list_length(k), None if only is None else allowed_items(only)
        if exclude_seen is None:
            exclude_seen = self.spec.evaluation.exclude_seen
        notices = self.coverage.notices(users, allowed)
        options = TopKOptions(k, max(self.spec.evaluation.beam, k), exclude_seen, allowed)
        blocks = (
            top_items(self._model, self._factory, users.log, options) if users.log else iter(())
        )
        if users.without_history:
            blocks = with_shared_list(blocks, users.without_history, self._trending.top(k, allowed))
        return notices, blocks

    @property
    def weights(self) -> dict[str, torch.Tensor]:
        """On the CPU, and in today's shapes, whichever release stored them."""
        return {name: value.cpu() for name, value in self._model.state_dict().items()}

    def ranker(self, beam: int) -> ModelRanker:
        return ModelRanker(self._model, self._factory, beam)

    @cached_property
    def coverage(self) -> Coverage:
        item_index = self._factory.item_index
        # Models of 0.2.1 and before name only their log's commonest events, and the objectives'.
        events = {*self.facts.get("events", ()), *item_index.event_names}
        events.update(*(objective.events for objective in self.spec.objectives.values()))
        has_all = bool(self.facts.get("events")) or len(item_index.event_names) < MAX_EVENTS
        return Coverage(item_index, events, has_all)

    @cached_property
    def _trending(self) -> Trending:
        return Trending(self._factory.item_index.item_ids, self._factory.statistics)

    def export(self, folder: str | os.PathLike[str], force: bool = False) -> None:
        write_export(Destination(Path(folder), force), self.arrays, self.facts)


def load_model(
    folder: str | os.PathLike[str],
    device: str = "auto",
    arm: str | None = None,
    seed: int | None = None,
) -> Model:
    """From an export, or from an experiment's folder (by default `train`'s arm, seed 0)."""
    path, chosen = Path(folder), choose_device(device)
    try:
        if (path / MANIFEST).is_file():
            return _from_experiment(path, arm, seed or 0, chosen)
        if not (path / MODEL_FILE).is_file():
            raise InputError(f"{path} holds no model; make one with `klmopd train --export DIR`")
        arrays, facts = read_arrays(path / MODEL_FILE)
    except DamagedError as error:
        raise RunError(f"{error}. Its `klmopd train` command makes it again") from None
    if arm not in (None, facts["arm"]) or seed not in (None, facts["seed"]):
        raise InputError(f"{path} holds only {facts['arm']} of seed {facts['seed']}")
    return Model(facts, upgraded(arrays, facts["format"]), chosen)


def _from_experiment(path: Path, arm: str | None, seed: int, device: torch.device) -> Model:
    folder = ExperimentFolder(path)
    manifest = folder.manifest()
    arm = arm or default_arm(len(manifest["settings"]["objectives"]))
    record = folder.record(seed, arm, folder.custom_versions().get(arm))
    if not record or "model" not in record:
        raise NotTrainedError(f"{path} has no trained {arm} of seed {seed}")
    arrays: Arrays = {}
    for part, (file, digest) in record["model"].items():
        stored = path.resolve().parent / STORE / Path(file).name
        found, facts = read_arrays(stored) if stored.exists() else ({}, {})
        if facts.get("digest") != digest:
            raise NotTrainedError(f"the stored {arm} of seed {seed} in {path} has been deleted")
        prefix = WEIGHTS if part == "weights" else ""
        arrays |= {prefix + name: array for name, array in found.items()}
    arrays = upgraded(arrays, record["format"])
    arrays |= flatten(restore(ItemStatistics, arrays, "statistics").latest(), "statistics")
    return Model(model_facts(path.name, manifest, arm, seed), arrays, device)


def model_facts(experiment: str, manifest: dict[str, Any], arm: str, seed: int) -> dict[str, Any]:
    return {
        "experiment": experiment,
        "fingerprint": manifest["fingerprint"],
        "arm": arm,
        "seed": seed,
        "rows": manifest["data"]["rows"],
        "events": manifest.get("events", []),
        "training_rows": manifest.get("training_rows"),
        "settings": manifest["settings"],
    }
