"""Brings a model that an earlier release stored up to today's format. Its lists stay the same."""

import numpy as np

from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.store.files import Arrays, flatten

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


def _from_format_2(arrays: Arrays) -> Arrays:
    """It had no content, no direction of co-visits and no vectors of them."""
    affinity, items = arrays["statistics.affinity"], len(arrays["statistics.link_row"])
    added = {
        "forward_affinity": np.zeros_like(affinity),
        "covisit_vectors": np.zeros((*affinity.shape[:2], 0), dtype=np.int8),
        "launch_rate": np.zeros(len(affinity), dtype=np.float32),
        "by_user": np.array(False),
    }
    no_content = flatten(ItemContent.none(items), "statistics.content")
    return arrays | {f"statistics.{name}": added[name] for name in added} | no_content


STEPS = [_from_format_1, _from_format_2]
