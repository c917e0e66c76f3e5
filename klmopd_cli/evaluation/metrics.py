"""Weighted Recall and NDCG, per objective and joint."""

from collections.abc import Iterator, Sequence

import numpy as np

from klmopd_cli.data.randomness import random_stream

USER_GROUPS = 256


def gain(metric: str, rank: np.ndarray, cutoff: int) -> np.ndarray:
    """Recall gains [rank <= K]; NDCG gains [rank <= K] / log2(rank + 1). Rank 0 is a miss."""
    hit = (rank > 0) & (rank <= cutoff)
    return hit / np.log2(np.maximum(rank, 1) + 1) if metric == "ndcg" else hit * 1.0


def weighted_means(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`[target]` and `[target, objective]` to sum(w * value) / sum(w), per objective."""
    return (weight * values[:, None]).sum(0) / weight.sum(0)


def metric_rows(
    rank: np.ndarray,
    weight: np.ndarray,
    is_new: np.ndarray,
    importance: dict[str, float],
    cutoffs: Sequence[int],
) -> Iterator[tuple[str, str, int, float]]:
    """Rows of objective, metric, k and value.

    `recall_new` has no row for an objective whose targets are all in their histories, nor then
    for `joint`.
    """
    for metric in ("recall", "ndcg", "recall_new"):
        counted = weight * is_new[:, None] if metric == "recall_new" else weight
        present = counted.sum(0) > 0
        names = [name for name, there in zip(importance, present, strict=True) if there]
        for cutoff in sorted(set(cutoffs)):
            values = weighted_means(gain(metric, rank, cutoff), counted[:, present])
            for name, value in zip(names, values, strict=True):
                yield name, metric, cutoff, float(value)
            if present.all():
                joint = np.average(values, weights=list(importance.values()))
                yield "joint", metric, cutoff, float(joint)


def group_rows(
    rank: np.ndarray, weight: np.ndarray, user: np.ndarray, names: Sequence[str], cutoff: int
) -> Iterator[tuple[str, int, float, float]]:
    """Rows of objective, group of users, weight hit and weight: enough to bootstrap over users."""
    group = random_stream(0, "user groups", 0).permutation(user.max() + 1)[user] % USER_GROUPS
    for name, column in zip(names, weight.T, strict=True):
        hits, totals = (
            np.bincount(group, w) for w in (column * gain("recall", rank, cutoff), column)
        )
        for number, (hit, total) in enumerate(zip(hits, totals, strict=True)):
            yield name, number, float(hit), float(total)
