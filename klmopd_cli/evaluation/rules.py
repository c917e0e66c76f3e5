"""The simple rules. They work out each target's rank without writing any list."""

import numpy as np
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import rank_in_run, run_heads, spread, stable_order
from klmopd_cli.evaluation.eval_set import EvalSet

CHUNK_ROWS = 2_000_000


def rank_by_rule(eval_set: EvalSet, rule: str, past: Log) -> np.ndarray:
    """Each target's rank, or 0 for a miss."""
    log, vocabulary = eval_set.histories.log, eval_set.histories.vocabulary
    counts = np.append(past.item_counts(), 0)
    count, catalogue_count = (
        counts[pc.index_in(ids, value_set=past.item_ids).fill_null(-1).to_numpy()]
        for ids in (log.item_ids, vocabulary.item_ids)
    )
    # Items are numbered in the order of their IDs, so a stable sort makes the last tie-break.
    places = np.zeros(len(vocabulary) + 1, dtype=np.int64)
    places[np.argsort(-catalogue_count, kind="stable")] = np.arange(1, len(vocabulary) + 1)
    popular = places[vocabulary.find(log.item_ids)]  # [item of the log]
    if rule == "popular":
        return popular[log.item[eval_set.rows]]

    lengths = eval_set.ends - eval_set.histories.user_start(eval_set.ends - 1)
    edges = np.flatnonzero(run_heads(np.cumsum(lengths) // CHUNK_ROWS))[1:]
    chunks = np.split(np.arange(len(lengths)), edges)
    return np.concatenate(
        [_rank_personally(eval_set, some, lengths[some], count, popular, rule) for some in chunks]
    )


def _rank_personally(
    eval_set: EvalSet,
    requests: np.ndarray,
    lengths: np.ndarray,
    count: np.ndarray,
    popular: np.ndarray,
    rule: str,
) -> np.ndarray:
    log, span = eval_set.histories.log, len(popular)
    owner, rows = spread(eval_set.ends[requests] - lengths, lengths)
    keys = owner * span + log.item[rows]
    order = stable_order(keys)
    last = np.flatnonzero(np.roll(run_heads(keys[order]), -1))
    keys, newest, often = keys[order[last]], log.time[rows[order[last]]], np.diff(last, prepend=-1)
    owner, item = np.divmod(keys, span)  # each request's distinct items
    listed = np.lexsort((-count[item], -newest, -often * (rule == "frequent"), owner))
    own_rank = np.empty(len(keys), dtype=np.int64)
    own_rank[listed] = rank_in_run(owner[listed]) + 1

    asker, targets = eval_set.targets_of(requests)
    target = log.item[eval_set.rows[targets]]
    found = np.searchsorted(keys, asker * span + target).clip(max=len(keys) - 1)
    # Otherwise it follows the own items, at its popular place less the own items ahead of it.
    top = int(popular.max()) + 1
    ahead = np.sort((owner * top + popular[item])[popular[item] > 0])
    skipped = np.searchsorted(ahead, asker * top + popular[target]) - np.searchsorted(
        ahead, asker * top
    )
    filled = (np.bincount(owner)[asker] + popular[target] - skipped) * (popular[target] > 0)
    return np.where(keys[found] == asker * span + target, own_rank[found], filled)
