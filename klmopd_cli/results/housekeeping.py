"""What an out folder holds, and freeing the part of it that can be computed again. No torch."""

import re
import shutil
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import time

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.results.folder import ExperimentFolder
from klmopd_cli.results.schema import MANIFEST
from klmopd_cli.results.trials import TRIALS_RECORD, TUNING_SUFFIX, TuningFolder
from klmopd_cli.store.files import UNFINISHED
from klmopd_cli.store.versions import STAGE_VERSIONS, STORE

ABANDONED_SECONDS = 3600  # a younger unfinished file may belong to a running job
# The names that klmopd gives, each with a hash or random part. Any other file is the user's.
STAGE_FILE = re.compile(rf"({'|'.join(STAGE_VERSIONS)})-[0-9a-f]{{24}}\.(safetensors|checkpoint)")
OWN_TEMPORARY = re.compile(rf"{re.escape(UNFINISHED)}[0-9a-f]{{32}}")
SAFETENSORS_TEMPORARY = re.compile(r"\.tmp[0-9A-Za-z]{6}")


def storage(out: Path) -> pd.DataFrame:
    """Bytes by experiment and kind. A stage output that several use is listed once, as shared."""
    uses = _uses(out)
    files: Counter[tuple[str, str]] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    entries = [(name, "results", path) for name in uses for path in (out / name).rglob("*")]
    for path in _stage_files(out):
        users = [name for name in uses if path.name in uses[name]]
        owner = users[0] if len(users) == 1 else "(shared)" if users else "(unfinished)"
        entries.append((owner, path.name.rpartition("-")[0], path))
    entries += [("(unfinished)", "partial", path) for path in _partial_files(out)]
    for owner, kind, path in entries:
        if path.is_file():
            files[owner, kind] += 1
            sizes[owner, kind] += path.stat().st_size
    rows = [(*key, files[key], sizes[key]) for key in sorted(files)]
    return pd.DataFrame(rows, columns=["experiment", "kind", "files", "bytes"])


def deletable(out: Path, experiments: Sequence[str]) -> list[Path]:
    """The stage outputs that only these experiments use, or all; and what killed jobs left."""
    uses = _uses(out)
    if absent := sorted({*experiments} - {*uses}):
        known = ", ".join(uses) or "none"
        raise InputError(f"{out} has no experiment {absent[0]!r}; it has {known}")
    paths = _stage_files(out)
    if experiments:
        theirs = {file for name in experiments for file in uses[name]}
        others = {file for name in uses if name not in experiments for file in uses[name]}
        unshared = theirs - others
        paths = [path for path in paths if path.name in unshared]
    leftovers = _partial_files(out)
    for name in uses:
        leftovers += _named((out / name).rglob(f"{UNFINISHED}*"), OWN_TEMPORARY)
    return paths + [path for path in leftovers if time() - path.stat().st_mtime > ABANDONED_SECONDS]


def used_only_by(folder: Path, files: Collection[str]) -> list[Path]:
    """Those of these stage outputs that nothing else in the out folder uses."""
    uses = _uses(folder.parent)
    others = {file for name in uses if name != folder.name for file in uses[name]}
    unshared = {*files} - others
    return [path for path in _stage_files(folder.parent) if path.name in unshared]


def delete(paths: Sequence[Path]) -> int:
    """Returns the bytes freed."""
    freed = 0
    for path in filter(Path.exists, paths):
        freed += path.stat().st_size
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
    return freed


def _stage_files(out: Path) -> list[Path]:
    return _named((out / STORE).glob("*"), STAGE_FILE)


def _partial_files(out: Path) -> list[Path]:
    """What killed jobs were writing."""
    hidden = [path for path in (out / STORE).glob(".*") if path.is_file()]
    return _named(hidden, OWN_TEMPORARY) + _named(hidden, SAFETENSORS_TEMPORARY)


def _named(paths: Iterable[Path], pattern: re.Pattern[str]) -> list[Path]:
    return [path for path in paths if pattern.fullmatch(path.name)]


def _uses(out: Path) -> dict[str, set[str]]:
    if not out.is_dir():
        raise InputError(f"there is no folder {out}; name the results folder with --out")
    folders = [ExperimentFolder(path.parent) for path in sorted(out.glob(f"*/{MANIFEST}"))]
    uses = {
        folder.path.name: {file for _, record in folder.all_records() for file in record["files"]}
        for folder in folders
        if folder.is_ours()
    }
    for path in sorted(out.glob(f"*{TUNING_SUFFIX}/{TRIALS_RECORD}")):
        with suppress(InputError):  # the user's own folder
            tuning = TuningFolder(path.parent)
            uses[tuning.path.name] = tuning.files_of(tuning.files)
    return uses
