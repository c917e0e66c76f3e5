"""The plots of one objective's recall against another's."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from klmopd_cli.report.analysis.comparison import recall_estimate
from klmopd_cli.report.analysis.statistics import Estimate, over_seeds
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.panel import Plot, shorten, system_style
from klmopd_cli.spec.systems import is_student

Points = dict[str, list[Estimate]]  # each system's x and y


def trade_off_plots(view: View) -> Iterator[Plot]:
    experiment = view.experiment
    objectives = [o for o in experiment.objectives if view.allows(objective=o)]
    # The first objective against each other one: all pairs would grow with the square.
    for y in objectives[1:]:
        pair = objectives[0], y
        systems = [s for s in view.systems if all(s in experiment.recalls(o) for o in pair)]
        students = [s for s in systems if is_student(s) and s not in experiment.baselines]
        name, title = f"trade-off-{pair[0]}-{y}", f"{y} against {pair[0]}"
        if systems:
            points = {s: [recall_estimate(experiment, s, o) for o in pair] for s in systems}
            noise = "seeds and users" if experiment.user_totals else "seeds"
            caption = f"Means, with 95% intervals over {noise}. Up and to the right is better."
            yield Plot("Trade-off", name, title, caption, partial(_draw, view, pair, points))
        if 1 < len(students) < len(systems):
            # All systems meet the same users, so that noise would hide how the students differ.
            points = {
                s: [over_seeds(experiment.recalls(o)[s].values()) for o in pair] for s in students
            }
            caption = "Means, with 95% intervals over seeds alone. One seed gives no interval."
            draw = partial(_draw, view, pair, points)
            yield Plot("Trade-off", f"{name}-models", f"{title}, close up", caption, draw)


def _draw(view: View, objectives: tuple[str, str], points: Points, axes: Axes) -> None:
    """Labels stand in a column, in the points' order: beside close points they would overlap."""
    names = sorted(points, key=lambda name: points[name][1].value)
    for name, height in zip(names, (np.arange(len(names)) + 0.5) / len(names), strict=True):
        (x, y), style = points[name], system_style(view, name)
        x_error, y_error = np.nan_to_num([x.margin, y.margin])
        axes.errorbar(x.value, y.value, y_error, x_error, markersize=5, elinewidth=0.8, **style)
        axes.annotate(
            shorten(name, 20),
            (x.value, y.value),
            (1.04, height),
            textcoords="axes fraction",
            color=style["color"],
            fontsize=8,
            verticalalignment="center",
            arrowprops={"arrowstyle": "-", "color": "0.8", "linewidth": 0.5, "relpos": (0, 0.5)},
            zorder=1,
        )
    label_axes(view, objectives, axes)


def label_axes(view: View, objectives: tuple[str, str], axes: Axes) -> None:
    k = view.experiment.primary.k if view.experiment.primary else ""
    x_label, y_label = (f"{shorten(name)} Recall@{k}" for name in objectives)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_major_locator(MaxNLocator(4))
