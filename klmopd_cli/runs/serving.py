"""A trained model on its own: loaded from an experiment or an export, and asked for lists."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from klmopd_cli.data.histories import Vocabulary
from klmopd_cli.data.log import Log
from klmopd_cli.data.statistics import ItemStatistics
from klmopd_cli.engine.devices import choose_device
from klmopd_cli.errors import InputError, RunError
from klmopd_cli.evaluation.lists import Wish, top_items
from klmopd_cli.ingest.log_reader import read_histories
from klmopd_cli.models.blueprint import Blueprint
from klmopd_cli.runs.audience import Audience
from klmopd_cli.runs.experiment_folder import ExperimentFolder
from klmopd_cli.runs.files import (
    Arrays,
    DamagedError,
    flatten,
    read_arrays,
    restore,
    write_arrays,
    write_bytes,
)
from klmopd_cli.runs.inputs import Inputs
from klmopd_cli.runs.layout import MANIFEST, MATHS, STORE
from klmopd_cli.runs.migrations import FORMAT_1_MATHS, upgraded
from klmopd_cli.runs.results import find_folder
from klmopd_cli.runs.sheets import item_table
from klmopd_cli.runs.store import as_tensors
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.loading import validate_spec
from klmopd_cli.spec.sizing import resolve, with_defaults_of

EXPORT = "model.safetensors"
WEIGHTS = "weights."


class NotTrainedError(InputError):
    pass


@dataclass
class Model:
    facts: dict[str, Any]  # the experiment's settings, and which of its models this is
    arrays: Arrays
    device: torch.device

    def __post_init__(self) -> None:
        self.spec = validate_spec(
            self.facts["settings"] | {"name": "model"}, "the model's settings"
        )
        assert self.spec.tokenizer.codebook_size
        self._blueprint = Blueprint(
            self.spec.model,
            restore(Vocabulary, self.arrays, "vocabulary"),
            restore(ItemStatistics, self.arrays, "statistics"),
            self.arrays["codes"],
            self.spec.tokenizer.codebook_size,
            self.device,
        )
        weights = {
            n.removeprefix(WEIGHTS): a for n, a in self.arrays.items() if n.startswith(WEIGHTS)
        }
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to use
            self._model = self._blueprint.model(as_tensors(weights))

    def recommend(
        self,
        histories: "str | os.PathLike[str] | pd.DataFrame",
        k: int = 10,
        exclude_seen: bool = False,
        only: Iterable[object] | None = None,
    ) -> pd.DataFrame:
        """The top `k` items for each user of `histories`, rows in the log's own format.

        The columns are user, rank, item and score. `only` lists the items that may be given.
        """
        log, _ = read_histories(histories, self.spec.data, self.spec.objectives)
        if isinstance(only, str | os.PathLike):
            raise InputError("`only` takes the item IDs themselves, as in only=['a', 'b']")
        stock = None if only is None else pa.array([str(item) for item in only], pa.string())
        return pd.concat(self.stream(log, k, exclude_seen, stock), ignore_index=True)

    def stream(
        self, log: Log, k: int, exclude_seen: bool, only: pa.Array | None
    ) -> Iterator[pd.DataFrame]:
        if not 1 <= k <= 100_000:
            raise InputError(f"k must be from 1 to 100,000, not {k}")
        wish = Wish(k, max(self.spec.evaluation.beam, k), exclude_seen, only)
        return top_items(self._model, self._blueprint, log, wish)

    def knows(self, item_ids: pa.Array) -> int:
        """How many of these items are in the catalogue."""
        return int((self._blueprint.vocabulary.find(item_ids) >= 0).sum())

    def export(self, folder: Path) -> None:
        write_arrays(folder / EXPORT, self.arrays, self.facts)
        blueprint = self._blueprint
        write_bytes(folder / "items.csv", item_table(blueprint.vocabulary, blueprint.codes))


def check_export_folder(folder: Path) -> None:
    """An earlier export is replaced, and nothing else."""
    has_others = (folder / "items.csv").exists() and not (folder / EXPORT).exists()
    if folder.is_file() or has_others or (folder / MANIFEST).exists():
        raise InputError(
            f"--export {folder} would overwrite or join other files; name a new folder"
        )


def load_model(
    folder: str | os.PathLike[str],
    device: str = "auto",
    arm: str | None = None,
    seed: int | None = None,
) -> Model:
    """From an exported folder, or from an experiment's folder (by default `kl-mopd`, seed 0)."""
    path, chosen = Path(folder), choose_device(device)
    try:
        if (path / MANIFEST).is_file():
            return _from_experiment(path, arm or "kl-mopd", seed or 0, chosen)
        if not (path / EXPORT).is_file():
            raise InputError(f"{path} holds no model; make one with `klmopd train --export DIR`")
        arrays, facts = read_arrays(path / EXPORT)
    except DamagedError as error:
        raise RunError(f"{error}. Its `klmopd train` command makes it again") from None
    if arm not in (None, facts["arm"]) or seed not in (None, facts["seed"]):
        raise InputError(f"{path} holds only {facts['arm']} of seed {facts['seed']}")
    return Model(facts, upgraded(arrays, facts["format"]), chosen)


def trained_folder(spec: Spec, log: Log, out: Path, final: bool, audience: Audience) -> Path:
    """The folder of this very spec and log. A final model serves where there is no other."""
    for is_final in (True,) if final else (False, True):
        inputs = Inputs.of(spec, log, is_final)
        folder = find_folder(out, inputs.name, inputs.fingerprint(), audience)
        folder = folder or _from_earlier_release(spec, inputs, out, audience)
        if folder and any("model" in record for _, record in folder.records()):
            audience.note(f"serving from {folder.path}")
            return folder.path
    home = out / (inputs.name if final else spec.name)
    if any("model" in record for _, record in ExperimentFolder(home, audience).records()):
        raise NotTrainedError(
            f"the models in {home} were trained on other data or settings. Serve them with "
            f"--model {home}, or train anew"
        )
    raise NotTrainedError(f"{out} has no trained model for {spec.name}")


def _from_earlier_release(
    spec: Spec, inputs: Inputs, out: Path, audience: Audience
) -> ExperimentFolder | None:
    """The experiment's folder, if a release with other maths made it from this spec and log."""
    folder = ExperimentFolder(out / inputs.name, audience)
    with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
        manifest = folder.manifest()
        maths = manifest.get("maths", FORMAT_1_MATHS)
        if maths == MATHS:
            return None
        # The keys that the spec leaves open had that release's defaults.
        stored = validate_spec(manifest["settings"] | {"name": "model"}, str(folder.path))
        then = replace(inputs, spec=resolve(with_defaults_of(spec, stored), inputs.sizes))
        if then.fingerprint(maths) == manifest["fingerprint"]:
            return folder
    return None


def _from_experiment(path: Path, arm: str, seed: int, device: torch.device) -> Model:
    folder = ExperimentFolder(path, Audience())
    manifest, record = folder.manifest(), folder.record(seed, arm, folder.own_versions().get(arm))
    if not record or "model" not in record:
        raise NotTrainedError(f"{path} has no trained {arm} of seed {seed}")
    arrays: Arrays = {}
    for part, (file, digest) in record["model"].items():
        stored = path.resolve().parent / STORE / Path(file).name
        found, facts = read_arrays(stored) if stored.exists() else ({}, {})
        if facts.get("digest") != digest:
            raise NotTrainedError(f"the stored {arm} of seed {seed} in {path} has been deleted")
        arrays |= {WEIGHTS * (part == "weights") + name: array for name, array in found.items()}
    arrays = upgraded(arrays, record["format"])
    arrays |= flatten(restore(ItemStatistics, arrays, "statistics").latest(), "statistics")
    origin = {
        "experiment": path.name,
        "fingerprint": manifest["fingerprint"],
        "arm": arm,
        "seed": seed,
    }
    return Model(origin | {"settings": manifest["settings"]}, arrays, device)
