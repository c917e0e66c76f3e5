"""One experiment's results: scores that may be pooled, and whatever was stored beside them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from klmopd_cli.report.document import counted
from klmopd_cli.spec.systems import is_reference, system_order

JOINT = "joint"
METRICS = {"recall": "Recall", "ndcg": "NDCG", "recall_new": "New-item recall"}


class Measure(NamedTuple):
    objective: str
    metric: str
    k: int

    def __str__(self) -> str:
        return f"{self.objective} {METRICS.get(self.metric, self.metric)}@{self.k}"


Scores = dict[Measure, dict[str, dict[int, float]]]  # by measure, row and seed


@dataclass(frozen=True)
class Record:
    """What a folder says of its experiment. Nested settings have dotted keys."""

    data: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    importance: dict[str, float] = field(default_factory=dict)
    runs: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, eq=False)
class Experiment:
    name: str
    window: str  # empty where the file does not say
    scores: Scores
    record: Record = field(default_factory=Record)
    frames: dict[str, pd.DataFrame] = field(default_factory=dict)  # side files, by stem

    def only(
        self, seeds: Iterable[int] | None = None, arms: Iterable[str] | None = None
    ) -> "Experiment":
        """As if only these seeds and arms had been run. The reference rows stay."""
        kept_seeds = set(self.seeds if seeds is None else seeds)
        kept_rows = {*(self.rows if arms is None else arms), *filter(is_reference, self.rows)}
        scores: Scores = {}
        for measure, rows in self.scores.items():
            for row in kept_rows & rows.keys():
                if values := {s: v for s, v in rows[row].items() if s in kept_seeds}:
                    scores.setdefault(measure, {})[row] = values
        frames = {stem: f[f["seed"].isin(kept_seeds)] for stem, f in self.frames.items()}
        return replace(self, scores=scores, frames=frames)

    @cached_property
    def rows(self) -> list[str]:
        return sorted({row for rows in self.scores.values() for row in rows}, key=system_order)

    @cached_property
    def arms(self) -> list[str]:
        return [row for row in self.rows if not is_reference(row)]

    @cached_property
    def seeds(self) -> list[int]:
        return sorted({s for rows in self.scores.values() for row in rows.values() for s in row})

    @cached_property
    def objectives(self) -> list[str]:
        return list(dict.fromkeys(m.objective for m in self.scores if m.objective != JOINT))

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

    @cached_property
    def user_totals(self) -> dict[tuple[str, int], np.ndarray]:
        """Hits and scored weight, by row and seed: [group of users, objective, 2]."""
        if (groups := self.frames.get("user_groups")) is None:
            return {}
        objectives = pd.Index(list(self.record.importance))
        groups = groups[groups["objective"].isin(objectives)]
        group, names = groups["group"].factorize(sort=True)
        objective = objectives.get_indexer(groups["objective"])
        figures = groups[["hits", "weight"]].to_numpy()
        totals = {}
        for run, rows in groups.groupby(["arm", "seed"]).indices.items():
            totals[run] = np.zeros((len(names), len(objectives), 2))
            totals[run][group[rows], objective[rows]] = figures[rows]
        return totals

    def final(self, quantity: str) -> dict[str, float]:
        """Each row's mean over seeds of a figure that was taken when it was scored."""
        if (curves := self.frames.get("curves")) is None:
            return {}
        chosen = curves[(curves["stage"] == "evaluate") & (curves["quantity"] == quantity)]
        return dict(chosen.groupby("arm")["value"].mean().dropna())

    @property
    def context(self) -> str:
        """The data, window, backbone and copying, as far as they are known."""
        data, settings = self.record.data, self.record.settings
        label = str(data.get("label", ""))
        if data.get("simulated", self.name.startswith("simulated-shop")):
            label = f"{label} (simulated data)" if label else "simulated data"
        facts = [label or "data not recorded"]
        facts.append(f"{self.window} window" if self.window else "window not recorded")
        if "model.backbone" in settings:
            facts.append(f"{settings['model.backbone']} backbone")
        if "model.copy_history" in settings:
            facts.append(f"copying {'on' if settings['model.copy_history'] else 'off'}")
        return ", ".join([*facts, counted(len(self.seeds), "seed")])
