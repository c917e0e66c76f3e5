"""Files a study's records so that results of different settings are never mixed and never lost."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from time import perf_counter
from typing import Any

from klmopd_cli.errors import InputError
from klmopd_cli.results.folder import RUNS, SPEC, ExperimentFolder, Record
from klmopd_cli.results.schema import EXTERNAL, MANIFEST
from klmopd_cli.store.files import DamagedError, digest_of, remove_folder, write_bytes, write_json
from klmopd_cli.store.locks import locked
from klmopd_cli.store.versions import STORE

logger = logging.getLogger(__name__)


def find_folder(out: Path, name: str, fingerprint: str) -> ExperimentFolder | None:
    """The results with this fingerprint: under their name, or where they were set aside."""
    aside = sorted(
        path for path in out.glob(f"*@{fingerprint:.8}*") if path.name.startswith(f"{name}@")
    )
    for path in [out / name, *aside]:
        folder = ExperimentFolder(path)
        if folder.fingerprint() == fingerprint:
            return folder
    return None


def check_available(path: Path) -> None:
    """An experiment takes only a folder that is new, empty or klmopd's own."""
    is_taken = path.is_file() or any(path.glob("[!.]*"))
    if is_taken and not ExperimentFolder(path).is_ours():
        raise InputError(
            f"the results would go to {path}, which is not an experiment's folder and is left as "
            "it is. Choose another --out, or another name with --set name=NAME"
        )


class Results:
    """Only one process of a job uses this. Other jobs may be using the same folder."""

    def __init__(self, out: Path, name: str, manifest: dict[str, Any]) -> None:
        self.out, self._name, self._manifest = out, name, manifest
        self._lock = out / STORE / "locks" / f"results-{digest_of(name.lower())}"
        self._fingerprint, self._next_publishing = manifest["fingerprint"], 0.0

    def claim(self, spec_text: str, run: dict[str, Any], custom_versions: dict[str, str]) -> None:
        """Make the name stand for this fingerprint, and note the run."""
        home = ExperimentFolder(self.out / self._name)
        with locked(self._lock):
            check_available(home.path)
            mine = self._find()
            if (mine is None or mine.path != home.path) and home.is_ours():
                self._set_aside(home)
            if mine and mine.path != home.path:
                self._bring_back(mine, home)
            try:
                home.manifest()
            except DamagedError as error:
                logger.warning(f"{error}. It is written again")
            except FileNotFoundError:
                pass
            write_json(home.path / MANIFEST, self._manifest, indent=1)
            home.write(home.path / SPEC, spec_text.encode())
            runs = home.path / RUNS
            earlier = runs.read_bytes() if runs.exists() else b""
            write_bytes(runs, earlier + json.dumps(run).encode() + b"\n")
            home.publish()
            versions = home.custom_versions()
            for arm, version in custom_versions.items():
                if versions.get(arm, version) != version:
                    kept = f"{arm}@{versions[arm]:.8}"
                    logger.warning(f"The file of {arm} has changed; earlier rows are now {kept}")
            if custom_versions:
                home.set_custom_versions(versions | custom_versions)
                home.publish()

    @contextmanager
    def folder(self) -> Iterator[ExperimentFolder]:
        """Held still for the caller. A job with another spec may have moved it since the claim."""
        with locked(self._lock):
            folder = self._find()
            if folder is None:  # deleted during the run
                folder = self._free_folder(f"{self._name}@{self._fingerprint:.8}", self._name)
                write_json(folder.path / MANIFEST, self._manifest, indent=1)
            yield folder

    def add(self, seed: int, record: Record, items: bytes | None = None) -> None:
        """`items` is the seed's table of semantic IDs, which goes wherever its records go."""
        with self.folder() as folder:
            for _, earlier in list(folder.records(seed)):
                ours, theirs = record["lineage"], earlier["lineage"]
                if any(ours[part] != theirs[part] for part in ours.keys() & theirs.keys()):
                    self._retire(folder, seed)
                    break
            if items:
                folder.write(folder.items_path(seed), items)
            place = (seed, record["row"], record.get("version"), record.get("share"))
            filed = folder.record(*place)
            # One from a run without teachers gives way to the same with them.
            if filed is None or filed["lineage"].keys() < record["lineage"].keys():
                write_json(folder.record_path(*place), {"fingerprint": self._fingerprint} | record)
            # Publishing reads every record, so a large study does it less often.
            if (started := perf_counter()) >= self._next_publishing:
                folder.publish()
                self._next_publishing = started + 50 * (perf_counter() - started)

    def add_external(self, record: Record) -> Record | None:
        """Returns the record of that name which it replaces, if there was one."""
        with self.folder() as folder:
            earlier = folder.external_records().get(record["row"])
            marks = {"fingerprint": self._fingerprint, EXTERNAL: True}
            write_json(folder.external_path(record["row"]), marks | record)
            folder.publish()
        return earlier

    def _retire(self, folder: ExperimentFolder, seed: int) -> None:
        """Models that were rebuilt can differ. Their rows must not be paired with the old ones.

        Retired seeds share a folder, so they remain one study. They are published there before
        they leave here, in case the job is killed.
        """
        folders = self._numbered(f"{self._name}@earlier-{self._fingerprint:.8}")
        usable = (each for each in folders if each.is_ours() or not each.path.exists())
        aside = next(each for each in usable if not each.seed_path(seed).exists())
        write_json(aside.path / MANIFEST, self._manifest, indent=1)
        aside.set_custom_versions(folder.custom_versions())
        shutil.copytree(folder.seed_path(seed), aside.seed_path(seed))
        with suppress(FileNotFoundError):
            aside.write(aside.items_path(seed), folder.items_path(seed).read_bytes())
        aside.publish()
        remove_folder(folder.seed_path(seed))
        folder.publish()
        logger.warning(
            f"The models of seed {seed} were rebuilt and came out differently, as on another "
            f"device or thread count. Its earlier rows are kept in {aside.path}"
        )

    def _find(self) -> ExperimentFolder | None:
        return find_folder(self.out, self._name, self._fingerprint)

    def _set_aside(self, home: ExperimentFolder) -> None:
        fingerprint = home.fingerprint()
        aside = self._free_folder(f"{self._name}@{fingerprint or 'unknown':.8}")
        home.hand_over(aside)
        cause = "has other data or settings, or is from another release"
        logger.warning(
            f"What was in {home.path} {cause if fingerprint else f'has no readable {MANIFEST}'}. "
            f"It is kept in {aside.path}"
        )
        with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
            aside.publish()  # under its new name

    def _bring_back(self, aside: ExperimentFolder, home: ExperimentFolder) -> None:
        aside.hand_over(home)
        (aside.path / MANIFEST).unlink(missing_ok=True)
        with suppress(OSError):  # it holds the user's files
            aside.path.rmdir()
        logger.warning(f"The results in {aside.path} are again named {self._name}")

    def _free_folder(self, name: str, *rather: str) -> ExperimentFolder:
        preferred = (ExperimentFolder(self.out / each) for each in rather)
        return next(f for f in chain(preferred, self._numbered(name)) if not f.path.exists())

    def _numbered(self, name: str) -> Iterator[ExperimentFolder]:
        for each in chain([name], (f"{name}-{number}" for number in count(2))):
            yield ExperimentFolder(self.out / each)
