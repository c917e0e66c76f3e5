"""From a list of rows to what a baseline is fitted and scored on."""

import numpy as np
import pyarrow as pa

from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.data.items import ALWAYS, ItemTable
from klmopd_cli.data.split import Split
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.features.counting import measure_items
from klmopd_cli.features.histories import HOUR, Histories
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.item_index import ItemIndex
from tests import tiny


def prepared(log, cuts=(60, 90), k=5, exclude_seen=False, min_count=1, items=None):
    """`cuts` are hours, or None for leave-one-out. `items` is `{ID: (text, hour of launch)}`."""
    objectives, log = len(log[0].weight), tiny.log_of(log)
    if cuts:
        split = Split.by_time(log, (cuts[0] * HOUR, cuts[1] * HOUR), min_count)
    else:
        split = Split.leaving_one_out(log, min_count)
    new_items = sorted(set(items or ()) - set(split.catalogue.to_pylist()))
    index = ItemIndex.of(split, pa.array(new_items, pa.string()))
    past, content = Histories(split.past, index), None
    if items:
        has_rows = np.isin(np.arange(len(index)), past.item)
        content = ItemContent.of(_table(items), index.item_ids, has_rows, past.log.time.max(), None)
    statistics = measure_items(past, True, split.leaves_one_out, content)
    role, importance = split.role[split.is_training], np.full(objectives, 1 / objectives)
    rows = TrainingRows(past, role, statistics, importance, k, exclude_seen, 0)
    return rows, EvalSet.of(split, index, 10**6)


def _table(items):
    texts, hours = zip(*(items[item] for item in sorted(items)), strict=True)
    no_categories = np.zeros(len(items) + 1, np.int64), np.zeros(0, np.uint64)
    times = np.array([ALWAYS if hour is None else hour * HOUR for hour in hours])
    no_numbers = np.zeros((len(items), 0))
    return ItemTable(pa.array(sorted(items)), pa.array(texts), *no_categories, no_numbers, times)


def listed(ranker, histories, ends, k=5, exclude_seen=False):
    lists = ranker.top_k(histories, ends, k, exclude_seen)
    return [histories.item_ids(each[each >= 0]).to_pylist() for each in lists]


def recall(ranker, scored, k, exclude_seen=False):
    lists = ranker.top_k(scored.histories, scored.ends, k, exclude_seen)
    return np.mean(scored.ranks_in(lists) > 0)
