"""Runs what a seed still lacks, and files the records. It can be sent to another process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.devices import computing_on
from klmopd_cli.evaluation.rules import rank_by_rule
from klmopd_cli.runs.audience import Audience
from klmopd_cli.runs.experiment_folder import Record
from klmopd_cli.runs.ground import Ground
from klmopd_cli.runs.layout import GROUNDWORK
from klmopd_cli.runs.records import rule_record
from klmopd_cli.runs.results import Results
from klmopd_cli.runs.run_seed import run_seed
from klmopd_cli.runs.sheets import item_table
from klmopd_cli.runs.stages import Stages
from klmopd_cli.runs.store import Store, Stored
from klmopd_cli.spec.arms import RULES
from klmopd_cli.training.custom_arm import CustomArm


@dataclass
class SeedRunner:
    ground: Ground
    out: Path
    manifest: dict[str, Any]
    systems: Sequence[str]
    custom_arms: dict[str, CustomArm]
    keep_models: bool  # a system whose stored model was deleted counts as missing
    first_seed: int = 0  # the one whose use of the codebook is shown
    _statistics: Stored | None = None
    _rule_records: dict[str, Record] = field(default_factory=dict)  # the same for every seed

    def missing(self, seed: int, audience: Audience, with_models: bool) -> list[str]:
        results, store = self._results(audience), Store(self.out, audience)

        def is_missing(system: str) -> bool:
            custom = self.custom_arms.get(system)
            with results.folder() as folder:
                record = folder.record(seed, system, custom.version if custom else None)
            if record is None or not with_models:
                return record is None
            return not all(store.holds(*part) for part in record.get("model", {}).values())

        is_first = distributed.rank() == 0
        return [s for s in self.systems if distributed.broadcast_flag(is_first and is_missing(s))]

    def statistics(self, audience: Audience) -> Stored:
        if self._statistics is None:
            self._statistics = self.ground.item_statistics(Store(self.out, audience))
        return self._statistics

    def run(
        self,
        seed: int,
        device: torch.device,
        cores: int,
        audience: Audience,
        reached: Callable[[float], None],
    ) -> None:
        # The first optimiser imports much of PyTorch, which must not count as some stage's cost.
        torch.optim.SGD([torch.zeros(1)])
        results, store = self._results(audience), Store(self.out, audience)
        # Rebuilt models that differ move the seed's earlier rows away, hence a second look.
        for with_models in (self.keep_models, False):
            missing = self.missing(seed, audience, with_models)
            trained = [system for system in missing if system not in RULES]
            if trained:
                stages = Stages(self.ground, self.statistics(audience), store, device, seed)
                with threads.one_core_per_task(cores), computing_on(device):
                    for record in run_seed(stages, trained, self.custom_arms, reached):
                        self._file(stages, record, results, audience)
            for rule in missing:
                if rule in RULES and distributed.rank() == 0:
                    results.add(seed, self._rule_record(rule))

    def _results(self, audience: Audience) -> Results:
        return Results(self.out, self.ground.name, self.manifest, audience)

    def _rule_record(self, rule: str) -> Record:
        if rule not in self._rule_records:
            assert self.ground.eval_set
            ranks = rank_by_rule(self.ground.eval_set, rule, self.ground.past.log)
            self._rule_records[rule] = rule_record(self.ground, rule, ranks)
        return self._rule_records[rule]

    def _file(self, stages: Stages, record: Record, results: Results, audience: Audience) -> None:
        if distributed.rank() > 0:
            return
        if record["row"] != GROUNDWORK:
            return results.add(stages.seed, record)
        items = item_table(self.ground.vocabulary, stages.ids.arrays["codes"])
        results.add(stages.seed, record, items)
        if stages.seed == self.first_seed:
            usage = record["tables"]["code_usage"]
            audience.note(
                f"codes used by position: {', '.join(str(row[1]) for row in usage)} of "
                f"{usage[0][2]}; items on the fullest: {', '.join(f'{r[3]:.0%}' for r in usage)}"
            )
