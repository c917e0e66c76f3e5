"""Stage outputs, each under a key of all that it depends on."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from klmopd_cli.engine import distributed
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.errors import InputError
from klmopd_cli.progress import Progress, Show
from klmopd_cli.store.files import Arrays, DamagedError, digest_of, read_arrays, write_arrays
from klmopd_cli.store.locks import is_held, locked
from klmopd_cli.store.versions import STAGE_VERSIONS, STORE

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 30.0

Output = tuple[Arrays, dict[str, Any]]
# From the indices of the outputs that are missing, and a checkpointer for each.
ComputeTogether = Callable[[list[int], Sequence[Checkpointer]], Sequence[Output]]


class Stage(NamedTuple):
    kind: str
    inputs: list[Any]  # all that its output depends on
    label: str


class Stored(NamedTuple):
    file: str
    arrays: Arrays
    facts: dict[str, Any]  # with the `seconds` that it took

    @property
    def digest(self) -> str:
        """Later stages are keyed by this, so they never outlive the content they came from."""
        return self.facts["digest"]


def as_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def as_tensors(arrays: Arrays) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


class Store:
    def __init__(self, out: Path, progress: Progress) -> None:
        self.folder, self._progress = out / STORE, progress
        try:
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"cannot write in {out}: {error.strerror}; choose another --out"
            ) from error

    def get(
        self, stage: Stage, compute: Callable[[Checkpointer], Output], shared: bool = True
    ) -> Stored:
        """The stored output, computed first if need be: by all processes if `shared`, else one."""
        return self.get_together([stage], lambda _, its: [compute(*its)], shared)[0]

    def get_together(
        self, stages: Sequence[Stage], compute: ComputeTogether, shared: bool = True
    ) -> list[Stored]:
        """As `get`, for stages that share work. Each has its own file and its own checkpoint.

        The locks only save duplicate work. Without them, each job would write whole files.
        """
        paths = [self._path_of(stage) for stage in stages]
        # Two arms can end with the very same weights, and are then scored once.
        index_of = {path: paths.index(path) for path in paths}
        is_first = distributed.rank() == 0
        with ExitStack() as locks:
            found: dict[Path, Output | None] = dict.fromkeys(index_of)
            for path in sorted(index_of) if is_first else ():  # in one order, so no jobs deadlock
                label = stages[index_of[path]].label
                waiting = f"{label}: waiting for another job that is working on it"
                locks.enter_context(locked(self._lock_of(path), waiting))
                found[path] = _intact(path)
            missing = [index_of[p] for p in index_of if distributed.broadcast_flag(not found[p])]
            if missing:
                if shared or is_first:
                    with nullcontext() if shared else distributed.alone():
                        self._compute(missing, stages, paths, compute)
                distributed.barrier()
            return [Stored(path.name, *(found[path] or read_arrays(path))) for path in paths]

    def holds(self, file: str, digest: str) -> bool:
        """Is this very output still there, and whole?"""
        try:
            return read_arrays(self.folder / file)[1]["digest"] == digest
        except (FileNotFoundError, DamagedError):
            return False

    def is_taken(self, stage: Stage) -> bool:
        """Has some job made its output, or is one at work on it?"""
        path = self._path_of(stage)
        return path.exists() or is_held(self._lock_of(path))

    def _path_of(self, stage: Stage) -> Path:
        key = digest_of(STAGE_VERSIONS[stage.kind], stage.inputs)
        return self.folder / f"{stage.kind}-{key}.safetensors"

    def _lock_of(self, path: Path) -> Path:
        return self.folder / "locks" / path.stem

    def _compute(
        self,
        indices: list[int],
        stages: Sequence[Stage],
        paths: Sequence[Path],
        compute: ComputeTogether,
    ) -> None:
        label, count = stages[indices[0]].label, len(indices)
        with self._progress.stage(f"{label} and {count - 1} more" if count > 1 else label) as show:
            checkpoints = [
                Checkpoint(stages[index].label, paths[index], count, show) for index in indices
            ]
            outputs = compute(indices, checkpoints)
        if distributed.rank() > 0:
            return
        for index, checkpoint, (arrays, facts) in zip(indices, checkpoints, outputs, strict=True):
            write_arrays(paths[index], arrays, facts | {"seconds": checkpoint.seconds()})
            checkpoint.path.unlink(missing_ok=True)


class Checkpoint(Checkpointer):
    def __init__(self, label: str, output: Path, shared_by: int, show: Show) -> None:
        super().__init__(label)
        self.path, self._shared_by = output.with_suffix(".checkpoint"), shared_by
        self._show = show
        self._started = self._saved = perf_counter()
        self._earlier_seconds = 0.0

    def seconds(self) -> float:
        """Of work on this stage, earlier attempts included. Stages run together share equally."""
        return self._earlier_seconds + (perf_counter() - self._started) / self._shared_by

    def show(self, done: int, total: int) -> None:
        self._show(done, total)

    def is_due(self) -> bool:
        return perf_counter() - self._saved >= CHECKPOINT_SECONDS

    def save(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        if distributed.rank() == 0:
            write_arrays(self.path, as_arrays(tensors), facts | {"seconds": self.seconds()})
        self._saved = perf_counter()

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        found = _intact(self.path) if distributed.rank() == 0 else None
        if distributed.broadcast_flag(found is None):
            return None
        arrays, facts = found or read_arrays(self.path)
        self._earlier_seconds = facts["seconds"]
        logger.info(f"{self.label}: resuming from its checkpoint")
        return as_tensors(arrays), facts


def _intact(path: Path) -> Output | None:
    try:
        return read_arrays(path)
    except FileNotFoundError:
        return None
    except DamagedError as error:
        logger.warning(f"{error}. Its stage is run again")
        return None
