"""Brings a model that an earlier release stored up to today's format. Its lists stay the same."""

import numpy as np

from klmopd_cli.runs.files import Arrays

# Later formats record theirs in `experiment.json`.
FORMAT_1_MATHS = dict.fromkeys(
    [
        "read",
        "statistics",
        "tokenize",
        "pretrain",
        "teacher",
        "calibrate",
        "distill",
        "evaluate",
        "final-kl",
    ],
    1,
)


def upgraded(arrays: Arrays, version: int) -> Arrays:
    for step in STEPS[version - 1 :]:
        arrays = step(arrays)
    return arrays


def _from_format_1(arrays: Arrays) -> Arrays:
    """It avoided no repeats, and its pointer had fewer inputs. The added ones get no weight."""
    objectives = len(arrays["vocabulary.weight_scale"])
    added = {
        "weights.pointer.read_slot.weight": 3 + 3 * objectives,
        "weights.pointer.read_context.weight": 1 + objectives,
    }
    padded = {
        name: np.pad(arrays[name], ((0, 0), (0, added[name]))) for name in added.keys() & arrays
    }
    avoidance = np.zeros(len(arrays["statistics.cuts"]), dtype=np.float32)
    return arrays | padded | {"statistics.avoidance": avoidance}


STEPS = [_from_format_1]
