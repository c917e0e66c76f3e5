"""One experiment's results: scores that may be pooled, and whatever was stored beside them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klmopd_cli.report.document import counted
from klmopd_cli.spec.front import SHARES
from klmopd_cli.spec.systems import CUSTOM_ARM, JOINT_SFT, Kind, is_reference, system, system_order

JOINT = "joint"
INITIAL = "initial"
METRICS = {
    "recall": "Recall",
    "ndcg": "NDCG",
    "recall_new": "New-item recall",
    "recall_cold": "Cold-item recall",
}
TUNING = "tuning"  # the settings that say how the others were found, and change no result


class Measure(NamedTuple):
    objective: str
    metric: str
    k: int

    def __str__(self) -> str:
        return f"{self.objective} {METRICS.get(self.metric, self.metric)}@{self.k}"


Scores = dict[Measure, dict[str, dict[int, float]]]  # by measure, system and seed
# By system and seed, and on a front by share: [group of users, objective, (hits, scored weight)].
UserTotals = dict[tuple[Any, ...], np.ndarray]


@dataclass(frozen=True)
class Metadata:
    """What a folder says of its experiment. Nested settings have dotted keys."""

    folder: Path | None = None
    data: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    importance: dict[str, float] = field(default_factory=dict)
    stage_versions: dict[str, Any] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    window: str  # empty where the file does not say
    scores: Scores
    metadata: Metadata = field(default_factory=Metadata)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # the other CSV files, by stem
    user_totals: UserTotals = field(default_factory=dict)
    front_totals: UserTotals = field(default_factory=dict)

    def only(
        self, seeds: Iterable[int] | None = None, arms: Iterable[str] | None = None
    ) -> "Experiment":
        """As if only these seeds and arms had been run. The other systems stay."""
        kept_seeds = set(self.seeds if seeds is None else seeds)
        dropped = set() if arms is None else set(self.arms).difference(arms, [JOINT_SFT])
        scores: Scores = {}
        for measure, systems in self.scores.items():
            for name in systems.keys() - dropped:
                if values := {s: v for s, v in systems[name].items() if s in kept_seeds}:
                    scores.setdefault(measure, {})[name] = values
        frames = {stem: f[f["seed"].isin(kept_seeds)] for stem, f in self.frames.items()}
        return replace(self, scores=scores, frames=frames)

    @cached_property
    def systems(self) -> list[str]:
        names = {name for systems in self.scores.values() for name in systems}
        return sorted(names, key=lambda name: (self._is_external(name), system_order(name)))

    @cached_property
    def baselines(self) -> list[str]:
        """The systems that are not generative models, and the user's own lists."""
        return [n for n in self.systems if system(n).kind is Kind.BASELINE or self._is_external(n)]

    @cached_property
    def arms(self) -> list[str]:
        """Where nothing was distilled, as with one objective, `joint-sft` is the arm."""
        arms = [n for n in self.systems if not is_reference(n) and n not in self.baselines]
        return arms or [name for name in self.systems if name == JOINT_SFT]

    def _is_external(self, name: str) -> bool:
        """Are these someone's own lists, filed by `klmopd score`?"""
        if system(name) is not CUSTOM_ARM:
            return False
        if self.metadata.settings or "diagnostics" in self.frames:
            return bool(self.diagnostic("external").get(name))
        # Piped rows carry no mark, but fixed lists score the same under every seed.
        scores = [systems[name].values() for systems in self.scores.values() if name in systems]
        return ".py:" not in name and all(len(v) > 1 and len(set(v)) == 1 for v in scores)

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({s for systems in self.scores.values() for v in systems.values() for s in v})

    @cached_property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(m.objective for m in self.scores if m.objective != JOINT))

    @property
    def parts(self) -> list[str]:
        """The objectives to show beside the joint score. A single one would only repeat it."""
        return self.objectives if len(self.objectives) > 1 else []

    @cached_property
    def measures(self) -> list[Measure]:
        metrics = [*METRICS, *(measure.metric for measure in self.scores)]
        objectives = [JOINT, *self.objectives]
        return sorted(
            self.scores,
            key=lambda m: (metrics.index(m.metric), -m.k, objectives.index(m.objective)),
        )

    @cached_property
    def primary(self) -> Measure | None:
        """Joint recall at the largest cutoff, on which every verdict rests."""
        return max((m for m in self.scores if m[:2] == (JOINT, "recall")), default=None)

    def recalls(self, objective: str = JOINT) -> dict[str, dict[int, float]]:
        """At the primary metric's cutoff, by system and seed."""
        if self.primary is None:
            return {}
        return self.scores.get(self.primary._replace(objective=objective), {})

    def mean_recalls(self, objective: str = JOINT) -> dict[str, float]:
        recalls = self.recalls(objective)
        return {name: mean(recalls[name].values()) for name in self.systems if name in recalls}

    @cached_property
    def fronts(self) -> dict[str, dict[int, np.ndarray]]:
        """Recalls as [share, objective], by system and seed. An unfinished front is left out."""
        rows, objectives = self.frames.get("front"), list(self.metadata.importance)
        if rows is None or self.primary is None or len(objectives) < 2:
            return {}
        rows = rows[(rows["metric"] == "recall") & (rows["k"] == self.primary.k)]
        fronts: dict[str, dict[int, np.ndarray]] = {}
        for (name, seed), own in rows.groupby(["arm", "seed"]):
            grid = own.pivot_table("value", "share", "objective")
            recalls = grid.reindex(index=SHARES, columns=objectives).to_numpy()
            if not np.isnan(recalls).any():
                fronts.setdefault(name, {})[int(seed)] = recalls
        return {name: fronts[name] for name in self.systems if name in fronts}

    @cached_property
    def trials(self) -> dict[str, int]:
        """How many `tune` gave each arm that trains, and `joint-sft`. Empty if none was tuned."""
        settings, prefix = self.metadata.settings, f"{TUNING}.trials."
        if not any(key.startswith(prefix) and count for key, count in settings.items()):
            return {}
        names = [n for n in self.systems if n in self.arms or n == JOINT_SFT]
        trained = [name for name in names if system(name).kind is not Kind.MERGED]
        # An earlier version of a researcher's own arm has `@` and a hash after its name.
        return {name: settings.get(prefix + name.rsplit("@", 1)[0]) or 0 for name in trained}

    def final(self, quantity: str) -> dict[str, float]:
        """Each system's mean over seeds of a curve's value when it was scored."""
        return self._means("curves", stage="evaluate", quantity=quantity)

    def diagnostic(self, quantity: str, objective: str = JOINT) -> dict[str, float]:
        """Each system's mean over seeds of a figure in `diagnostics.csv`."""
        return self._means("diagnostics", objective=objective, quantity=quantity)

    def _means(self, stem: str, **wanted: str) -> dict[str, float]:
        if (frame := self.frames.get(stem)) is None:
            return {}
        for column, value in wanted.items():
            frame = frame[frame[column] == value]
        return dict(frame.groupby("arm")["value"].mean().dropna())

    @property
    def is_simulated(self) -> bool:
        return self.metadata.data.get("simulated", self.name.startswith("simulated-shop"))

    @property
    def is_leave_one_out(self) -> bool:
        return self.metadata.settings.get("data.split") == "leave-one-out"

    @property
    def seen_items(self) -> str:
        is_excluded = self.metadata.settings.get("evaluation.exclude_seen")
        return f"seen items {'excluded' if is_excluded else 'kept'}"

    @property
    def context(self) -> str:
        """The data, window, backbone and copying, as far as they are known."""
        settings, label = self.metadata.settings, str(self.metadata.data.get("label", ""))
        if self.is_simulated:
            label = f"{label} (simulated data)" if label else "simulated data"
        facts = [label or "data not recorded"]
        if self.is_leave_one_out:
            facts += ["leave-one-out", f"{self.window} targets"]
        else:
            facts.append(f"{self.window} window" if self.window else "window not recorded")
        if "model.backbone" in settings:
            facts.append(f"{settings['model.backbone']} backbone")
        if "model.copy_history" in settings:
            facts.append(f"copying {'on' if settings['model.copy_history'] else 'off'}")
        # Papers that use leave-one-out differ in this, and their figures with it.
        if self.is_leave_one_out or settings.get("evaluation.exclude_seen"):
            facts.append(self.seen_items)
        return ", ".join([*facts, counted(len(self.seeds), "seed")])
