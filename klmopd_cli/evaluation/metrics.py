"""Weighted Recall and NDCG, per objective and joint."""

from collections.abc import Iterator, Mapping, Sequence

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
    subsets: Mapping[str, np.ndarray],
    importance: Mapping[str, float],
    cutoffs: Sequence[int],
) -> Iterator[tuple[str, str, int, float]]:
    """Rows of objective, metric, k and value.

    `subsets` names further recalls, each over a mask of the targets. One has no row for an
    objective that has none of those targets, nor then for `joint`.
    """
    for metric in ("recall", "ndcg", *subsets):
        counted = weight * subsets[metric][:, None] if metric in subsets else weight
        present = counted.sum(0) > 0
        for cutoff in sorted(set(cutoffs)):
            values = weighted_means(gain(metric, rank, cutoff), counted[:, present])
            for name, value in with_joint(values, present, importance):
                yield name, metric, cutoff, value


def with_joint(
    values: np.ndarray, present: np.ndarray, importance: Mapping[str, float]
) -> Iterator[tuple[str, float]]:
    """The `values` of the objectives that are `present`, by name, and `joint` if all are."""
    names = [name for name, there in zip(importance, present, strict=True) if there]
    yield from zip(names, values.tolist(), strict=True)
    if present.all():
        yield "joint", float(np.average(values, weights=list(importance.values())))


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
