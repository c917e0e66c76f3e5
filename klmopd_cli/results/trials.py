"""The folder of a spec's tuning: each trial's value and stage files, and `trials.csv`. No torch.

It has no manifest and no `metrics.csv`, so nothing takes its trials for an experiment's results.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.results.folder import ExperimentFolder
from klmopd_cli.store.files import DamagedError, read_json, write_json

TUNING_SUFFIX = "+tuning"
TRIALS_TABLE, TRIALS_RECORD = "trials.csv", "trials.json"


class TuningFolder:
    """A trial is on record under a key of all that its value depends on."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.values: dict[str, float | None] = {}  # None if its loss diverged
        self.files: dict[str, list[str]] = {}
        try:
            record = read_json(path / TRIALS_RECORD)
            self.values, self.files = record["values"], record["files"]
        except (FileNotFoundError, NotADirectoryError, DamagedError):
            if path.is_file() or any(path.glob("[!.]*")):
                raise InputError(
                    f"the trials would go to {path}, which has no readable {TRIALS_RECORD} and is "
                    "left as it is. Move it away, or choose another --out"
                ) from None

    def save(self) -> None:
        write_json(self.path / TRIALS_RECORD, {"values": self.values, "files": self.files})

    def files_of(self, keys: Collection[str]) -> set[str]:
        return {file for key in keys for file in self.files.get(key, ())}

    def publish(self, rows: Sequence[dict[str, Any]]) -> None:
        # As objects, or a count of steps would become a float in a column that has blanks.
        table = pd.DataFrame(rows, dtype=object).to_csv(index=False, lineterminator="\n")
        ExperimentFolder(self.path).write(self.path / TRIALS_TABLE, table.encode())
