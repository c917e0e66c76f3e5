"""The part of an experiment that is shown. Tests always run on the whole of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.comparison import Comparison, Pair, comparisons, seed_tests
from klmopd_cli.report.analysis.experiment import Experiment, Measure
from klmopd_cli.report.analysis.statistics import mean_and_std

CSV_COLUMNS = [
    *("experiment", "arm", "objective", "metric", "k", "seeds", "mean", "std"),
    *("baseline", "difference", "ci_low", "ci_high", "p_value", "p_holm"),
]
Filters = dict[str, Sequence[Any]]  # allowed values of experiment, arm, objective, metric and k


@dataclass(frozen=True)
class View:
    experiment: Experiment
    baseline: str | None = None
    filters: Filters = field(default_factory=dict)
    examples: pd.DataFrame | None = None  # user, time, system, items: users' data, so on request

    def allows(self, **values: object) -> bool:
        return all(value in (self.filters.get(key) or [value]) for key, value in values.items())

    @property
    def chooses_measures(self) -> bool:
        return any(self.filters.get(key) for key in Measure._fields)

    @cached_property
    def systems(self) -> list[str]:
        return [name for name in self.experiment.systems if self.allows(arm=name)]

    @cached_property
    def measures(self) -> list[Measure]:
        return [m for m in self.experiment.measures if self.allows(**m._asdict())]

    @cached_property
    def comparisons(self) -> dict[Pair, Comparison]:
        return comparisons(self.experiment, self.baseline)

    @property
    def shown_comparisons(self) -> list[Comparison]:
        return [line for line in self.comparisons.values() if line.system in self.systems]


def select(experiments: list[Experiment], baseline: str | None, filters: Filters) -> list[View]:
    """A view of each experiment that the filters leave something of."""
    _require("experiment", filters.get("experiment", ()), [e.name for e in experiments])
    chosen = [e for e in experiments if View(e, baseline, filters).allows(experiment=e.name)]
    systems = [name for experiment in chosen for name in experiment.systems]
    _require("baseline", [] if baseline is None else [baseline], systems)
    _require("arm", filters.get("arm", ()), systems)
    for key in Measure._fields:
        _require(key, filters.get(key, ()), [getattr(m, key) for e in chosen for m in e.measures])
    views = [
        view
        for view in (View(experiment, baseline, filters) for experiment in chosen)
        if any(view.experiment.scores[m].keys() & view.systems for m in view.measures)
    ]
    if not views:
        raise InputError("No row passes all of these filters together. Leave one out.")
    return views


def _require(option: str, wanted: Sequence[Any], known: list[Any]) -> None:
    if unknown := [value for value in wanted if value not in known]:
        choices = ", ".join(map(str, dict.fromkeys(known)))
        raise InputError(f"--{option} {unknown[0]}: not in these results. Choose from {choices}.")


def report_rows(views: list[View]) -> pd.DataFrame:
    """One row for each experiment, system, objective, metric and k."""
    rows = []
    for view in views:
        experiment = view.experiment
        tests = {m: seed_tests(experiment, m, view.baseline) for m in view.measures}
        for name, measure in product(view.systems, view.measures):
            if not (values := experiment.scores[measure].get(name)):
                continue
            row = [experiment.name, name, *measure, len(values), *mean_and_std(values.values())]
            if name in tests[measure]:
                baseline, test, p_holm = tests[measure][name]
                interval = test.value - test.margin, test.value + test.margin
                row += [baseline, test.value, *interval, test.p_value, p_holm]
            rows.append(dict(zip(CSV_COLUMNS, row, strict=False)))
    return pd.DataFrame(rows, columns=CSV_COLUMNS)
