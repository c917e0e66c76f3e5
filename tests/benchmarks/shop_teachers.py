"""Do the simulated shop's objectives conflict? Trains no arm, and scores the validation window.

python -m tests.benchmarks.shop_teachers [MODEL_SEED [SHOP_SEED]]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from klmopd_cli.baselines.fitting import TrainingRows, fit_baseline
from klmopd_cli.evaluation.metrics import gain, weighted_means
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.pipeline.data_stages import stored_log, stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.progress import Progress
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.store.stage_store import Store

CUTOFF = 20
MIN_LEAD = 0.2  # of each teacher over the other, on its own objective
MAX_JOINT_RECALL = 0.6  # above it, the log is too easy to tell systems apart
RULES = ("popular", "recent", "frequent")


def recalls(folder, model_seed=0, shop_seed=0):
    """Recall by system and objective."""
    spec = load_spec(None, ["evaluation.window=validation", f"data.simulate.seed={shop_seed}"])
    dataset, store = (
        Dataset(spec, read_log(spec.data, spec.objectives)[0]),
        Store(folder, Progress()),
    )
    stored = stored_log(dataset.spec, store), stored_statistics(dataset, store)
    stages, eval_set = (
        Stages(dataset, *stored, store, torch.device("cpu"), model_seed),
        dataset.eval_set,
    )
    initial = stages.pretrain()
    scored = stages.evaluate({"initial": initial} | stages.train_teachers(initial), eval_set)
    ranks = {name: each.arrays["table"][:, 0] for name, each in scored.items()}

    statistics = stages.context.factory.statistics
    rows = TrainingRows(
        dataset.past, dataset.past_role, statistics, dataset.importance, CUTOFF, False, 0
    )
    for name in RULES:
        lists = fit_baseline(name, rows).top_k(eval_set.histories, eval_set.ends, CUTOFF, False)
        ranks[name] = eval_set.ranks_in(lists)
    values = [weighted_means(gain("recall", r, CUTOFF), eval_set.weight) for r in ranks.values()]
    table = pd.DataFrame(values, list(ranks), list(spec.objectives))
    return table.assign(joint=table @ dataset.importance)


def main():
    with TemporaryDirectory() as folder:
        table = recalls(Path(folder), *map(int, sys.argv[1:]))
    print(table.round(3))
    leads = []
    for own, other in (("click", "revenue"), ("revenue", "click")):
        leads.append(table[own][f"teacher-{own}"] / table[own][f"teacher-{other}"] - 1)
        print(f"teacher-{own} leads on {own} by {leads[-1]:+.0%}")
    if min(leads) < MIN_LEAD or table["joint"].max() > MAX_JOINT_RECALL:
        sys.exit("the shop misses its targets")


if __name__ == "__main__":
    main()
