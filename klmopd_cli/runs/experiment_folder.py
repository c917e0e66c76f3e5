"""One experiment's folder: its records, and the CSV files made from them. No torch."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.runs.audience import Audience
from klmopd_cli.runs.files import DamagedError, digest_of, read_json, write_bytes, write_json
from klmopd_cli.runs.layout import COLUMNS, GROUNDWORK, MANIFEST, RECORDS
from klmopd_cli.spec.arms import row_order

CHECKSUMS = "checksums.json"
KEPT_CHECKSUMS = 8  # a reader may hold a CSV file that has been replaced since

Record = dict[str, Any]


class ExperimentFolder:
    """Its name is the experiment's name, so it can be moved, copied and renamed."""

    def __init__(self, path: Path, audience: Audience) -> None:
        self.path, self._audience = path, audience

    def manifest(self) -> dict[str, Any]:
        return read_json(self.path / MANIFEST)

    def fingerprint(self) -> str | None:
        """The records have it too, so a lost manifest does not part them from their name."""
        with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
            return self.manifest()["fingerprint"]
        return next((record.get("fingerprint") for _, record in self.records()), None)

    def items_path(self, seed: int) -> Path:
        return self.path / "items" / f"seed-{seed}.csv"

    def seed_path(self, seed: int) -> Path:
        return self.path / RECORDS / f"seed-{seed}"

    def record_path(self, seed: int, row: str, version: str | None = None) -> Path:
        name = row if version is None else f"own-{digest_of(row, version)}"
        return self.seed_path(seed) / f"{name}.json"

    def record(self, seed: int, row: str, version: str | None = None) -> Record | None:
        return self._read(self.record_path(seed, row, version))

    def records(self, seed: int | None = None) -> Iterator[tuple[int, Record]]:
        for path in (self.path / RECORDS).glob(f"seed-{'*' if seed is None else seed}/*.json"):
            number = re.fullmatch(r"seed-(\d+)", path.parent.name)
            if number and (record := self._read(path)):
                yield int(number[1]), record

    def own_versions(self) -> dict[str, str]:
        """The version that each researcher's own arm had when it was last asked for."""
        return (self._read(self.path / RECORDS / "own-arms.json") or {}).get("versions", {})

    def set_own_versions(self, versions: dict[str, str]) -> None:
        write_json(self.path / RECORDS / "own-arms.json", {"versions": versions})

    def tables(self, own_versions: dict[str, str] | None = None) -> dict[str, pd.DataFrame]:
        """An own arm's rows keep its plain name in one version: the given one, else the last."""
        manifest, versions = self.manifest(), self.own_versions() | (own_versions or {})
        rows: dict[str, list[Any]] = {table: [] for table in COLUMNS}
        for seed, record in sorted(self.records(), key=_place):
            if record.get("fingerprint") not in (None, manifest["fingerprint"]):
                raise InputError(
                    f"{self.seed_path(seed)} was copied from an experiment with other data or "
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
        try:
            checksums = dict(json.loads((self.path / CHECKSUMS).read_bytes()))
        except (FileNotFoundError, ValueError, TypeError):
            checksums = {}
        changed = {}
        for table, frame in self.tables().items():
            path = self.path / f"{table}.csv"
            if frame.empty and not path.exists():
                continue
            content = frame.to_csv(index=False, lineterminator="\n").encode()
            new, known = hashlib.sha256(content).hexdigest(), checksums.get(path.name, [])
            checksums[path.name] = [*(each for each in known if each != new), new][-KEPT_CHECKSUMS:]
            old = hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else None
            if old not in (None, new, *known):
                kept = path.replace(path.with_name(f"edited-{old:.8}-{path.name}"))
                self._audience.warn(
                    f"{path} was edited or saved from a spreadsheet. That copy is kept as "
                    f"{kept.name}, and the file is made again from the stored records"
                )
            elif old not in (None, new) and not (self.path / RECORDS).exists():
                path.replace(path.with_name(f"earlier-{old:.8}-{path.name}"))
                self._audience.warn(
                    f"{self.path} has no {RECORDS} folder to make its CSV files from. "
                    "They are kept as earlier-*.csv"
                )
            if old != new:
                changed[path] = content
        write_bytes(self.path / CHECKSUMS, json.dumps(checksums, indent=1).encode())
        for path, content in changed.items():
            write_bytes(path, content)

    def _read(self, path: Path) -> Record | None:
        try:
            return read_json(path)
        except FileNotFoundError:
            return None
        except DamagedError as error:
            self._audience.warn(f"{error}. Its rows are left out until their command is run again")
            return None


def _place(entry: tuple[int, Record]) -> tuple[Any, ...]:
    """Files list their rows in one order, whatever order they were made in."""
    seed, record = entry
    row = record["row"]
    return seed, row != GROUNDWORK, row_order(row), record.get("version") or ""
