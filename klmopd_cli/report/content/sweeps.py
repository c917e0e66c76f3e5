"""Experiments scored on the same rows, compared by the settings in which they differ."""

import json
from collections import defaultdict
from collections.abc import Hashable
from typing import Any

from klmopd_cli.report.analysis.experiment import TUNING, Experiment
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.tables import ROOM_FOR_SPREAD, mean_cells
from klmopd_cli.report.document import Block, Heading, TextTable
from klmopd_cli.spec.systems import Kind, system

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
            note = (
                "Their data, windows, importances, cutoffs, handling of seen items or stage "
                "versions differ, or are not recorded."
            )
            blocks += [Heading(f"Not ranked: {family}", ", ".join(names.values())), note]
    return blocks


def setting_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _family_name(experiment: Experiment) -> str:
    return experiment.name.partition("+")[0]


def _basis(experiment: Experiment) -> Hashable:
    """Equal where the primary metric is the same quantity, and only settings can move it."""
    primary, metadata = experiment.primary, experiment.metadata
    if primary is None:
        return experiment.name
    if "digest" in metadata.data:
        return (
            str(metadata.data["digest"]),
            frozenset(metadata.importance.items()),
            bool(metadata.settings.get("evaluation.exclude_seen")),
            json.dumps(metadata.stage_versions, sort_keys=True),
            experiment.window,
            primary,
        )
    # Piped rows do not name their data, but a baseline without a seed scores the same on the same.
    fixed = tuple(
        score
        for name, score in experiment.mean_recalls().items()
        if system(name).kind is Kind.BASELINE
        and system(name).by_default
        and not system(name).seeded
    )
    if not fixed:
        return experiment.name
    return _family_name(experiment), fixed, experiment.window, primary


def _sweep(views: list[View]) -> list[Block]:
    settings = [view.experiment.metadata.settings for view in views]
    keys = [
        key
        for key in dict.fromkeys(key for each in settings for key in each)
        if key.partition(".")[0] != TUNING
        and any(each.get(key) != settings[0].get(key) for each in settings)
    ]
    labels = [[each.get(key, "default") for key in keys] for each in settings]
    header = keys
    if len(keys) > MOST_SETTINGS or len(set(map(str, labels))) < len(views):
        header, labels = ["experiment"], [[view.experiment.name] for view in views]
    # Numbers in their own order, so that 100 follows 50.
    order = sorted(
        range(len(views)),
        key=lambda i: [(v, "") if isinstance(v, int | float) else (0, str(v)) for v in labels[i]],
    )
    experiments = [views[i].experiment for i in order]
    shown = dict.fromkeys(name for view in views for name in view.systems)
    arms = [name for name in shown if any(name in e.arms for e in experiments)] or list(shown)
    spread = len(arms) <= ROOM_FOR_SPREAD
    columns = [
        mean_cells([e.recalls().get(arm, {}).values() for e in experiments], spread=spread)
        for arm in arms
    ]
    caption = "Means over seeds. Bold: best, which is not a test."
    if not experiments[0].metadata.settings:
        columns = [[str(cell) for cell in column] for column in columns]  # no longer `Best`
        caption = "Means over seeds. None is marked best: only folders record stage versions."
    rows = [
        [*map(setting_text, labels[i]), str(len(experiment.seeds)), *row]
        for i, experiment, *row in zip(order, experiments, *columns, strict=True)
    ]
    first = experiments[0]
    contexts = [experiment.context.split(", ") for experiment in experiments]
    shared = [fact for fact in contexts[0] if all(fact in context for context in contexts)]
    title = f"{first.primary} by {', '.join(header)}"
    if first.window != "validation":
        title += f" ({first.window or 'unknown'} window: unfit for choosing settings)"
        caption += " To choose, repeat the sweep with --set evaluation.window=validation."
    return [
        Heading(
            f"Sweep: {', '.join(dict.fromkeys(map(_family_name, experiments)))}", ", ".join(shared)
        ),
        TextTable(title, [*header, "seeds", *arms], [rows], caption, labels=len(header)),
    ]
