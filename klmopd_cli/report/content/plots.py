"""Which plots an experiment has, and what each one draws."""

from collections.abc import Iterator
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from klmopd_cli.report.analysis.experiment import Measure
from klmopd_cli.report.analysis.statistics import mean_and_std
from klmopd_cli.report.analysis.view import Difference, View
from klmopd_cli.report.content.costs import PARTS, costs
from klmopd_cli.report.content.panel import COLOURS, Plot, row_style, shorten
from klmopd_cli.spec.systems import BASELINES


def plots(view: View) -> Iterator[Plot]:
    """Every plot that the experiment's files allow."""
    experiment = view.experiment
    # Apart, since gaps to the reference rows would dwarf those between arms.
    for name, group in view.differences.items():
        caption = "With 95% intervals. Right of zero, the first-named row is ahead."
        draw = partial(_differences, group, experiment.primary)
        title = f"{name.capitalize()} in {experiment.primary}"
        yield Plot("Differences", name, title, caption, draw, 1.2 + 0.36 * len(group))
    yield from _trade_offs(view)
    if (calibration := experiment.frames.get("calibration")) is not None and len(calibration):
        caption = "Each teacher's frozen share of the loss; means over seeds."
        draw = partial(_calibration, calibration)
        yield Plot("Training", "calibration", "Calibration weights by position", caption, draw)
    yield from _curves(view)
    if not (seconds := costs(view)).empty:
        caption = "Means over seeds, with the shared stages that each row needs."
        draw = partial(_cost, seconds)
        yield Plot("Cost", "cost", "Time to train", caption, draw, 1.2 + 0.22 * len(seconds))


def _differences(differences: list[Difference], measure: Measure | None, axes: Axes) -> None:
    means = [pair.test.difference for pair, _ in differences]
    intervals = {
        "over seeds": [(pair.test.ci_low, pair.test.ci_high) for pair, _ in differences],
        "over users": [users or (float("nan"),) * 2 for _, users in differences],
    }
    axes.axvline(0, color="0.5", linewidth=0.8)
    for shift, colour, (label, ends) in zip(
        (-0.13, 0.13), COLOURS, intervals.items(), strict=False
    ):
        for y, (low, high) in enumerate(ends):
            axes.plot([low, high], [y + shift] * 2, color=colour, linewidth=2)
        if label == "over seeds" or any(users for _, users in differences):
            heights = [y + shift for y in range(len(means))]
            axes.plot(means, heights, "o", color=colour, markersize=4, label=label, gid="series")
    names = [f"{shorten(pair.row)}\nvs {shorten(pair.baseline)}" for pair, _ in differences]
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"difference in {measure}")
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _trade_offs(view: View) -> Iterator[Plot]:
    experiment = view.experiment
    k = experiment.primary.k if experiment.primary else 0
    measures = [Measure(name, "recall", k) for name in experiment.objectives]
    measures = [
        m for m in measures if m in experiment.scores and view.allows(objective=m.objective)
    ]
    # The first objective against each other one: all pairs would grow with the square.
    for y in measures[1:]:
        x = measures[0]
        rows = [r for r in view.rows if r in experiment.scores[x] and r in experiment.scores[y]]
        models = [row for row in rows if row not in BASELINES]
        name, title = (
            f"trade-off-{x.objective}-{y.objective}",
            f"{y.objective} against {x.objective}",
        )
        caption = "Means over seeds. Up and to the right is better."
        if rows:
            draw = partial(_trade_off, view, x, y, rows)
            yield Plot("Trade-off", name, title, caption, draw, 4.4)
        if 1 < len(models) < len(rows):
            draw = partial(_trade_off, view, x, y, models)
            yield Plot("Trade-off", f"{name}-models", f"{title}, models only", caption, draw, 4.4)


def _trade_off(view: View, x: Measure, y: Measure, rows: list[str], axes: Axes) -> None:
    for row in rows:
        point = [mean_and_std(view.experiment.scores[m][row].values())[0] for m in (x, y)]
        axes.plot(*point, linestyle="", markersize=7, alpha=0.85, **row_style(view, row))
    axes.set(xlabel=shorten(str(x), 50), ylabel=shorten(str(y), 50))
    axes.xaxis.set_major_locator(MaxNLocator(5))


def _calibration(calibration: pd.DataFrame, axes: Axes) -> None:
    weights = calibration.pivot_table("weight", "position", "teacher", sort=False).sort_index()
    below = weights.cumsum(axis=1) - weights
    for i, teacher in enumerate(weights):
        colour = COLOURS[i % len(COLOURS)]
        bars = axes.bar(weights.index, weights[teacher], bottom=below[teacher], color=colour)
        bars.set_label(teacher)
        if len(weights) <= 8:
            axes.bar_label(bars, fmt="{:.0%}", label_type="center", color="white", fontsize=8)
    axes.set(xlabel="position in the semantic ID", ylabel="weight", xticks=weights.index)
    axes.yaxis.set_major_formatter(PercentFormatter(1))


def _curves(view: View) -> Iterator[Plot]:
    if (curves := view.experiment.frames.get("curves")) is None:
        return
    curves = curves[curves["arm"].isin(view.rows)]
    quantity, stage = curves["quantity"], curves["stage"]
    wanted = [
        ("loss-pretrain", "Pretraining loss", "pretrain", "loss"),
        ("loss-teachers", "The teachers' losses", "teacher", "loss"),
        ("loss-distill", "Each arm's own loss", "distill", "loss"),
        *(
            (f"kl-{name}", f"KL to the {name} teacher", "distill", f"kl/{name}")
            for name in view.experiment.objectives
            if view.allows(objective=name)
        ),
    ]
    for name, title, own_stage, own_quantity in wanted:
        if len(chosen := curves[(stage == own_stage) & (quantity == own_quantity)]):
            unit = "loss" if own_quantity == "loss" else "KL(student || teacher), nats"
            draw = partial(_lines, view, chosen, "step", unit, marked=False)
            yield Plot("Training", name, title, "Means over seeds.", draw)
    if len(chosen := curves[quantity.str.fullmatch(r"prefix_recall/\d+")]):
        chosen = chosen.assign(step=chosen["quantity"].str.rpartition("/")[2].astype(int))
        caption = "The joint share of targets whose ID prefix is still in the beam."
        draw = partial(_lines, view, chosen, "position in the semantic ID", "recall", marked=True)
        yield Plot("Where items get lost", "prefix-recall", "Recall by ID position", caption, draw)


def _lines(view: View, curves: pd.DataFrame, x: str, y: str, axes: Axes, marked: bool) -> None:
    means = curves.pivot_table("value", "step", "arm")
    for row in (row for row in view.rows if row in means):
        line = means[row].dropna()
        size = 4 if marked or len(line) == 1 else 0
        axes.plot(line.index, line, linewidth=1.2, markersize=size, **row_style(view, row))
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _cost(seconds: pd.DataFrame, axes: Axes) -> None:
    parts = seconds[PARTS]
    before = parts.cumsum(axis=1) - parts
    for part, colour in zip(PARTS, ["0.75", *COLOURS], strict=False):
        axes.barh(range(len(parts)), parts[part], left=before[part], color=colour, label=part)
    axes.set_yticks(range(len(parts)), map(shorten, parts.index), fontsize=8)
    axes.set(xlabel="seconds per seed", ylim=(len(parts) - 0.4, -0.6))
