"""Which plots an experiment has, and what each one draws."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from klmopd_cli.report.analysis.comparison import Comparison
from klmopd_cli.report.analysis.experiment import Measure
from klmopd_cli.report.analysis.statistics import Estimate
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.front_plots import front_plots
from klmopd_cli.report.content.panel import COLOURS, Plot, shorten, system_style
from klmopd_cli.report.content.trade_off import trade_off_plots
from klmopd_cli.spec.systems import JOINT_SFT
from klmopd_cli.spec.training import HELD_OUT_LOSS


def plots(view: View) -> Iterator[Plot]:
    """Every plot that the experiment's files allow."""
    experiment, lines = view.experiment, view.shown_comparisons
    # Apart, since the gap to a baseline would dwarf those between arms.
    groups = {
        "differences": [line for line in lines if line.against in experiment.arms],
        "standings": [line for line in lines if line.against not in experiment.arms],
    }
    for name, group in groups.items():
        if group:
            caption = "With 95% intervals. Right of zero, the first-named system is ahead."
            draw = partial(_differences, group, experiment.primary)
            title = f"{name.capitalize()} in {experiment.primary}"
            yield Plot("Differences", name, title, caption, draw, 1.2 + 0.36 * len(group))
    yield from trade_off_plots(view)
    yield from front_plots(view)
    if (calibration := experiment.frames.get("calibration")) is not None and len(calibration):
        caption = "Each teacher's frozen share of the loss; means over seeds."
        draw = partial(_calibration, calibration)
        yield Plot("Training", "calibration", "Calibration weights by position", caption, draw)
    yield from _curves(view)


def _differences(lines: list[Comparison], measure: Measure | None, axes: Axes) -> None:
    axes.axvline(0, color="0.5", linewidth=0.8)
    intervals: list[tuple[str, float, str, list[Estimate | None]]] = [
        ("over seeds", -0.13, COLOURS[0], [line.by_seeds for line in lines]),
        ("over users and seeds", 0.13, COLOURS[1], [line.by_users for line in lines]),
    ]
    for label, shift, colour, estimates in intervals:
        if points := [(e.value, y + shift, e.margin) for y, e in enumerate(estimates) if e]:
            xs, ys, margins = np.transpose(points)
            axes.hlines(ys, xs - margins, xs + margins, color=colour, linewidth=2)
            axes.plot(xs, ys, "o", color=colour, markersize=4, label=label, gid="series")
    names = [f"{shorten(line.system)}\nvs {shorten(line.against)}" for line in lines]
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel=f"difference in {measure}")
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
    curves = curves[curves["arm"].isin(view.systems)]
    quantity, stage = curves["quantity"], curves["stage"]
    is_loss, is_plain = quantity.isin(["loss", HELD_OUT_LOSS]), curves["arm"] == JOINT_SFT
    wanted = [
        ("loss-pretrain", "Pretraining loss", is_loss & (stage == "pretrain")),
        ("loss-teachers", "The teachers' losses", is_loss & (stage == "teacher")),
        # Apart from the arms, whose losses are divergences and far smaller.
        (f"loss-{JOINT_SFT}", f"The loss of {JOINT_SFT}", is_loss & is_plain),
        ("loss-distill", "Each arm's loss", is_loss & (stage == "distill") & ~is_plain),
        *(
            (f"kl-{o}", f"KL to the {o} teacher", (stage == "distill") & (quantity == f"kl/{o}"))
            for o in view.experiment.objectives
            if view.allows(objective=o)
        ),
    ]
    for name, title, is_wanted in wanted:
        if len(chosen := curves[is_wanted]):
            unit = "loss" if name.startswith("loss") else "KL(student || teacher), nats"
            caption = "Means over seeds."
            if (chosen["quantity"] == HELD_OUT_LOSS).any():
                caption += (
                    " Dashed: on held-out rows; if that rises, the model overfits. Seeds that "
                    "stop at different steps have a line each."
                )
            draw = partial(_lines, view, chosen, "step", unit, marked=False)
            yield Plot("Training", name, title, caption, draw)
    if len(chosen := curves[quantity.str.fullmatch(r"prefix_recall/\d+")]):
        chosen = chosen.assign(step=chosen["quantity"].str.rpartition("/")[2].astype(int))
        caption = "The joint share of targets whose ID prefix is still in the beam."
        draw = partial(_lines, view, chosen, "position in the semantic ID", "recall", marked=True)
        yield Plot("Where items get lost", "prefix-recall", "Recall by ID position", caption, draw)


def _lines(view: View, curves: pd.DataFrame, x: str, y: str, axes: Axes, marked: bool) -> None:
    for name in view.systems:
        own = curves[curves["arm"] == name]
        for is_held_out, rows in own.groupby(own["quantity"] == HELD_OUT_LOSS):
            seeds = rows.pivot_table("value", "step", "seed")
            # A mean would jump at the step where one seed stopped early.
            is_ragged = seeds.isna().any(axis=None)
            lines = [seeds[seed].dropna() for seed in seeds] if is_ragged else [seeds.mean(axis=1)]
            style = system_style(view, name)
            style["linestyle"] = "--" if is_held_out else "-"
            label = f"{name}, held out" if is_held_out else name
            for line in lines:
                size = 4 if marked or len(line) == 1 else 0
                gid = "series" if line is lines[0] else None
                axes.plot(line, linewidth=1.2, markersize=size, label=label, gid=gid, **style)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
