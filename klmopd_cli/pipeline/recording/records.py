"""Turns stage outputs into records: the unchanging files that the CSV files are made from."""

from typing import Any

import numpy as np
import torch

from klmopd_cli.evaluation.metrics import weighted_means
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.stages import SharedStages, Stages
from klmopd_cli.results.folder import Record
from klmopd_cli.results.schema import SHARED_STAGES, TEACHERS_PRETRAINING
from klmopd_cli.spec.systems import is_student
from klmopd_cli.store.stage_store import Stored
from klmopd_cli.training.distillation import kl_quantities, kl_values


def lineage(stages: Stages, initial: Stored, shared: SharedStages | None) -> dict[str, str]:
    """The contents that a seed's rows must have in common to be compared."""
    parts = {"ids": stages.ids, "initial": initial}
    if shared:
        parts |= {SHARED_STAGES: shared.discrepancies} | shared.teachers
    return {part: stored.digest for part, stored in parts.items()}


def shared_record(stages: Stages, initial: Stored, shared: SharedStages | None) -> Record:
    """`shared` is None in a run without teachers."""
    trained = [("pretrain", "initial", initial)]
    used = [stages.reading, stages.statistics, stages.ids]
    if shared:
        if start := stages.teachers_pretraining():
            statistics, seconds = stages.teaching.statistics, start.facts["seconds"]
            if statistics.file != stages.statistics.file:
                used.append(statistics)
                seconds += statistics.facts["seconds"]
            start = start._replace(facts=start.facts | {"seconds": seconds})
            trained.append((TEACHERS_PRETRAINING, "", start))
        trained += [("teacher", name, teacher) for name, teacher in shared.teachers.items()]
    tokenizing = stages.ids.facts["seconds"] + stages.statistics.facts["seconds"]
    codes, size = stages.ids.arrays["codes"], stages.spec.tokenizer.codebook_size
    usage = [np.bincount(column) for column in codes.T]
    tables = {
        "timings": [
            _timing("read", "", stages.reading),
            ["tokenize", "", tokenizing, stages.ids.facts["requests"]],
            *(_timing(*each) for each in trained),
        ],
        "curves": [point for each in trained for point in _curve(*each)],
        "code_usage": [
            [position, int(np.count_nonzero(counts)), size, float(counts.max() / len(codes))]
            for position, counts in enumerate(usage, 1)
        ],
    }
    used += [stored for _, _, stored in trained]
    errors = []
    if shared:
        calibration = shared.calibration
        tables["calibration"] = [
            [
                stages.objectives[teacher],
                position + 1,
                float(calibration.discrepancy[teacher, position]),
                float(calibration.weights[teacher, position]),
                int(calibration.prefixes[position]),
            ]
            for teacher, position in np.ndindex(*calibration.weights.shape)
        ]
        tables["timings"].append(_timing("calibrate", "", shared.discrepancies))
        used.append(shared.discrepancies)
        errors = calibration.standard_error.flatten().tolist()
    return {
        "row": SHARED_STAGES,
        "lineage": lineage(stages, initial, shared),
        "files": [stored.file for stored in used],
        "standard_errors": errors,
        "tables": tables,
    }


def model_record(
    stages: Stages,
    origin: dict[str, str],
    system: str,
    version: str | None,
    model: Stored,
    lists: Stored | None,
    final_kl: Stored | None,
) -> Record:
    """`origin` is the seed's `lineage`. A final study has no lists; only students have a KL."""
    dataset = stages.dataset
    parts = {"statistics": stages.side_of(system).statistics, "ids": stages.ids, "weights": model}
    tables: dict[str, list[Any]] = {
        "timings": [_timing("distill", system, model)] if is_student(system) else [],
        "curves": _curve("distill", system, model) if is_student(system) else [],
    }
    files = [stored.file for stored in parts.values()]
    if lists:
        final = {
            f"prefix_recall/{position}": weighted_means(column, dataset.scored.weight)
            @ dataset.importance
            for position, column in enumerate(lists.arrays["survived"].T, 1)
        }
        files.append(lists.file)
        if final_kl:
            count, total, _ = torch.from_numpy(final_kl.arrays["sums"])
            names = kl_quantities(stages.objectives, total.shape[1])
            final |= zip(names, kl_values(total / count), strict=True)
            files.append(final_kl.file)
        tables["timings"].append(_timing("evaluate", system, lists))
        tables["curves"] += [["evaluate", system, 0, name, float(final[name])] for name in final]
        tables |= dataset.scorer.tables(system, lists.arrays["lists"])
    return {
        "row": system,
        "version": version,
        "lineage": origin | {system + (version or ""): model.digest},
        "model": {part: [stored.file, stored.digest] for part, stored in parts.items()},
        "lists": [lists.file, lists.digest] if lists else None,
        "files": files,
        "tables": tables,
    }


def front_record(
    dataset: Dataset,
    origin: dict[str, str],
    system: str,
    version: str | None,
    share: float,
    model: Stored,
    lists: Stored,
) -> Record:
    """A point of a front is scored as any system is, under the spec's own importance."""
    scored = dataset.scorer.tables(system, lists.arrays["lists"])
    return {
        "row": system,
        "version": version,
        "share": share,
        "lineage": origin,
        "files": [model.file, lists.file],
        "tables": {
            table: [[system, share, *cells] for _, *cells in scored[source]]
            for table, source in (("front", "metrics"), ("front_groups", "user_groups"))
        },
    }


def baseline_record(dataset: Dataset, system: str, lists: Stored, statistics: Stored) -> Record:
    record = lists_record(dataset, system, lists, statistics)
    record["tables"]["timings"] = [_timing("baseline", system, lists)]
    return record


def lists_record(dataset: Dataset, system: str, lists: Stored, source: Stored) -> Record:
    """Of a system that is only its lists. `source` is another stage output that it used."""
    return {
        "row": system,
        "lineage": {},
        "lists": [lists.file, lists.digest],
        "files": [source.file, lists.file],
        "tables": dataset.scorer.tables(system, lists.arrays["lists"]),
    }


def _timing(stage: str, system: str, stored: Stored) -> list[Any]:
    return [stage, system, stored.facts["seconds"], stored.facts["requests"]]


def _curve(stage: str, system: str, stored: Stored) -> list[Any]:
    return [[stage, system, *point] for point in stored.facts["curve"]]
