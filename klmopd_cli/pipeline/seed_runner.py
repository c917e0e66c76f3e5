"""Runs what a seed still lacks, and files the records. It can be sent to another process."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

import torch

from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.devices import computing_on
from klmopd_cli.pipeline.baseline_stages import BaselineStages
from klmopd_cli.pipeline.data_stages import stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.recording.records import baseline_record
from klmopd_cli.pipeline.run_front import run_front
from klmopd_cli.pipeline.run_seed import run_seed
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.progress import Advance, Progress
from klmopd_cli.results.csv_safety import item_table
from klmopd_cli.results.filing import Results
from klmopd_cli.results.folder import Record
from klmopd_cli.results.schema import SHARED_STAGES
from klmopd_cli.spec.front import SHARES
from klmopd_cli.spec.systems import BASELINES, is_student
from klmopd_cli.store.stage_store import Store, Stored
from klmopd_cli.training.custom_arm import CustomArm

logger = logging.getLogger(__name__)

FRONT_WORK = 0.7  # the share of a seed's time that goes to the fronts, where they are asked for


@dataclass
class SeedRunner:
    dataset: Dataset
    reading: Stored
    results: Results
    systems: Sequence[str]
    seeds: Sequence[int]
    custom_arms: dict[str, CustomArm]
    rebuild_models: bool  # a system whose stored model or lists were deleted counts as missing
    with_teachers: bool  # False where `joint-sft` is the only arm
    with_front: bool
    cores: int = 1
    _first_seed: int = 0  # the one whose use of the codebook is shown
    _statistics: Stored | None = None

    def pending_seeds(self) -> list[int]:
        pending = [
            seed
            for seed in self.seeds
            if self._missing(seed, self.rebuild_models) or self._missing_points(seed)
        ]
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

        main = 1 - FRONT_WORK if self.with_front else 1

        def reached_in_main(share: float) -> None:
            reached(main * share)

        def reached_in_front(share: float) -> None:
            reached(main + (1 - main) * share)

        # The first optimiser imports much of PyTorch, which must not count as some stage's cost.
        torch.optim.SGD([torch.zeros(1)])
        store, statistics = Store(self.results.out, progress), self.statistics(progress)
        stages = Stages(self.dataset, self.reading, statistics, store, device, seed)
        arms = self.custom_arms, self.with_teachers
        # Rebuilt models that differ move the seed's earlier rows away, hence a second look.
        for with_models in (self.rebuild_models, False):
            missing = self._missing(seed, with_models)
            models = [name for name in missing if name not in BASELINES]
            baselines = [name for name in missing if name in BASELINES]
            with (
                self._baselines_around(baselines, store, seed),
                threads.one_core_per_task(self.cores),
                computing_on(device),
            ):
                if models:
                    for record in run_seed(stages, models, *arms, reached_in_main):
                        self._file(stages, record)
                if points := self._missing_points(seed):
                    for record in run_front(stages, points, *arms, reached_in_front):
                        self._file(stages, record)
        reached(1)
        count = len(self.seeds)
        among = f" ({self.seeds.index(seed) + 1} of {count})" if count > 1 else ""
        logger.info(f"seed {seed}{among} took {perf_counter() - started:,.1f} s")

    def _missing_points(self, seed: int) -> dict[float, list[str]]:
        """The systems that each share of the fronts still lacks."""
        shares = SHARES if self.with_front else ()
        points = {share: self._missing(seed, False, share) for share in shares}
        return {share: names for share, names in points.items() if names}

    def _missing(self, seed: int, with_models: bool, share: float | None = None) -> list[str]:
        store = Store(self.results.out, Progress())

        def is_missing(name: str) -> bool:
            custom = self.custom_arms.get(name)
            with self.results.folder() as folder:
                record = folder.record(seed, name, custom.version if custom else None, share)
            if record is None:
                return True
            # A run without teachers has left out their stages, and `joint-sft`'s KL to them.
            lacks_teachers = name not in BASELINES and SHARED_STAGES not in record["lineage"]
            if self.with_teachers and lacks_teachers and share is None:
                return True
            if not with_models:
                return False
            parts = [*record.get("model", {}).values(), record.get("lists")]
            return not all(store.holds(*part) for part in parts if part)

        is_first = distributed.rank() == 0
        names = self.systems if share is None else [n for n in self.systems if _has_front(n)]
        return [n for n in names if distributed.broadcast_flag(is_first and is_missing(n))]

    @contextmanager
    def _baselines_around(self, names: list[str], store: Store, seed: int) -> Iterator[None]:
        """Jobs share out the baselines before their models, and collect the others' afterwards."""
        if not names or distributed.rank() > 0:
            yield
            return
        statistics = self._statistics
        if statistics is None or not self.dataset.spec.model.suggestions:
            with distributed.alone():
                statistics = stored_statistics(self.dataset, store, for_baselines=True)
        baselines = BaselineStages(self.dataset, statistics, store, seed, self.cores)
        for name in names:
            baselines.fit_unless_taken(name)
        yield
        for name in names:
            record = baseline_record(self.dataset, name, baselines.lists(name), statistics)
            self.results.add(seed, record)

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


def _has_front(name: str) -> bool:
    return name != SHARED_STAGES and is_student(name)
