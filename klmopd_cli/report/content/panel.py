"""One small panel, sized for a phone and a paper's column alike, and how systems look in it."""

import io
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.container import BarContainer
from matplotlib.figure import Figure

from klmopd_cli.report.analysis.view import View
from klmopd_cli.spec.systems import Kind, system
from klmopd_cli.text import printable

STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 8,
    "text.parse_math": False,  # a `$` in a name is a dollar sign
    "svg.fonttype": "none",
    "svg.hashsalt": "klmopd",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}
UNDATED = {"svg": ("Creator", "Date", "Format", "Type"), "pdf": ("CreationDate",)}
COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"),  # Okabe and Ito's
    *("#7b3294", "#8c6d31", "#a6b82a", "#b2182b"),
)
MARKERS = {Kind.INITIAL: "s", Kind.FINE_TUNED: "D"}
BASELINE_MARKERS = "x+1234*"
LONGEST_NAME = 28


@dataclass(frozen=True)
class Plot:
    section: str
    name: str
    title: str
    caption: str
    draw: Callable[[Axes], None]
    height: float = 3.9

    def render(self, kind: str, heading: str = "") -> bytes:
        with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has more fonts
            figure = Figure(figsize=(4.6, self.height), layout="constrained")
            axes = figure.subplots()
            self.draw(axes)
            if heading:
                figure.suptitle(textwrap.fill(printable(heading), 80), fontsize=7)
            _legend(figure, axes)
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, metadata=dict.fromkeys(UNDATED[kind]))
        return buffer.getvalue()


def _legend(figure: Figure, axes: Axes) -> None:
    """Handles are listed here, since matplotlib would skip a name that starts with `_`."""
    bars = [each for each in axes.containers if isinstance(each, BarContainer)]
    handles: list[Any] = [*bars, *(line for line in axes.lines if line.get_gid() == "series")]
    if not handles:
        return
    labels = [shorten(handle.get_label()) for handle in handles]
    columns = 3 if max(map(len, labels)) <= 17 else 2
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1)


def system_style(view: View, name: str) -> dict[str, Any]:
    """One colour and marker for a system, the same in each of an experiment's plots."""
    experiment, kind = view.experiment, system(name).kind
    if name in experiment.baselines:
        marker = BASELINE_MARKERS[experiment.baselines.index(name) % len(BASELINE_MARKERS)]
        return {"color": "0.35", "marker": marker}
    if kind in MARKERS:
        return {"color": "0.1", "marker": MARKERS[kind]}
    if kind is Kind.TEACHER:
        teachers = [each for each in experiment.systems if system(each).kind is kind]
        colour = COLOURS[teachers.index(name) % len(COLOURS)]
        return {"color": colour, "marker": "^", "markerfacecolor": "none"}
    return {"color": COLOURS[experiment.arms.index(name) % len(COLOURS)], "marker": "o"}


def shorten(name: str, limit: int = LONGEST_NAME) -> str:
    """A long name loses its middle, since versions of one arm differ at the end."""
    name = printable(name)
    return name if len(name) <= limit else f"{name[: limit // 2]}…{name[1 - limit // 2 :]}"
