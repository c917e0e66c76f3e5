"""Turns stage outputs into records: the unchanging files that the CSV files are made from."""

from typing import Any

import numpy as np
import torch

from klmopd_cli.evaluation.metrics import group_rows, metric_rows, weighted_means
from klmopd_cli.runs.experiment_folder import Record
from klmopd_cli.runs.ground import Ground
from klmopd_cli.runs.layout import GROUNDWORK
from klmopd_cli.runs.stages import SharedStages, Stages
from klmopd_cli.runs.store import Stored
from klmopd_cli.spec.arms import is_student
from klmopd_cli.training.distillation import kl_quantities, kl_values


def lineage(stages: Stages, shared: SharedStages) -> dict[str, str]:
    """The contents that a seed's rows must have in common to be compared."""
    parts = {"ids": stages.ids, "initial": shared.initial, GROUNDWORK: shared.discrepancies}
    return {part: stored.digest for part, stored in (parts | shared.teachers).items()}


def groundwork_record(stages: Stages, shared: SharedStages) -> Record:
    ground, calibration = stages.ground, shared.calibration
    trained = [("pretrain", "initial", shared.initial)]
    trained += [("teacher", name, teacher) for name, teacher in shared.teachers.items()]
    tokenizing = stages.ids.facts["seconds"] + stages.statistics.facts["seconds"]
    cells = list(np.ndindex(*calibration.weights.shape))
    codes, size = stages.ids.arrays["codes"], stages.spec.tokenizer.codebook_size
    usage = [np.bincount(column) for column in codes.T]
    tables = {
        "calibration": [
            [
                stages.objectives[teacher],
                position + 1,
                float(calibration.discrepancy[teacher, position]),
                float(calibration.weights[teacher, position]),
                int(calibration.prefixes[position]),
            ]
            for teacher, position in cells
        ],
        "timings": [
            _timing("read", "", ground.read),
            ["tokenize", "", tokenizing, stages.ids.facts["requests"]],
            *(_timing(*each) for each in trained),
            _timing("calibrate", "", shared.discrepancies),
        ],
        "curves": [row for each in trained for row in _curve(*each)],
        "code_usage": [
            [position, int(np.count_nonzero(counts)), size, float(counts.max() / len(codes))]
            for position, counts in enumerate(usage, 1)
        ],
    }
    used = [ground.read, stages.statistics, stages.ids, shared.discrepancies]
    return {
        "row": GROUNDWORK,
        "lineage": lineage(stages, shared),
        "files": [stored.file for stored in (*used, *(each[2] for each in trained))],
        "standard_errors": [float(calibration.standard_error[cell]) for cell in cells],
        "tables": tables,
    }


def model_record(
    stages: Stages,
    shared: SharedStages,
    row: str,
    version: str | None,
    model: Stored,
    ranks: Stored | None,
    final_kl: Stored | None,
) -> Record:
    """A final study has no ranks, and only students have a final KL."""
    ground = stages.ground
    parts = {"statistics": stages.statistics, "ids": stages.ids, "weights": model}
    tables: dict[str, list[Any]] = {
        "timings": [_timing("distill", row, model)] if is_student(row) else [],
        "curves": _curve("distill", row, model) if is_student(row) else [],
    }
    files = [stored.file for stored in parts.values()]
    if ground.eval_set and ranks:
        rank, *survived = ranks.arrays["table"].T
        final = {
            f"prefix_recall/{position}": weighted_means(column, ground.eval_set.weight)
            @ ground.importance
            for position, column in enumerate(survived, 1)
        }
        files.append(ranks.file)
        if final_kl:
            count, total, _ = torch.from_numpy(final_kl.arrays["sums"])
            names = kl_quantities(stages.objectives, total.shape[1])
            final |= zip(names, kl_values(total / count), strict=True)
            files.append(final_kl.file)
        tables["timings"].append(_timing("evaluate", row, ranks))
        tables["curves"] += [["evaluate", row, 0, name, float(final[name])] for name in final]
        tables |= _scores(ground, row, rank)
    return {
        "row": row,
        "version": version,
        "lineage": lineage(stages, shared) | {row + (version or ""): model.digest},
        "model": {part: [stored.file, stored.digest] for part, stored in parts.items()},
        "files": files,
        "tables": tables,
    }


def rule_record(ground: Ground, rule: str, rank: np.ndarray) -> Record:
    return {"row": rule, "lineage": {}, "files": [], "tables": _scores(ground, rule, rank)}


def _scores(ground: Ground, row: str, rank: np.ndarray) -> dict[str, list[Any]]:
    eval_set, cutoffs = ground.eval_set, ground.spec.evaluation.cutoffs
    assert eval_set
    importance = {name: each.importance for name, each in ground.spec.objectives.items()}
    user = eval_set.histories.log.user[eval_set.rows]
    metrics = metric_rows(rank, eval_set.weight, eval_set.is_new, importance, cutoffs)
    groups = group_rows(rank, eval_set.weight, user, list(importance), max(cutoffs))
    return {
        "metrics": [[row, *cells] for cells in metrics],
        "user_groups": [[row, *cells] for cells in groups],
    }


def _timing(stage: str, row: str, stored: Stored) -> list[Any]:
    return [stage, row, stored.facts["seconds"], stored.facts["requests"]]


def _curve(stage: str, row: str, stored: Stored) -> list[Any]:
    return [[stage, row, *point] for point in stored.facts["curve"]]
