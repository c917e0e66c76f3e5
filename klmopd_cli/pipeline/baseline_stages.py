"""Each baseline's lists, as a stored stage. One that ignores the seed is fitted once for all."""

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from klmopd_cli.baselines.fitting import TrainingRows, fit_baseline
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.spec.systems import system
from klmopd_cli.store.files import restore
from klmopd_cli.store.stage_store import Output, Stage, Store, Stored


class BaselineStages:
    def __init__(
        self, dataset: Dataset, statistics: Stored, store: Store, seed: int, cores: int
    ) -> None:
        self._dataset, self._statistics, self._store = dataset, statistics, store
        self._seed, self._cores = seed, cores
        evaluation = dataset.spec.evaluation
        self._cutoff, self._exclude_seen = max(evaluation.cutoffs), evaluation.exclude_seen

    def fit_unless_taken(self, name: str) -> None:
        """If another job is fitting it, this one has better things to do than to wait."""
        if not self._store.is_taken(self._stage(name)):
            self.lists(name)

    def lists(self, name: str) -> Stored:
        dataset, scored = self._dataset, self._dataset.scored

        def compute(_: Checkpointer) -> Output:
            statistics = restore(ItemStatistics, self._statistics.arrays, "statistics")
            settings = dataset.importance, self._cutoff, self._exclude_seen, self._seed_of(name)
            rows = TrainingRows(dataset.past, dataset.past_role, statistics, *settings)
            # Whatever a baseline's library does to these three is undone.
            with (
                torch.random.fork_rng(devices=[]),
                threads.one_core_per_task(self._cores),
                threadpool_limits(None),
            ):
                ranker = fit_baseline(name, rows)
                lists = ranker.top_k(
                    scored.histories, scored.ends, self._cutoff, self._exclude_seen
                )
            return {"lists": lists.astype(np.int32)}, {"requests": len(scored.ends)}

        with distributed.alone():
            return self._store.get(self._stage(name), compute)

    def _seed_of(self, name: str) -> int:
        return self._seed if system(name).seeded else 0

    def _stage(self, name: str) -> Stage:
        dataset = self._dataset
        data = [dataset.past_digest, dataset.cuts[0], self._statistics.digest]
        scoring = [dataset.facts["digest"], dataset.importance, self._cutoff, self._exclude_seen]
        label = f"seed {self._seed}, {name}" if system(name).seeded else f"baseline {name}"
        return Stage("baseline", [name, self._seed_of(name), data, scoring], label)
