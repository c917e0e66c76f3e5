"""The files beside an experiment's `metrics.csv`. Any of them may be absent."""

import gzip
import hashlib
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.experiment import Metadata, UserTotals
from klmopd_cli.spec.keys import dotted
from klmopd_cli.store.versions import FORMAT

RESTORE = "Run the experiment's `train` or `ablate` command again to restore it"
# For each file: the columns that identify a row, and its figures.
SIDE_FILES = {
    "calibration": (["seed", "teacher", "position"], ["discrepancy", "weight"]),
    "timings": (["seed", "stage", "arm"], ["seconds"]),
    "curves": (["seed", "stage", "arm", "step", "quantity"], ["value"]),
    "user_groups": (["seed", "arm", "objective", "group"], ["hits", "weight"]),
    "diagnostics": (["seed", "arm", "objective", "quantity"], ["value"]),
    "front": (["seed", "arm", "share", "objective", "metric", "k"], ["value"]),
    "front_groups": (["seed", "arm", "share", "objective", "group"], ["hits", "weight"]),
}
NUMBER_KEYS = ("seed", "position", "step", "share", "k")
DAMAGE = ValueError, KeyError, TypeError, AttributeError, gzip.BadGzipFile, EOFError, zlib.error
LARGE_FILES = ("user_groups", "front_groups", "curves")  # which may be kept as `.csv.gz`


def read_folder(folder: Path) -> tuple[bytes, Metadata, dict[str, pd.DataFrame]]:
    """The bytes of `metrics.csv`, the experiment's metadata, and its other CSV files."""
    metadata = _read_metadata(folder)
    paths = {stem: folder / f"{stem}.csv" for stem in ("metrics", *SIDE_FILES)}
    for stem in LARGE_FILES:
        if not paths[stem].exists():  # where both are there, the plain one was written since
            paths[stem] = folder / f"{stem}.csv.gz"
    contents = {stem: _content(path) for stem, path in paths.items() if path.exists()}
    # A running job lists a digest before it replaces the file, so the digests are read last.
    _verify({paths[stem]: content for stem, content in contents.items()}, folder / "checksums.json")
    frames = {}
    for stem in SIDE_FILES.keys() & contents.keys():
        keys, figures = SIDE_FILES[stem]
        types = {key: float if key in NUMBER_KEYS else str for key in keys}
        with _parsing(paths[stem]):
            frames[stem] = pd.read_csv(
                io.BytesIO(contents[stem]),
                usecols=keys + figures,
                dtype=types | dict.fromkeys(figures, float),
                keep_default_na=False,  # an objective may be named `null`
                na_values={column: ["", "nan"] for column in ["seed", *figures]},
            )
    return contents["metrics"], metadata, frames


def user_totals(groups: pd.DataFrame, objectives: list[str]) -> UserTotals:
    """The rows of `user_groups.csv` or `front_groups.csv` as one array for each model."""
    model = [column for column in ("arm", "seed", "share") if column in groups]
    groups = groups[groups["objective"].isin(objectives)]
    group, names = groups["group"].factorize(sort=True)
    objective = pd.Index(objectives).get_indexer(groups["objective"])
    figures = groups[["hits", "weight"]].to_numpy()
    totals = {}
    for run, rows in groups.groupby(model).indices.items():
        totals[run] = np.zeros((len(names), len(objectives), 2))
        totals[run][group[rows], objective[rows]] = figures[rows]
    return totals


def _content(path: Path) -> bytes:
    content = path.read_bytes()
    with _parsing(path):
        return gzip.decompress(content) if path.suffix == ".gz" else content


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or was edited: it is not in the form that klmopd writes. "
            f"{RESTORE}, or move it away to report without it."
        ) from error


def _verify(contents: dict[Path, bytes], checksums: Path) -> None:
    if not checksums.exists():
        return
    with _parsing(checksums):
        known = {name: set(digests) for name, digests in json.loads(checksums.read_bytes()).items()}
    for path, content in contents.items():
        # Git may have changed the line endings of a committed folder.
        forms = (content, content.replace(b"\r\n", b"\n"))
        digests = (hashlib.sha256(form).hexdigest() for form in forms)
        name = path.name.removesuffix(".gz")
        if name in known and known[name].isdisjoint(digests):
            raise InputError(
                f"{path} was edited or saved from a spreadsheet: it is not the file that klmopd "
                f"wrote. {RESTORE} from the stored records, or copy the file elsewhere to read "
                "it as it is."
            )


def _read_metadata(folder: Path) -> Metadata:
    path, log = folder / "experiment.json", folder / "runs.jsonl"
    if not path.exists():
        return Metadata()
    with _parsing(path):
        stored = json.loads(path.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(
                f"{path} has format {stored['format']}, from a newer klmopd; this one reads "
                f"format {FORMAT}. Upgrade klmopd to open it."
            )
        data, settings = dotted(stored["data"]), dotted(stored["settings"])
        objectives = stored["settings"].get("objectives", {})
        versions = dict(stored.get("maths", {}))  # format 1 has none
        importance = {name: float(o.get("importance", 1)) for name, o in objectives.items()}
    with _parsing(log):
        # What follows the last newline is a line that a job has not finished.
        lines = log.read_bytes().split(b"\n")[:-1] if log.exists() else []
        runs = [dotted(json.loads(line)) for line in lines if line.strip()]
    return Metadata(folder, data, settings, importance, versions, runs)
