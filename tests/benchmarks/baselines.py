"""Fits and scores baselines on a spec's log, without training any model.

    python tests/benchmarks/baselines.py shop.yaml reranker --set evaluation.window=validation

Prints each baseline's joint Recall and NDCG at the largest cutoff, its CPU seconds, and the
process's peak memory so far.
"""

import argparse
import resource
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np

from klmopd_cli.baselines.fitting import TrainingRows, fit_baseline
from klmopd_cli.cli.progress import terminal
from klmopd_cli.evaluation.metrics import gain, weighted_means
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.pipeline.data_stages import stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.store.files import restore
from klmopd_cli.store.stage_store import Store


def prepared(source, overrides, seed=0):
    spec = load_spec(source, overrides)
    dataset = Dataset(spec, read_log(spec.data, spec.objectives)[0])
    with TemporaryDirectory() as out:
        stored = stored_statistics(dataset, Store(Path(out), terminal(True)), for_baselines=True)
        statistics = restore(ItemStatistics, stored.arrays, "statistics")
    evaluation = dataset.spec.evaluation
    settings = dataset.importance, max(evaluation.cutoffs), evaluation.exclude_seen, seed
    return TrainingRows(dataset.past, dataset.past_role, statistics, *settings), dataset.scored


def measure(name, rows, scored):
    started = process_time()
    ranker = fit_baseline(name, rows)
    fitted = process_time()
    lists = ranker.top_k(scored.histories, scored.ends, rows.cutoff, rows.exclude_seen)
    seconds = fitted - started, process_time() - fitted
    recall, ndcg = (
        weighted_means(gain(metric, scored.ranks_in(lists), rows.cutoff), scored.weight)
        for metric in ("recall", "ndcg")
    )
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # Linux counts in KiB
    joint = np.dot([recall, ndcg], rows.importance)
    print("{},{:.4f},{:.4f},{:.1f},{:.1f},{:.1f}".format(name, *joint, *seconds, gigabytes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("spec")
    parser.add_argument("baselines", nargs="+")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    rows, scored = prepared(given.spec, given.set, given.seed)
    print("baseline,recall,ndcg,fit_s,score_s,peak_gb")
    for name in given.baselines:
        measure(name, rows, scored)
