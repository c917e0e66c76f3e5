"""What `check` shows: the data, the resolved settings, and the work that they imply. No torch."""

import json
from collections.abc import Iterator, Mapping

from klmopd_cli.data.facts import Fact, describe
from klmopd_cli.data.log import Log
from klmopd_cli.data.log_warnings import log_warnings
from klmopd_cli.ingest.files import find_files
from klmopd_cli.ingest.log_reader import source_files
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.results.schema import TEACHERS_PRETRAINING
from klmopd_cli.spec.data import DataSpec
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.keys import dotted
from klmopd_cli.spec.sizing import arm_settings, joint_sft_budget, teacher_budget, teachers_side
from klmopd_cli.spec.systems import JOINT_SFT
from klmopd_cli.text import printable


def preview(spec: Spec, log: Log, left_out: Mapping[str, int]) -> tuple[list[Fact], list[str]]:
    """The facts, and the warnings that they call for."""
    dataset = Dataset(spec, log)
    notes = dataset.supplied.notes if dataset.supplied else []
    facts = [
        *describe(dataset.split, left_out, spec),
        *_files(spec.data),
        *dataset.item_facts,
        *((f"tokenizer note {number}", f"the file {note}") for number, note in enumerate(notes, 1)),
        ("share of training rows that repeat an item", dataset.sizes.repeat_share),
        *_settings(dataset),
        *((f"passes: {stage}", round(passes, 2)) for stage, passes in _passes(dataset)),
    ]
    return facts, log_warnings(dataset.split, left_out, spec) + dataset.item_warnings


def _files(data: DataSpec) -> Iterator[Fact]:
    found = [file for each in data.sources if each.path for file in find_files(each.path).values()]
    if len(found) > 1:
        read = {*source_files(data)}
        yield "files read", len(read)
        if others := [file.name for file in found if file not in read]:
            yield "files passed over: other tables, and copies", printable(", ".join(others))[:300]


def _settings(dataset: Dataset) -> Iterator[Fact]:
    settings = dataset.spec.model_dump(mode="json", exclude={"data", "objectives"})
    budget = joint_sft_budget(dataset.spec, dataset.sizes.objective_rows)
    settings["arms"][JOINT_SFT] = budget._asdict()
    if dataset.spec.teachers.model:
        settings[TEACHERS_PRETRAINING] = teachers_side(dataset.spec).pretrain.model_dump()
    if len(dataset.spec.objectives) == 1:  # these stages do not run
        del settings["teachers"], settings["calibration"], settings["distill"]
    for key, value in dotted(settings).items():
        if value is not None:
            yield key, json.dumps(value) if isinstance(value, bool | list) else value


def _passes(dataset: Dataset) -> Iterator[tuple[str, float]]:
    """How often each stage will go through its rows or requests."""
    spec, sizes = dataset.spec, dataset.sizes
    if budget := spec.tokenizer.budget:
        rows = sizes.pretraining_rows + sizes.middle_rows
        yield "tokenizer", budget.requests / rows
    yield "pretrain", spec.pretrain.budget.requests / sizes.pretraining_rows
    if len(spec.objectives) > 1:
        if spec.teachers.model:
            yield TEACHERS_PRETRAINING, spec.pretrain.budget.requests / sizes.pretraining_rows
        for name, rows in zip(spec.objectives, sizes.objective_rows, strict=True):
            yield f"teacher-{name}", teacher_budget(spec, rows).requests / rows
        yield "calibration", spec.calibration.requests / sizes.middle_requests
        yield "distill", spec.distill.budget.requests / sizes.middle_requests
        for arm in sorted(spec.arms.keys() - {JOINT_SFT}):
            yield f"distill {arm}", arm_settings(spec, arm).budget.requests / sizes.middle_requests
    yield JOINT_SFT, joint_sft_budget(spec, sizes.objective_rows).requests / sizes.middle_rows
