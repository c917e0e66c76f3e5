"""Brings a model that an earlier release stored up to today's format. Its lists stay the same."""

import numpy as np

from klmopd_cli.store.files import Arrays

# Later formats record theirs in `experiment.json`.
FORMAT_1_VERSIONS = dict.fromkeys(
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
    """It had no penalty for seen items. Its fewer pointer features need no migration."""
    no_penalty = np.zeros(len(arrays["statistics.cuts"]), dtype=np.float32)
    return arrays | {"statistics.avoidance": no_penalty}


STEPS = [_from_format_1]
