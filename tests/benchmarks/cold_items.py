"""Hides a tenth of a log's items until the test window, and sees whether content finds them.

    python -m tests.benchmarks.cold_items experiments/amazon-beauty.yaml
    python -m tests.benchmarks.cold_items experiments/online-retail.yaml \\
        --set "data.items={text: [Description]}"

The spec's item table is read from the whole log, and no item has a launch time, so the model cannot
tell a hidden item from one that never sold. Only targets that are not in their history count.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import pyarrow as pa
import torch

from klmopd_cli.data.items import ALWAYS
from klmopd_cli.data.split import Role, split_log
from klmopd_cli.engine import threads
from klmopd_cli.evaluation.lists import Searcher, TopKOptions
from klmopd_cli.ingest.item_content import read_items
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.pipeline.data_stages import stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.progress import Progress
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.store.stage_store import Store

HIDDEN_SHARE, K = 0.1, 20


def with_hidden_items(spec):
    """The spec with its cuts pinned, the log, and the IDs of the hidden items."""
    split = split_log(read_log(spec.data, spec.objectives)[0], spec)
    log = split.log
    is_hidden = np.random.default_rng(0).random(len(log.item_ids)) < HIDDEN_SHARE
    kept = ~is_hidden[log.item] | (split.role == Role.TEST)
    data, evaluation = spec.data, spec.evaluation.model_copy(update={"window": "test"})
    if not split.leaves_one_out:
        dates = [str(np.datetime64(cut, "us")) for cut in split.cuts]
        data = type(data).model_validate(dict(data, split=dates))
    spec = spec.model_copy(update={"data": data, "evaluation": evaluation})
    return spec, log.select(kept), log.item_ids.filter(pa.array(is_hidden))


def measure(spec, log, hidden, table, store, seed):
    with mock.patch("klmopd_cli.pipeline.dataset.read_items", return_value=table):
        dataset = Dataset(spec, log)
    statistics = stored_statistics(dataset, store)
    stages = Stages(dataset, statistics, statistics, store, torch.device("cpu"), seed)
    model, factory = stages.load(stages.joint_sft(stages.pretrain())), stages.context.factory
    scored = dataset.scored
    items = scored.histories.item_ids(scored.histories.item[scored.rows]).to_pylist()
    is_hidden = np.isin(items, hidden.to_pylist()) & scored.is_new

    def hits(only):
        options = TopKOptions(K, 50, dataset.spec.evaluation.exclude_seen, only)
        searcher = Searcher(factory, scored.histories, options)
        ((lists, _),) = searcher.by_block(model, [scored.ends], factory.search_batch(50))
        return scored.ranks_in(lists) > 0

    def joint(is_hit, counted):
        weight = scored.weight * counted[:, None]
        return is_hit @ weight / weight.sum(0) @ dataset.importance

    anywhere, is_cold = hits(None), scored.is_new & (scored.target_items_in(dataset.past.log) < 0)
    everything = np.ones_like(is_cold)
    unrestricted = [joint(anywhere, each) for each in (is_cold, scored.is_new, everything)]
    return [joint(hits(hidden), is_hidden), *unrestricted]


def compare(given, out):
    spec, log, hidden = with_hidden_items(load_spec(given.spec, given.set))
    table, counts = read_items(load_spec(given.spec, given.set).data)
    table = replace(table, available_from=np.full(len(table), ALWAYS))
    plain = spec.model_copy(update={"data": spec.data.model_copy(update={"items": None})})
    choices = (
        np.isin(hidden.to_pylist(), log.item_ids.to_pylist()).sum()
        if spec.data.leaves_one_out
        else len(hidden)
    )
    print(f"{choices:,} hidden items: a random order of them has Recall@{K} {K / choices:.4f}\n")
    print("| Model | Lists of hidden items | Cold targets | New to the user | All targets |")
    print("|---|---|---|---|---|")
    for name, own, items in (("with content", spec, (table, counts)), ("without", plain, None)):
        with threads.one_core_per_task(threads.cores()):
            figures = measure(own, log, hidden, items, Store(out, Progress()), given.seed)
        print(f"| {name} | {' | '.join(f'{each:.4f}' for each in figures)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("spec")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    with TemporaryDirectory() as temporary:
        compare(parser.parse_args(), Path(temporary))
