"""From any system's lists to its rows of the results. No torch."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from klmopd_cli.data.log import Log
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.metrics import gain, group_rows, metric_rows, with_joint

HISTORY_LENGTHS = {"1-2": 2, "3-5": 5, "6-10": 10, "11-20": 20, "21-50": 50, "51+": np.inf}
POPULARITY = ("head", "middle", "tail")  # each holds an equal share of the training rows

Tables = dict[str, list[list[Any]]]


class Scorer:
    def __init__(
        self, eval_set: EvalSet, past: Log, importance: Mapping[str, float], cutoffs: Sequence[int]
    ) -> None:
        self._eval_set, self._importance, self._cutoffs = eval_set, importance, cutoffs
        self._slices = dict(_slices(eval_set, past))

    def tables(self, system: str, lists: np.ndarray) -> Tables:
        """`lists` is as a `Ranker` gives them. A number past `item_span` is an item of no row."""
        scored, cutoff = self._eval_set, max(self._cutoffs)
        lists = lists[:, :cutoff]
        rank, weight = scored.ranks_in(lists), scored.weight
        user = scored.histories.log.user[scored.rows]
        subsets = {"recall_new": scored.is_new, "recall_cold": self._slices["popularity/cold"]}
        tables: dict[str, Iterator[tuple[Any, ...]]] = {
            "metrics": metric_rows(rank, weight, subsets, self._importance, self._cutoffs),
            "user_groups": group_rows(rank, weight, user, list(self._importance), cutoff),
            "diagnostics": self._diagnostics(lists, gain("recall", rank, cutoff)),
        }
        return {table: [[system, *cells] for cells in rows] for table, rows in tables.items()}

    def _diagnostics(self, lists: np.ndarray, hit: np.ndarray) -> Iterator[tuple[str, str, float]]:
        scored, weight = self._eval_set, self._eval_set.weight
        for name, is_in in self._slices.items():
            total = weight[is_in].sum(0)
            present = total > 0
            recall = (hit[is_in] @ weight[is_in])[present] / total[present]
            share = (total / weight.sum(0))[present]
            for quantity, values in (("recall", recall), ("share", share)):
                for objective, value in with_joint(values, present, self._importance):
                    yield objective, f"{quantity}/{name}", value
        request, slot = np.nonzero(lists >= 0)
        item, catalogue = lists[request, slot], len(scored.histories.item_index)
        yield "joint", "coverage", len(np.unique(item[item < catalogue])) / catalogue
        repeats = int(np.count_nonzero(scored.is_seen(request, item)))
        yield "joint", "repeat_slots", repeats / max(len(item), 1)


def _slices(eval_set: EvalSet, past: Log) -> Iterator[tuple[str, np.ndarray]]:
    """Each slice's name, and a mask of its targets."""
    length = eval_set.histories.log.history_length[eval_set.rows]
    bucket = np.searchsorted(list(HISTORY_LENGTHS.values()), length)
    for number, name in enumerate(HISTORY_LENGTHS):
        yield f"history/{name}", bucket == number

    counts = past.item_counts()
    order, part = np.argsort(-counts, kind="stable"), np.empty_like(counts)
    rows_before = np.cumsum(counts[order]) - counts[order]
    part[order] = rows_before * len(POPULARITY) // len(past)
    item = eval_set.target_items_in(past)
    for number, name in enumerate(POPULARITY):
        yield f"popularity/{name}", (item >= 0) & (part[item] == number)
    yield "popularity/cold", item < 0

    yield "item/repeated", ~eval_set.is_new
    yield "item/new", eval_set.is_new
