"""One experiment's folder: its records, and the CSV files made from them. No torch."""

import hashlib
import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.results.schema import COLUMNS, EXTERNAL, MANIFEST, RECORDS, SHARED_STAGES
from klmopd_cli.spec.systems import system_order
from klmopd_cli.store.files import DamagedError, digest_of, read_json, write_bytes, write_json

logger = logging.getLogger(__name__)

CHECKSUMS, SPEC, RUNS = "checksums.json", "spec.yaml", "runs.jsonl"
KEPT_CHECKSUMS = 8  # a reader may hold a CSV file that has been replaced since
# All that klmopd puts in the folder besides the manifest. The rest is the user's.
KEPT_COPY = r"((edited|earlier)-[0-9a-f]{8}-)?"
TABLES = "|".join(COLUMNS)
OWN_NAMES = re.compile(
    rf"{RECORDS}|{CHECKSUMS}|{RUNS}|{KEPT_COPY}({SPEC}|({TABLES})\.csv)"
    rf"|items/{KEPT_COPY}seed-\d+\.csv"
)

Record = dict[str, Any]


class ExperimentFolder:
    """Its name is the experiment's name, so it can be moved, copied and renamed."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def manifest(self) -> dict[str, Any]:
        return read_json(self.path / MANIFEST)

    def fingerprint(self) -> str | None:
        """The records have it too, so a lost manifest does not part them from their name."""
        with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
            return self.manifest()["fingerprint"]
        return next((record.get("fingerprint") for _, record in self.all_records()), None)

    def is_ours(self) -> bool:
        """Is there proof that klmopd made it? Other tools have an `experiment.json` too."""
        if not self.path.is_dir():
            return False
        with suppress(OSError):
            if ExperimentFolder(self.path).fingerprint():
                return True
        with suppress(OSError, ValueError, LookupError, TypeError):
            return (
                "klmopd" in json.loads((self.path / RUNS).read_bytes().split(b"\n")[0])["versions"]
            )
        return False

    def hand_over(self, other: "ExperimentFolder") -> None:
        """Move the results, and leave the user's own files where they are.

        The manifest is copied first and stays here too, so a killed job leaves both folders ours.
        """
        with suppress(FileNotFoundError):
            write_bytes(other.path / MANIFEST, (self.path / MANIFEST).read_bytes())
        for path in [*self.path.iterdir(), *self.path.glob("items/*")]:
            name = path.relative_to(self.path).as_posix()
            if OWN_NAMES.fullmatch(name):
                (other.path / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, other.path / name)
        with suppress(OSError):  # it is absent, or holds the user's files
            (self.path / "items").rmdir()

    def write(self, path: Path, content: bytes) -> None:
        """One of the files that users open. If they have changed it, their copy is kept."""
        self._write_all({path: content})

    def items_path(self, seed: int) -> Path:
        return self.path / "items" / f"seed-{seed}.csv"

    def seed_path(self, seed: int) -> Path:
        return self.path / RECORDS / f"seed-{seed}"

    def record_path(
        self, seed: int, row: str, version: str | None = None, share: float | None = None
    ) -> Path:
        """`share` is given for a point of a front."""
        name = row if version is None else f"own-{digest_of(row, version)}"
        folder = self.seed_path(seed) if share is None else self.seed_path(seed) / f"share-{share}"
        return folder / f"{name}.json"

    def record(
        self, seed: int, row: str, version: str | None = None, share: float | None = None
    ) -> Record | None:
        return self._read(self.record_path(seed, row, version, share))

    def records(self, seed: int | None = None) -> Iterator[tuple[int, Record]]:
        for folder in (self.path / RECORDS).glob(f"seed-{'*' if seed is None else seed}"):
            if number := re.fullmatch(r"seed-(\d+)", folder.name):
                paths = [*folder.glob("*.json"), *folder.glob("share-*/*.json")]
                yield from ((int(number[1]), r) for r in map(self._read, paths) if r)

    def external_path(self, name: str) -> Path:
        # The hash parts names that differ only in case, which some file systems do not.
        return self.path / RECORDS / EXTERNAL / f"{name}-{digest_of(name):.8}.json"

    def external_records(self) -> dict[str, Record]:
        """Of the systems that `klmopd score` filed, by name."""
        records = map(self._read, sorted((self.path / RECORDS / EXTERNAL).glob("*.json")))
        return {record["row"]: record for record in records if record}

    def all_records(self) -> list[tuple[int, Record]]:
        """In the order of the files. External systems go under every scored seed, or else 0."""
        records, external = sorted(self.records(), key=_place), self.external_records().values()
        seeds = {seed for seed, record in records if "metrics" in record["tables"]} or {0}
        records += [(seed, record) for seed in seeds for record in external]
        return sorted(records, key=lambda entry: entry[0])

    def custom_versions(self) -> dict[str, str]:
        """The version that each researcher's own arm had when it was last asked for."""
        return (self._read(self.path / RECORDS / "own-arms.json") or {}).get("versions", {})

    def set_custom_versions(self, versions: dict[str, str]) -> None:
        write_json(self.path / RECORDS / "own-arms.json", {"versions": versions})

    def tables(self, custom_versions: dict[str, str] | None = None) -> dict[str, pd.DataFrame]:
        """An own arm's rows keep its plain name in one version: the given one, else the last."""
        manifest, versions = self.manifest(), self.custom_versions() | (custom_versions or {})
        rows: dict[str, list[Any]] = {table: [] for table in COLUMNS}
        for seed, record in self.all_records():
            if record.get("fingerprint") not in (None, manifest["fingerprint"]):
                is_external = record.get(EXTERNAL)
                path = self.external_path(record["row"]) if is_external else self.seed_path(seed)
                raise InputError(
                    f"{path} was copied from an experiment with other data or "
                    "settings, and cannot be pooled with this one; move it back"
                )
            name, version = record["row"], record.get("version")
            shown = name if version == versions.get(name) else f"{name}@{version:.8}"
            for table, cells in record["tables"].items():
                if shown != name:
                    cells = [[shown if cell == name else cell for cell in row] for row in cells]
                rows[table] += [[self.path.name, seed, *row] for row in cells]
        frames = {
            table: pd.DataFrame(rows[table], columns=["experiment", *columns])
            for table, columns in COLUMNS.items()
        }
        frames["metrics"]["window"] = manifest["settings"]["evaluation"]["window"]
        frames["metrics"]["fingerprint"] = manifest["fingerprint"]
        return frames

    def publish(self) -> None:
        """Write the CSV files. One that cannot be made again is kept under another name."""
        contents = {}
        for table, frame in self.tables().items():
            path = self.path / f"{table}.csv"
            if not frame.empty or path.exists():
                contents[path] = frame.to_csv(index=False, lineterminator="\n").encode()
        self._write_all(contents, may_lose_rows=not (self.path / RECORDS).exists())

    def _write_all(self, contents: dict[Path, bytes], may_lose_rows: bool = False) -> None:
        try:
            checksums = dict(json.loads((self.path / CHECKSUMS).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            checksums = {}
        changed = {}
        for path, content in contents.items():
            name = path.relative_to(self.path).as_posix()
            new, known = hashlib.sha256(content).hexdigest(), checksums.get(name, [])
            checksums[name] = [*(each for each in known if each != new), new][-KEPT_CHECKSUMS:]
            old = hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
            if old not in (None, new, *known):
                kept = path.replace(path.with_name(f"edited-{old:.8}-{path.name}"))
                cause = (
                    "was edited or saved from a spreadsheet" if known else "may have been edited"
                )
                logger.warning(
                    f"{path} {cause}. That copy is kept as {kept.name}, and the file is made again"
                )
            elif old not in (None, new) and may_lose_rows:
                path.replace(path.with_name(f"earlier-{old:.8}-{path.name}"))
                logger.warning(
                    f"{self.path} has no {RECORDS} folder to make its CSV files from. "
                    "They are kept as earlier-*.csv"
                )
            if old != new:
                changed[path] = content
        listing = json.dumps(checksums, indent=1, sort_keys=True)
        write_bytes(self.path / CHECKSUMS, listing.encode())
        for path, content in changed.items():
            write_bytes(path, content)

    def _read(self, path: Path) -> Record | None:
        try:
            return read_json(path)
        except FileNotFoundError:
            return None
        except DamagedError as error:
            logger.warning(f"{error}. Its rows are left out until their command is run again")
            return None


def _place(entry: tuple[int, Record]) -> tuple[Any, ...]:
    """Files list their rows in one order, whatever order they were made in."""
    seed, record = entry
    row, version = record["row"], record.get("version") or ""
    return seed, row != SHARED_STAGES, system_order(row), version, record.get("share", 0)
