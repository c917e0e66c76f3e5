"""From the paths a user names to experiments."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.experiment import Experiment, Metadata, Scores
from klmopd_cli.report.reading.folder import SIDE_FILES, read_folder, user_totals
from klmopd_cli.report.reading.metrics_file import COLUMNS, Identity, Score, parse_metrics

METRICS_FILE = "metrics.csv"
RUN_FIRST = "Run `klmopd train` or `klmopd ablate` first"


@dataclass
class MetricsFile:
    """Its scores, and what its folder holds beside it."""

    scores: list[Score]
    metadata: Metadata = field(default_factory=Metadata)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)


@contextmanager
def _naming_unreadable_paths() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name = error.filename or "standard input"
        raise InputError(f"Cannot read {name}: {error.strerror}. Check the path.") from error


def read_experiment(folder: Path) -> Experiment:
    experiments = read_paths([folder])
    if len(experiments) > 1:
        raise InputError(f"{folder} holds several experiments. Name the folder of one.")
    return experiments[0]


@_naming_unreadable_paths()
def read_results(out: Path) -> list[Experiment]:
    """The user's own experiments under `out`, without the reference study."""
    reference = out / "reference"
    files = [file for file in _metrics_files(out) if file.parent != reference]
    if not files:
        hint = f", or see the reference study: klmopd report {reference}"
        raise InputError(f"No results in {out}. {RUN_FIRST}{hint if reference.is_dir() else '.'}")
    return read_paths(files)


@_naming_unreadable_paths()
def read_paths(paths: Sequence[Path]) -> list[Experiment]:
    """Each path is a metrics file, an experiment's folder, a folder of those, or `-`."""
    files = []
    for path in paths:
        found = _metrics_files(path) if path.is_dir() else [path]
        if not found:
            calibrated = (path / "calibration.csv").exists()
            cause = "is calibrated, but no arm is scored" if calibrated else "holds no metrics.csv"
            raise InputError(f"{path} {cause}. {RUN_FIRST}.")
        files += found
    sources = [_read_file(file) for file in dict.fromkeys(files)]
    if not any(source.scores for source in sources):
        names = ", ".join("standard input" if str(p) == "-" else str(p) for p in paths)
        raise InputError(f"No rows of metrics in {names}. {RUN_FIRST}, and check that it ends.")
    return list(_assemble(sources))


def _metrics_files(folder: Path) -> list[Path]:
    if (folder / METRICS_FILE).exists():
        return [folder / METRICS_FILE]
    header = ",".join(COLUMNS).encode()
    loose = [file for file in folder.glob("*.csv") if file.is_file()]
    found = [file for file in loose if header in file.read_bytes()[:200]]
    found += folder.glob(f"[!.]*/{METRICS_FILE}")
    return sorted(found)


def _read_file(file: Path) -> MetricsFile:
    if str(file) == "-":
        return MetricsFile(list(parse_metrics(sys.stdin.buffer.read(), "standard input")))
    if file.name == METRICS_FILE and file.is_file():
        content, metadata, frames = read_folder(file.parent)
        return MetricsFile(list(parse_metrics(content, str(file))), metadata, frames)
    return MetricsFile(list(parse_metrics(file.read_bytes(), str(file))))


def _assemble(sources: list[MetricsFile]) -> Iterator[Experiment]:
    scores: dict[Identity, list[Score]] = defaultdict(list)
    folders: dict[Identity, list[MetricsFile]] = defaultdict(list)
    for source in sources:
        for score in source.scores:
            scores[score.identity].append(score)
        # Side files describe one experiment, so they say nothing of a file that joins several.
        if len({score.identity for score in source.scores}) == 1:
            folders[source.scores[0].identity].append(source)
    for identity, pooled in scores.items():
        metadata = next((s.metadata for s in folders[identity] if s.metadata.settings), Metadata())
        frames = {
            stem: parts[0] if len(parts) == 1 else pd.concat(parts).drop_duplicates(keys)
            for stem, (keys, _) in SIDE_FILES.items()
            if (parts := [s.frames[stem] for s in folders[identity] if stem in s.frames])
        }
        window = identity.window or str(metadata.settings.get("evaluation.window", ""))
        totals, front_totals = (
            user_totals(frames.pop(stem), list(metadata.importance)) if stem in frames else {}
            for stem in ("user_groups", "front_groups")
        )
        name = _distinct_name(identity, scores)
        yield Experiment(name, window, _pool(pooled), metadata, frames, totals, front_totals)


def _distinct_name(identity: Identity, everyone: Iterable[Identity]) -> str:
    namesakes = [other for other in everyone if other.name == identity.name]
    parts = [identity.name]
    if len({other.fingerprint for other in namesakes}) > 1:
        parts.append(identity.fingerprint)
    if len({other.window for other in namesakes}) > 1:
        parts.append(identity.window)
    return "@".join(filter(None, parts))


def _pool(scores: list[Score]) -> Scores:
    """Each figure once. Joined output repeats the baselines' rows, and those must agree."""
    first: dict[tuple[object, ...], Score] = {}
    pooled: Scores = {}
    for score in scores:
        earlier = first.setdefault((score.measure, score.arm, score.seed), score)
        if not math.isclose(earlier.value, score.value, rel_tol=1e-12):
            raise InputError(
                f"Two rows contradict each other: {score.identity.name}, seed {score.seed}, "
                f"{score.arm}, {score.measure} is {earlier.value} in {earlier.location} but "
                f"{score.value} in {score.location}. Report them apart, or rename one experiment."
            )
        pooled.setdefault(score.measure, {}).setdefault(score.arm, {})[score.seed] = earlier.value
    return pooled
