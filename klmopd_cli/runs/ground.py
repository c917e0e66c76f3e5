"""What all seeds of a study stand on: the log, the scored rows and the items' statistics."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from klmopd_cli.data.histories import Histories
from klmopd_cli.data.log import Log
from klmopd_cli.data.log_warnings import log_warnings
from klmopd_cli.data.statistics import measure_items
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.ingest.log_reader import read_log, source_files
from klmopd_cli.models.backbones.interface import ModelDims
from klmopd_cli.models.sizes import model_dims
from klmopd_cli.runs.files import digest_of, flatten, restore
from klmopd_cli.runs.inputs import Inputs
from klmopd_cli.runs.store import Output, Stage, Store, Stored
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.sizing import teacher_budget


class Ground:
    """It keeps the rows before the test window and the scored users' rows, but not the log."""

    def __init__(self, spec: Spec, store: Store, final: bool) -> None:
        read = _read(spec, store)
        self.read = read._replace(arrays={})
        inputs = Inputs.of(spec, restore(Log, read.arrays, "log"), final)
        self.spec, self.name, self.fingerprint = inputs.spec, inputs.name, inputs.fingerprint()
        self.warnings = log_warnings(inputs.split, read.facts["left_out"], inputs.spec)
        self.vocabulary, self.supplied = inputs.vocabulary, inputs.supplied
        self.teacher_budgets = [teacher_budget(self.spec, n) for n in inputs.sizes.objective_rows]
        self.past_digest, self.tokenizer = inputs.past_digest, inputs.tokenizer
        self.middle_start, self._past_log = inputs.split.middle_start, inputs.split.past
        importance = np.array([objective.importance for objective in spec.objectives.values()])
        self.importance = importance / importance.sum()

        limit = spec.evaluation.max_requests
        self.eval_set = eval_set = (
            None if final else EvalSet.of(inputs.split, self.vocabulary, limit)
        )
        self.eval_set_digest = digest_of(
            eval_set and [eval_set.histories.log.digest(), eval_set.rows]
        )
        for name, weight in zip(
            spec.objectives, eval_set.weight.T if eval_set else (), strict=False
        ):
            if not weight.any():
                raise InputError(
                    f"objectives.{name} has no rows among the {limit:,} requests sampled for "
                    "scoring; raise evaluation.max_requests"
                )
        self.data_facts: dict[str, Any] = {
            "label": spec.data.label,
            "simulated": spec.data.is_simulated,
            "digest": self.eval_set_digest,
            "rows": len(inputs.split.log),
            "users": len(inputs.split.log.user_ids),
            "catalogue": len(self.vocabulary),
            "scored_rows": len(eval_set.rows) if eval_set else 0,
            "requests": len(eval_set.ends) if eval_set else 0,
        }

    @cached_property
    def past(self) -> Histories:
        return Histories(self._past_log, self.vocabulary)

    @property
    def model_dims(self) -> ModelDims:
        tokenizer, objectives = self.spec.tokenizer, len(self.spec.objectives)
        assert tokenizer.levels and tokenizer.codebook_size
        return model_dims(self.spec.model, tokenizer.levels, tokenizer.codebook_size, objectives)

    def item_statistics(self, store: Store) -> Stored:
        with_neighbours = bool(self.spec.model.suggestions)

        def compute(_: Checkpointer) -> Output:
            measured = flatten(measure_items(self.past, with_neighbours), "statistics")
            return measured | flatten(self.vocabulary, "vocabulary"), {}

        stage = Stage("statistics", [self.past_digest, with_neighbours], "item statistics")
        return store.get(stage, compute, shared=False)


def _read(spec: Spec, store: Store) -> Stored:
    def contents() -> list[list[str]]:
        return [[file.name, _file_digest(file)] for file in source_files(spec.data)]

    def compute(_: Checkpointer) -> Output:
        log, left_out = read_log(spec.data, spec.objectives)
        if contents() != before:
            raise InputError(f"{spec.data.label} changed while it was read; use a finished copy")
        return flatten(log, "log"), {"left_out": left_out, "requests": len(log)}

    before = contents()
    elsewhere: Any = {"path": True, "split": True, "min_item_count": True}
    form = spec.data.model_dump(mode="json", exclude=elsewhere | {"files": {"__all__": {"path"}}})
    selections = [[each.events, each.weight] for each in spec.objectives.values()]
    stage = Stage("read", [before, form, selections], f"reading {spec.data.label}")
    return store.get(stage, compute, shared=False)


def _file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
