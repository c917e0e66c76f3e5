"""Runs what a seed still lacks, and files the records. It can be sent to another process."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from time import perf_counter

import torch

from klmopd_cli.baselines.fitting import TrainingRows, fit_baseline
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.devices import computing_on
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.pipeline.data_stages import stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.records import baseline_record
from klmopd_cli.pipeline.run_seed import run_seed
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.progress import Advance, Progress
from klmopd_cli.results.csv_safety import item_table
from klmopd_cli.results.filing import Results
from klmopd_cli.results.folder import Record
from klmopd_cli.results.schema import SHARED_STAGES
from klmopd_cli.spec.systems import BASELINES
from klmopd_cli.store.files import restore
from klmopd_cli.store.stage_store import Store, Stored
from klmopd_cli.training.custom_arm import CustomArm

logger = logging.getLogger(__name__)


@dataclass
class SeedRunner:
    dataset: Dataset
    reading: Stored
    results: Results
    systems: Sequence[str]
    seeds: Sequence[int]
    custom_arms: dict[str, CustomArm]
    rebuild_models: bool  # a system whose stored model was deleted counts as missing
    cores: int = 1
    _first_seed: int = 0  # the one whose use of the codebook is shown
    _statistics: Stored | None = None
    _baseline_records: dict[str, Record] = field(default_factory=dict)  # alike for every seed

    def pending_seeds(self) -> list[int]:
        pending = [seed for seed in self.seeds if self._missing(seed, self.rebuild_models)]
        self._first_seed = min(pending, default=0)
        return pending

    def statistics(self, progress: Progress) -> Stored:
        if self._statistics is None:
            self._statistics = stored_statistics(self.dataset, Store(self.results.out, progress))
        return self._statistics

    def run(self, seed: int, device: torch.device, progress: Progress, advance: Advance) -> None:
        started, done = perf_counter(), 0.0

        def reached(share: float) -> None:
            nonlocal done
            advance(max(share - done, 0))
            done = max(share, done)

        # The first optimiser imports much of PyTorch, which must not count as some stage's cost.
        torch.optim.SGD([torch.zeros(1)])
        store, statistics = Store(self.results.out, progress), self.statistics(progress)
        stages = Stages(self.dataset, self.reading, statistics, store, device, seed)
        eval_set = self.dataset.eval_set
        # Rebuilt models that differ move the seed's earlier rows away, hence a second look.
        for with_models in (self.rebuild_models, False):
            missing = self._missing(seed, with_models)
            if models := [name for name in missing if name not in BASELINES]:
                with threads.one_core_per_task(self.cores), computing_on(device):
                    for record in run_seed(stages, models, self.custom_arms, reached):
                        self._file(stages, record)
            for name in missing:
                if name in BASELINES and eval_set and distributed.rank() == 0:
                    self.results.add(seed, self._baseline_record(name, eval_set, statistics))
        reached(1)
        count = len(self.seeds)
        among = f" ({self.seeds.index(seed) + 1} of {count})" if count > 1 else ""
        logger.info(f"seed {seed}{among} took {perf_counter() - started:,.1f} s")

    def _missing(self, seed: int, with_models: bool) -> list[str]:
        store = Store(self.results.out, Progress())

        def is_missing(name: str) -> bool:
            custom = self.custom_arms.get(name)
            with self.results.folder() as folder:
                record = folder.record(seed, name, custom.version if custom else None)
            if record is None or not with_models:
                return record is None
            return not all(store.holds(*part) for part in record.get("model", {}).values())

        is_first = distributed.rank() == 0
        return [n for n in self.systems if distributed.broadcast_flag(is_first and is_missing(n))]

    def _baseline_record(self, name: str, eval_set: EvalSet, statistics: Stored) -> Record:
        if name not in self._baseline_records:
            dataset, measured = (
                self.dataset,
                restore(ItemStatistics, statistics.arrays, "statistics"),
            )
            k, past = max(dataset.spec.evaluation.cutoffs), (dataset.past, dataset.past_role)
            rows = TrainingRows(*past, measured, dataset.importance, k, False, 0)
            lists = fit_baseline(name, rows).top_k(eval_set.histories, eval_set.ends, k, False)
            self._baseline_records[name] = baseline_record(dataset.spec, eval_set, name, lists)
        return self._baseline_records[name]

    def _file(self, stages: Stages, record: Record) -> None:
        if distributed.rank() > 0:
            return
        if record["row"] != SHARED_STAGES:
            return self.results.add(stages.seed, record)
        items = item_table(self.dataset.item_index, stages.ids.arrays["codes"])
        self.results.add(stages.seed, record, items)
        if stages.seed == self._first_seed:
            _, used, size, fullest = zip(*record["tables"]["code_usage"], strict=True)
            logger.info(
                f"codes used by position: {', '.join(map(str, used))} of {size[0]}; "
                f"items on the fullest: {', '.join(f'{share:.0%}' for share in fullest)}"
            )
