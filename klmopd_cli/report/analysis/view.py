"""The part of an experiment that is shown. Tests always run on the whole of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.comparison import Pair, compare, standings, user_interval
from klmopd_cli.report.analysis.experiment import Experiment, Measure
from klmopd_cli.report.analysis.statistics import mean_and_std

CSV_HEADER = (
    "experiment,arm,objective,metric,k,seeds,mean,std,"
    "baseline,difference,ci_low,ci_high,p_value,p_holm"
)
Filters = dict[str, Sequence[Any]]  # allowed values of experiment, arm, objective, metric and k
Difference = tuple[Pair, tuple[float, float] | None]  # with its interval over users


@dataclass(frozen=True)
class View:
    experiment: Experiment
    baseline: str | None = None
    filters: Filters = field(default_factory=dict)

    def allows(self, **values: object) -> bool:
        return all(value in (self.filters.get(key) or [value]) for key, value in values.items())

    @cached_property
    def rows(self) -> list[str]:
        return [row for row in self.experiment.rows if self.allows(arm=row)]

    @cached_property
    def measures(self) -> list[Measure]:
        return [m for m in self.experiment.measures if self.allows(**m._asdict())]

    @cached_property
    def differences(self) -> dict[str, list[Difference]]:
        """On the primary metric: the rows against their baselines, then the standings."""
        experiment = self.experiment
        if experiment.primary is None:
            return {}
        pairs = compare(experiment, experiment.primary, self.baseline).values()
        families = {
            "differences": pairs,
            "standings": [] if self.baseline else standings(experiment),
        }
        shown = {
            name: [(p, user_interval(experiment, p)) for p in family if p.row in self.rows]
            for name, family in families.items()
        }
        return {name: group for name, group in shown.items() if group}


def select(experiments: list[Experiment], baseline: str | None, filters: Filters) -> list[View]:
    """A view of each experiment that the filters leave something of."""
    _require("experiment", filters.get("experiment", ()), [e.name for e in experiments])
    chosen = [e for e in experiments if View(e, baseline, filters).allows(experiment=e.name)]
    rows = [row for experiment in chosen for row in experiment.rows]
    _require("baseline", [] if baseline is None else [baseline], rows)
    _require("arm", filters.get("arm", ()), rows)
    for key in Measure._fields:
        _require(key, filters.get(key, ()), [getattr(m, key) for e in chosen for m in e.measures])
    views = [
        view
        for view in (View(experiment, baseline, filters) for experiment in chosen)
        if any(row in view.experiment.scores[m] for m in view.measures for row in view.rows)
    ]
    if not views:
        raise InputError("No row passes all of these filters together. Leave one out.")
    return views


def _require(option: str, wanted: Sequence[Any], known: list[Any]) -> None:
    for value in wanted:
        if value not in known:
            choices = ", ".join(map(str, dict.fromkeys(known)))
            raise InputError(f"--{option} {value}: not in these results. Choose from {choices}.")


def report_rows(views: list[View]) -> pd.DataFrame:
    """One row for each experiment, arm, objective, metric and k."""
    records = []
    for view in views:
        experiment = view.experiment
        pairs = {m: compare(experiment, m, view.baseline) for m in view.measures}
        for row in view.rows:
            for measure in view.measures:
                if not (values := experiment.scores[measure].get(row)):
                    continue
                mean, std = mean_and_std(values.values())
                record = {"experiment": experiment.name, "arm": row, **measure._asdict()}
                if pair := pairs[measure].get(row):
                    record |= pair.test._asdict()
                    record |= {"baseline": pair.baseline, "p_holm": pair.p_holm}
                records.append(record | {"seeds": len(values), "mean": mean, "std": std})
    return pd.DataFrame(records, columns=CSV_HEADER.split(","))
