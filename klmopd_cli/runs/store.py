"""Stage outputs, each under a key of all that it depends on."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from time import perf_counter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from klmopd_cli.engine import processes
from klmopd_cli.engine.checkpoints import Monitor
from klmopd_cli.errors import InputError
from klmopd_cli.runs.audience import Audience, Show
from klmopd_cli.runs.files import Arrays, DamagedError, digest_of, read_arrays, write_arrays
from klmopd_cli.runs.layout import MATHS, STORE
from klmopd_cli.runs.locks import locked

CHECKPOINT_SECONDS = 30.0

Compute = Callable[[Monitor], tuple[Arrays, dict[str, Any]]]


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
    def __init__(self, out: Path, audience: Audience) -> None:
        self.folder, self._audience = out / STORE, audience
        try:
            (self.folder / "locks").mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=self.folder).close()
        except OSError as error:
            raise InputError(
                f"cannot write in {out}: {error.strerror}; choose another --out"
            ) from error

    def get(
        self, stage: str, inputs: list[Any], label: str, compute: Compute, shared: bool = True
    ) -> Stored:
        """The stored output, computed first if need be: by all processes if `shared`, else by one.

        The lock only saves duplicate work. Without it, each job would write a whole file.
        """
        path = self.folder / f"{stage}-{digest_of(MATHS[stage], inputs)}.safetensors"
        is_first = processes.rank() == 0
        waiting = f"{label}: waiting for another job that is working on it"
        lock = locked(self.folder / "locks" / path.stem, self._audience, waiting)
        with lock if is_first else nullcontext():
            found = _intact(path, self._audience) if is_first else None
            if processes.as_first_decides(found is None):
                if shared or is_first:
                    with nullcontext() if shared else processes.alone():
                        self._compute(path, label, compute)
                processes.wait_for_all()
            return Stored(path.name, *(found or read_arrays(path)))

    def holds(self, file: str, digest: str) -> bool:
        """Is this very output still there, and whole?"""
        found = _intact(self.folder / file, Audience())
        return found is not None and found[1]["digest"] == digest

    def _compute(self, path: Path, label: str, compute: Compute) -> None:
        with self._audience.stage(label) as show:
            checkpoint = Checkpoint(label, path.with_suffix(".checkpoint"), show, self._audience)
            arrays, facts = compute(checkpoint)
            if processes.rank() == 0:
                write_arrays(path, arrays, facts | {"seconds": checkpoint.seconds()})
                checkpoint.path.unlink(missing_ok=True)


class Checkpoint(Monitor):
    def __init__(self, label: str, path: Path, show: Show, audience: Audience) -> None:
        super().__init__(label)
        self.path, self._show, self._audience = path, show, audience
        self._started = self._saved = perf_counter()

    def seconds(self) -> float:
        """Of work on this stage, earlier attempts included."""
        return perf_counter() - self._started

    def show(self, done: int, total: int) -> None:
        self._show(done, total)

    def checkpoint_due(self) -> bool:
        return perf_counter() - self._saved >= CHECKPOINT_SECONDS

    def save(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        if processes.rank() == 0:
            write_arrays(self.path, as_arrays(tensors), facts | {"seconds": self.seconds()})
        self._saved = perf_counter()

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        found = _intact(self.path, self._audience) if processes.rank() == 0 else None
        if processes.as_first_decides(found is None):
            return None
        arrays, facts = found or read_arrays(self.path)
        self._started -= facts["seconds"]
        self._audience.note(f"{self.label}: resuming from its checkpoint")
        return as_tensors(arrays), facts


def _intact(path: Path, audience: Audience) -> tuple[Arrays, dict[str, Any]] | None:
    try:
        return read_arrays(path)
    except FileNotFoundError:
        return None
    except DamagedError as error:
        audience.warn(f"{error}. Its stage is run again")
        return None
