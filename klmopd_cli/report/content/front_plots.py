"""The plots of `ablate --front`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from klmopd_cli.report.analysis.fronts import axis_names, front_pairs, main_point, on_axes
from klmopd_cli.report.analysis.statistics import over_seeds
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.panel import Plot, system_style
from klmopd_cli.report.content.trade_off import label_axes
from klmopd_cli.spec.front import SHARES
from klmopd_cli.spec.systems import system


def front_plots(view: View) -> Iterator[Plot]:
    """The summary's fronts together, then each other beside the one that it is compared with."""
    shown = [name for name in view.experiment.fronts if name in view.systems]
    if not shown:
        return
    judged = {name for pair in front_pairs(view.experiment) for name in pair}
    panels = {"front": judged} | {
        f"front-{name}": {name, system(name).compared_with or name}
        for name in shown
        if name not in judged
    }
    caption = (
        f"Means, with 95% intervals over seeds. A mark grows with {axis_names(view.experiment)[0]}"
        f"'s share in training, from {SHARES[0]} to {SHARES[-1]}. The ring is the model of the "
        "other tables. Up and to the right is better."
    )
    for key, wanted in panels.items():
        if names := [name for name in shown if name in wanted]:
            title = f"Front{'s' if len(names) > 1 else ''} of {', '.join(names)}"
            yield Plot("Fronts", key, title, caption, partial(_draw, view, names))


def _draw(view: View, names: list[str], axes: Axes) -> None:
    experiment = view.experiment
    for name in names:
        seeds, style = experiment.fronts[name], system_style(view, name)
        points = on_axes(experiment, np.array([*seeds.values()]))  # [seed, share, 2]
        margins = np.apply_along_axis(lambda each: over_seeds(each.tolist()).margin, 0, points)
        (x, y), (x_error, y_error) = points.mean(axis=0).T, np.nan_to_num(margins).T
        colour = style["color"]
        axes.errorbar(x, y, y_error, x_error, "none", ecolor=colour, elinewidth=0.8, alpha=0.45)
        axes.plot(x, y, linewidth=1.2, markersize=3, label=name, gid="series", **style)
        axes.scatter(x, y, 50 * np.array(SHARES), zorder=3, **style)
        main = main_point(experiment, name, list(seeds))
        axes.plot(*main, "o", color=colour, markersize=11, markerfacecolor="none")
    label_axes(view, axis_names(experiment), axes)
