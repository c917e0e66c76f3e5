"""What all seeds of a study stand on: the log, the scored rows and the items' statistics."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from klmopd_cli.data.histories import Histories
from klmopd_cli.data.log import Log
from klmopd_cli.data.statistics import ItemStatistics, measure_items
from klmopd_cli.engine.checkpoints import Monitor
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.exam import Exam
from klmopd_cli.ingest.log_reader import read_log, source_files
from klmopd_cli.runs.files import Arrays, digest_of, flatten, restore
from klmopd_cli.runs.inputs import Inputs
from klmopd_cli.runs.store import Store, Stored
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.sizing import teacher_budget


class Ground:
    """It keeps the rows before the test window and the scored users' rows, but not the log."""

    def __init__(self, spec: Spec, store: Store, device: torch.device, final: bool) -> None:
        self.store, self.device = store, device
        read = _read(spec, store)
        self.read = read._replace(arrays={})
        inputs = Inputs.of(spec, restore(Log, read.arrays, "log"), final)
        self.spec, self.name, self.fingerprint = inputs.spec, inputs.name, inputs.fingerprint()
        self.vocabulary, self.supplied = inputs.vocabulary, inputs.supplied
        self.teacher_budgets = [teacher_budget(self.spec, n) for n in inputs.sizes.objective_rows]
        self.past_digest, self.tokenizer = inputs.past_digest, inputs.tokenizer
        self.middle_start, self._past_log = inputs.split.middle_start, inputs.split.past
        importance = np.array([objective.importance for objective in spec.objectives.values()])
        self.importance = importance / importance.sum()

        limit = spec.evaluation.max_requests
        self.exam = exam = None if final else Exam.of(inputs.split, self.vocabulary, limit)
        self.exam_digest = digest_of(exam and [exam.histories.log.digest(), exam.rows])
        for name, weight in zip(spec.objectives, exam.weight.T if exam else (), strict=False):
            if not weight.any():
                raise InputError(
                    f"objectives.{name} has no rows among the {limit:,} requests sampled for "
                    "scoring; raise evaluation.max_requests"
                )
        self.data_facts: dict[str, Any] = {
            "label": spec.data.label,
            "simulated": spec.data.is_simulated,
            "digest": self.exam_digest,
            "rows": len(inputs.split.log),
            "users": len(inputs.split.log.user_ids),
            "catalogue": len(self.vocabulary),
            "scored_rows": len(exam.rows) if exam else 0,
            "requests": len(exam.ends) if exam else 0,
        }

    @cached_property
    def past(self) -> Histories:
        return Histories(self._past_log, self.vocabulary)

    @cached_property
    def statistics(self) -> Stored:
        with_neighbours = bool(self.spec.model.suggestions)

        def compute(_: Monitor) -> tuple[Arrays, dict[str, Any]]:
            measured = flatten(measure_items(self.past, with_neighbours), "statistics")
            return measured | flatten(self.vocabulary, "vocabulary"), {}

        inputs = [self.past_digest, with_neighbours]
        return self.store.get("statistics", inputs, "item statistics", compute, shared=False)

    @cached_property
    def item_statistics(self) -> ItemStatistics:
        return restore(ItemStatistics, self.statistics.arrays, "statistics")


def _read(spec: Spec, store: Store) -> Stored:
    def contents() -> list[list[str]]:
        return [[file.name, _file_digest(file)] for file in source_files(spec.data)]

    def compute(_: Monitor) -> tuple[Arrays, dict[str, Any]]:
        log, left_out = read_log(spec.data, spec.objectives)
        if contents() != before:
            raise InputError(f"{spec.data.label} changed while it was read; use a finished copy")
        return flatten(log, "log"), {"left_out": left_out, "requests": len(log)}

    before = contents()
    elsewhere: Any = {"path": True, "split": True, "min_item_count": True}
    form = spec.data.model_dump(mode="json", exclude=elsewhere | {"files": {"__all__": {"path"}}})
    selections = [[each.events, each.weight] for each in spec.objectives.values()]
    label = f"reading {spec.data.label}"
    return store.get("read", [before, form, selections], label, compute, shared=False)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
