"""Experiments scored on the same rows, compared by the settings in which they differ."""

import json
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from klmopd_cli.report.analysis.experiment import Experiment
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.tables import mean_cells
from klmopd_cli.report.document import Block, Heading, Table
from klmopd_cli.spec.systems import BASELINES, is_reference

MOST_SETTINGS = 3  # with more, the experiments' names are the shorter label


def sweep_blocks(views: list[View]) -> list[Block]:
    sweeps: dict[Hashable, list[View]] = defaultdict(list)
    siblings: dict[str, dict[Hashable, str]] = defaultdict(dict)
    for view in views:
        basis = _basis(view.experiment)
        sweeps[basis].append(view)
        siblings[_family_name(view.experiment)].setdefault(basis, view.experiment.name)
    blocks = [block for sweep in sweeps.values() if len(sweep) > 1 for block in _sweep(sweep)]
    for family, names in siblings.items():
        if len(names) > 1:
            note = "Their data, windows, importances or cutoffs differ, or are not recorded."
            blocks += [Heading(f"Not ranked: {family}", ", ".join(names.values())), note]
    return blocks


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _family_name(experiment: Experiment) -> str:
    return experiment.name.partition("+")[0]


def _basis(experiment: Experiment) -> Hashable:
    """Equal for experiments whose primary metric is one and the same quantity."""
    primary, record = experiment.primary, experiment.record
    if primary is None:
        return experiment.name
    if "digest" in record.data:
        importance = frozenset(record.importance.items())
        return str(record.data["digest"]), importance, experiment.window, primary
    # Piped rows carry no digest, but the simple rules' scores depend on the data alone.
    scores = experiment.scores[primary]
    rules = tuple(min(scores[rule].values()) for rule in BASELINES if rule in scores)
    return (
        (_family_name(experiment), rules, experiment.window, primary) if rules else experiment.name
    )


def _sweep(views: list[View]) -> list[Block]:
    settings = [view.experiment.record.settings for view in views]
    keys = [
        key
        for key in dict.fromkeys(key for own in settings for key in own)
        if any(own.get(key) != settings[0].get(key) for own in settings)
    ]
    labels = [[own.get(key, "default") for key in keys] for own in settings]
    header = keys
    if len(keys) > MOST_SETTINGS or len(set(map(str, labels))) < len(views):
        header, labels = ["experiment"], [[view.experiment.name] for view in views]
    # Numbers in their own order, so that 100 follows 50.
    order = sorted(
        range(len(views)),
        key=lambda i: [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in labels[i]],
    )
    experiments = [views[i].experiment for i in order]
    scores = [e.scores[e.primary] for e in experiments if e.primary]
    shown = dict.fromkeys(row for view in views for row in view.rows)
    arms = [row for row in shown if not is_reference(row)] or list(shown)
    cells = mean_cells([[own.get(arm, {}).values() for own in scores] for arm in arms])
    rows = [
        [*map(setting_text, labels[i]), str(len(experiment.seeds)), *row]
        for i, experiment, row in zip(order, experiments, cells, strict=True)
    ]
    first = experiments[0]
    contexts = [experiment.context.split(", ") for experiment in experiments]
    shared = [fact for fact in contexts[0] if all(fact in context for context in contexts)]
    caption = "Means over seeds. Bold: best, which is not a test."
    title = f"{first.primary} by {', '.join(header)}"
    if first.window != "validation":
        title += f" ({first.window or 'unknown'} window: unfit for choosing settings)"
        caption += " To choose, repeat the sweep with --set evaluation.window=validation."
    return [
        Heading(
            f"Sweep: {', '.join(dict.fromkeys(map(_family_name, experiments)))}", ", ".join(shared)
        ),
        Table(title, [*header, "seeds", *arms], [rows], caption, labels=len(header)),
    ]
