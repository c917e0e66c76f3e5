"""Runs searches trial by trial, taking from the record every value that it has."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from klmopd_cli.errors import DivergedError, RunError
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.pipeline.tuning.sampling import next_point
from klmopd_cli.pipeline.tuning.settings import Point, Space
from klmopd_cli.pipeline.tuning.trials import run_trials
from klmopd_cli.progress import Advance
from klmopd_cli.results import housekeeping
from klmopd_cli.results.trials import TuningFolder
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.sizing import resolve
from klmopd_cli.spec.systems import JOINT_SFT
from klmopd_cli.spec.tuning import SHARED
from klmopd_cli.store.files import digest_of
from klmopd_cli.store.stage_store import Stored
from klmopd_cli.training.custom_arm import CustomArm

logger = logging.getLogger(__name__)


class Trial(NamedTuple):
    point: Point
    settings: dict[str, Any]
    key: str
    value: float | None  # None if its loss diverged


@dataclass
class Searches:
    dataset: Dataset  # of the validation window, under the spec's own shared settings
    stages_of: Callable[[Spec], Stages]
    custom_arms: Mapping[str, CustomArm]
    folder: TuningFolder
    reading: Stored
    trials: dict[str, list[Trial]] = field(default_factory=dict)  # by system

    def run(self, spec: Spec, spaces: Sequence[Space], count: int, advance: Advance) -> None:
        """The searches go in step, so that a round's models train and are scored together."""
        self.folder.files[self.reading.file] = [self.reading.file]
        self.trials |= {space.system: [] for space in spaces}
        for number in range(count):
            open_spaces = [space for space in spaces if space.ranges or number == 0]
            is_new = self._round(spec, open_spaces)
            # Trials on record are only replayed, and the best of them may still be to come.
            if is_new:
                self.publish()
                self.free_losers()
            advance(len(spaces))
        for space in spaces:
            if self.best(space.system).value is None:
                raise RunError(
                    f"the loss diverged in every trial of {space.system}; lower the spec's "
                    "learning_rate, or its range in tuning.ranges"
                )

    def best(self, system: str) -> Trial:
        """The earliest among equals, so the spec's own settings stand unless they are beaten."""
        return max(self.trials[system], key=lambda each: -1 if each.value is None else each.value)

    def publish(self) -> None:
        rows = [
            {"experiment": self.dataset.name, "arm": system, "trial": number, "value": trial.value}
            | trial.settings
            for system, trials in self.trials.items()
            for number, trial in enumerate(trials)
        ]
        self.folder.publish(rows)

    def free_losers(self) -> None:
        """Only each search's best trial keeps its stage outputs. Every value stays on record."""
        folder = self.folder
        kept = {self.reading.file, *(self.best(system).key for system in self.trials)}
        losers = folder.files_of(folder.files) - folder.files_of(kept)
        housekeeping.delete(housekeeping.used_only_by(folder.path, losers))
        folder.files = {key: files for key, files in folder.files.items() if key in kept}
        folder.save()

    def _round(self, spec: Spec, spaces: Sequence[Space]) -> bool:
        """One more trial of each search. Returns whether any was not on record."""
        sizes, points = self.dataset.sizes, {}
        for space in spaces:
            earlier = [(trial.point, trial.value) for trial in self.trials[space.system]]
            points[space.system] = next_point(space.ranges, earlier) if earlier else {}
            spec = space.apply(spec, sizes, points[space.system])
        keys = {system: self._key(spec, system) for system in points}
        missing = {system: key for system, key in keys.items() if key not in self.folder.values}
        if missing:
            self._compute(self.stages_of(spec), missing)
        for space in spaces:
            system, trials = space.system, self.trials[space.system]
            value = self.folder.values[keys[system]]
            trials.append(Trial(points[system], space.settings(spec, sizes), keys[system], value))
            if system in missing:
                logger.info(f"{system}, trial {len(trials) - 1}: {trial_text(trials[-1])}")
        return bool(missing)

    def _compute(self, stages: Stages, keys: dict[str, str]) -> None:
        used: dict[str, list[Stored]] = {system: [] for system in (SHARED, *keys)}
        values: Mapping[str, float | None]
        try:
            values = run_trials(stages, list(keys), self.custom_arms, used)
        except DivergedError:
            if len(keys) > 1:  # one arm stops all that train with it
                for system, key in keys.items():
                    self._compute(stages, {system: key})
                return
            values = dict.fromkeys(keys)
        self.folder.values |= {key: values[system] for system, key in keys.items()}
        for system, outputs in used.items():
            key = keys.get(system) or self.best(SHARED).key  # what an arm's trial starts from
            files = self.folder.files_of([key]) | {stored.file for stored in outputs}
            self.folder.files[key] = sorted(files)
        self.folder.save()

    def _key(self, spec: Spec, system: str) -> str:
        """Other arms' settings are left out, so that a trial serves in any company."""
        judge = JOINT_SFT if system == SHARED and len(spec.objectives) == 1 else system
        sections: Any = dict.fromkeys(["tokenizer", "model", "pretrain", "teachers"], True)
        settings = resolve(spec, self.dataset.sizes).model_dump(
            mode="json",
            include=sections | {"arms": {judge}},
            exclude={"tokenizer": {"ids", "embeddings"}},  # the fingerprint has their content
        )
        version = self.custom_arms[system].version if system in self.custom_arms else None
        return digest_of(self.dataset.fingerprint, system, version, settings)


def trial_text(trial: Trial) -> str:
    outcome = "the loss diverged" if trial.value is None else f"{trial.value:.4f}"
    return ", ".join([outcome, *(f"{key} {value}" for key, value in trial.settings.items())])
