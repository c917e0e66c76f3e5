"""Runs the seeds and arms that were asked for, doing only what is not yet on record."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import torch

from klmopd_cli.engine import processes
from klmopd_cli.evaluation.rules import rank_by_rule
from klmopd_cli.runs.audience import Audience
from klmopd_cli.runs.experiment_folder import Record
from klmopd_cli.runs.exports import Destination, TrainingData, check_export
from klmopd_cli.runs.ground import Ground
from klmopd_cli.runs.layout import GROUNDWORK
from klmopd_cli.runs.manifest import manifest_of, run_facts, spec_text
from klmopd_cli.runs.records import groundwork_record, model_record, rule_record
from klmopd_cli.runs.results import Results
from klmopd_cli.runs.serving import load_model
from klmopd_cli.runs.sheets import item_table
from klmopd_cli.runs.stages import Stages
from klmopd_cli.runs.store import Store
from klmopd_cli.spec.arms import RULES, is_reference, reference_rows
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.sizing import arm_settings
from klmopd_cli.training.own_arm import OwnArm

# What a history costs, in rows trained on. Only the progress bar rests on these.
ROLLOUT_COST, SEARCH_COST = 2, 6


class Study:
    def __init__(
        self,
        spec: Spec,
        out: Path,
        device: torch.device,
        audience: Audience,
        command: str,
        own_arms: Sequence[OwnArm] = (),
        final: bool = False,
        export: Destination | None = None,
    ) -> None:
        self.ground = ground = Ground(spec, Store(out, audience), device, final)
        self._audience, self._own = audience, {own.name: own for own in own_arms}
        self._versions = {own.name: own.version for own in own_arms}
        self._rule_ranks = cache(self._rank_by_rule)
        self._has_shown_usage = False
        self._tell_about_data()
        self.results = Results(out, ground.name, manifest_of(ground), audience)
        if processes.rank() == 0:
            if export:
                check_export(export, TrainingData.of_study(ground))
            text = spec_text(ground.spec, out / ground.name)
            self.results.claim(text, run_facts(command, device), self._versions)

    def rows_for(self, arms: Sequence[str]) -> list[str]:
        scored = arms and self.ground.exam
        return [*arms, *(reference_rows(list(self.ground.spec.objectives)) if scored else ())]

    def run(self, seeds: Sequence[int], arms: Sequence[str], keep_models: bool = False) -> None:
        """With no arms, stops after the calibration. `keep_models` rebuilds deleted ones."""
        rows = [GROUNDWORK, *self.rows_for(arms)]
        work = {
            seed: {row: self._work(row) for row in rows if self._lacks(seed, row, keep_models)}
            for seed in seeds
        }
        try:
            with self._audience.study(sum(sum(each.values()) for each in work.values())) as advance:
                for number, seed in enumerate(seeds, 1):
                    started = perf_counter()
                    self._run_seed(Stages(self.ground, seed), rows, work[seed], advance)
                    if work[seed]:
                        place = f" ({number} of {len(seeds)})" * (len(seeds) > 1)
                        seconds = perf_counter() - started
                        self._audience.note(f"seed {seed}{place} took {seconds:,.1f} s")
        finally:
            if processes.rank() == 0:
                with self.results.folder() as folder:
                    folder.publish()

    def table(self, name: str, seeds: Sequence[int], arms: Sequence[str] = ()) -> pd.DataFrame:
        with self.results.folder() as folder:
            frame = folder.tables(self._versions)[name]
        frame = frame[frame["seed"].isin(seeds)]
        return frame[frame["arm"].isin(self.rows_for(arms))] if "arm" in frame else frame

    def standard_errors(self, seed: int) -> list[float]:
        """Of the discrepancies, in the order of the seed's calibration rows."""
        with self.results.folder() as folder:
            return (folder.record(seed, GROUNDWORK) or {})["standard_errors"]

    def export(self, arm: str, seed: int, destination: Destination) -> None:
        with self.results.folder() as folder:
            load_model(folder.path, "cpu", arm, seed).export(destination.folder, destination.force)

    def _run_seed(
        self, stages: Stages, rows: list[str], work: dict[str, int], advance: Callable[[int], None]
    ) -> None:
        # Rebuilt models that differ move the seed's earlier rows away, hence a second look.
        for planned in (work, {}):
            for row in rows:
                if processes.as_first_decides(self._lacks(stages.seed, row, row in planned)):
                    self._file(stages, self._record(stages, row))
                advance(planned.get(row, 0))

    def _lacks(self, seed: int, row: str, with_model: bool) -> bool:
        if processes.rank():
            return False
        with self.results.folder() as folder:
            record = folder.record(seed, row, self._versions.get(row))
        if record is None or not with_model:
            return record is None
        return not all(self.ground.store.holds(*part) for part in record.get("model", {}).values())

    def _work(self, row: str) -> int:
        spec = self.ground.spec
        if row == GROUNDWORK:
            teaching = sum(budget.requests for budget in self.ground.teacher_budgets)
            rollouts = spec.calibration.requests * ROLLOUT_COST
            return spec.pretrain.budget.requests + teaching + rollouts
        if row in RULES:
            return 1
        training = arm_settings(spec, row).budget.requests
        share = row == "joint-sft" if is_reference(row) else ROLLOUT_COST
        return training * share + self.ground.data_facts["requests"] * SEARCH_COST

    def _record(self, stages: Stages, row: str) -> Record:
        if row in RULES:
            return rule_record(self.ground, row, self._rule_ranks(row))
        # The first optimiser imports much of PyTorch, which must not count as some arm's cost.
        torch.optim.SGD([torch.zeros(1)])
        if row == GROUNDWORK:
            return groundwork_record(stages)
        model = stages.model(row, self._own.get(row))
        return model_record(stages, row, self._versions.get(row), model)

    def _rank_by_rule(self, rule: str) -> np.ndarray:
        assert self.ground.exam
        return rank_by_rule(self.ground.exam, rule, self.ground.past.log)

    def _file(self, stages: Stages, record: Record) -> None:
        if processes.rank():
            return
        if record["row"] != GROUNDWORK:
            return self.results.add(stages.seed, record)
        items = item_table(self.ground.vocabulary, stages.ids.arrays["codes"])
        self.results.add(stages.seed, record, items)
        if not self._has_shown_usage:
            self._has_shown_usage = True
            usage = record["tables"]["code_usage"]
            self._audience.note(
                f"codes used by position: {', '.join(str(row[1]) for row in usage)} of "
                f"{usage[0][2]}; items on the fullest: {', '.join(f'{r[3]:.0%}' for r in usage)}"
            )

    def _tell_about_data(self) -> None:
        ground, facts = self.ground, self.ground.data_facts
        left_out = ground.read.facts["left_out"]
        reasons = "".join(f"; left out, {why}: {rows:,}" for why, rows in left_out.items() if rows)
        self._audience.note(
            f"{ground.name}: {facts['rows']:,} rows of {facts['label']}, {facts['users']:,} users, "
            f"{facts['catalogue']:,} items in the catalogue{reasons}"
        )
        for note in ground.supplied.notes if ground.supplied else ():
            self._audience.warn(note)
