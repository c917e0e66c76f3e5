"""The report as files: one self-contained page, or a folder of plots."""

import html
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.costs import cost_table
from klmopd_cli.report.content.diagnostics import (
    divergence_table,
    example_tables,
    slice_tables,
    teachers_table,
)
from klmopd_cli.report.content.panel import Plot
from klmopd_cli.report.content.paper import paper_table
from klmopd_cli.report.content.plots import plots
from klmopd_cli.report.content.summary import verdict_blocks
from klmopd_cli.report.content.sweeps import setting_text, sweep_blocks
from klmopd_cli.report.content.tables import differences_table, fronts_table, scores_table
from klmopd_cli.report.document import Block, Heading, TextTable, counted
from klmopd_cli.report.render.markup import element, to_html
from klmopd_cli.report.render.saving import check_replaceable, save
from klmopd_cli.text import printable


def write_page(views: list[View], path: Path) -> None:
    check_replaceable(path, "html")
    links = [
        f'<a href="#e{i}">{element("span", v.experiment.name)}</a>' for i, v in enumerate(views)
    ]
    links.append('<a href="#all">All experiments</a>')
    parts = [f"<nav>{' '.join(links)}</nav>"] if len(views) > 1 else []
    for i, view in enumerate(views):
        parts += [f'<section id="e{i}">', *_experiment(view), "</section>"]
    if len(views) > 1:
        blocks = [Heading("All experiments", ""), paper_table(views), *sweep_blocks(views)]
        parts.append(f'<section id="all">{_blocks(blocks)}</section>')
    template = Template(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    save(path, "html", template.substitute(body="\n".join(parts)).encode())


def write_plots(views: list[View], folder: Path, kind: str) -> str:
    """Returns how many plots were written, in words."""
    planned = []
    for view in views:
        for plot in plots(view):
            experiment = view.experiment
            name = quote(f"{experiment.name}-{plot.name}", safe="+=@,")
            heading = f"{plot.title}. {experiment.name}: {experiment.context}"
            planned.append((folder / f"{name}.{kind}", plot, heading))
    for path, _, _ in planned:  # all first, so that a refusal leaves no mix of old and new plots
        check_replaceable(path, kind)
    for path, plot, heading in planned:
        save(path, kind, plot.render(kind, heading))
    return counted(len(planned), "plot")


def _experiment(view: View) -> Iterator[str]:
    yield _blocks(verdict_blocks(view))
    panels = {
        key: list(map(_figure, group)) for key, group in groupby(plots(view), lambda p: p.section)
    }
    tables: dict[str, Sequence[TextTable | None]] = {
        "Differences": [differences_table(view)],
        "Trade-off": [scores_table(view), teachers_table(view)],
        "Fronts": [fronts_table(view)],
        "Where recall comes from": slice_tables(view, everything=True),
        "Example lists": example_tables(view),
        "Training": [divergence_table(view)],
        "Where items get lost": [],
        "Cost": [cost_table(view)],
    }
    for section, its_tables in tables.items():
        parts = panels.get(section, [])
        parts += [f'<div class="table">{to_html(table)}</div>' for table in its_tables if table]
        if parts:
            yield f'{element("h3", section)}<div class="panels">{"".join(parts)}</div>'
    yield f"<details><summary>Every metric</summary>{_blocks([scores_table(view, True)])}</details>"
    metadata = view.experiment.metadata
    if metadata.settings:
        facts = [
            _facts("Data", metadata.data),
            _facts("Settings", metadata.settings),
            _runs(metadata.runs),
        ]
        yield f"{element('h3', 'Data and settings')}{_blocks(facts)}"


def _blocks(blocks: Iterable[Block | None]) -> str:
    return "\n".join(to_html(block) for block in blocks if block)


def _figure(plot: Plot) -> str:
    # Inside HTML, an SVG needs neither its XML prologue nor its namespaces.
    svg = plot.render("svg").decode().partition("<svg")[2]
    svg = re.sub(r' xmlns(:xlink)?="[^"]*"', "", svg, count=2)
    return (
        f'<figure>{element("h4", plot.title)}<svg role="img" '
        f'aria-label="{html.escape(printable(plot.title))}"{svg}'
        f"{element('figcaption', plot.caption, 'caption')}</figure>"
    )


def _facts(title: str, facts: dict[str, Any]) -> TextTable:
    rows = [[key, setting_text(value)] for key, value in facts.items() if value is not None]
    return TextTable(title, ["name", "value"], [rows], labels=2)


def _runs(runs: list[dict[str, Any]]) -> TextTable | None:
    if not runs:
        return None
    header = list(dict.fromkeys(key for run in runs for key in run))
    rows = [[setting_text(run.get(key, "")) for key in header] for run in runs]
    return TextTable(
        "Runs", [key.removeprefix("versions.") for key in header], [rows], "", len(header)
    )
