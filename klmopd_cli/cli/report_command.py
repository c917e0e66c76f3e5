"""`klmopd report`."""

from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from klmopd_cli.cli.options import RESULTS
from klmopd_cli.errors import InputError

if TYPE_CHECKING:
    from klmopd_cli.report.analysis.view import View

NOT_BETTER = 3


class ReportFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"


class PlotFormat(StrEnum):
    pdf = "pdf"
    svg = "svg"


def _filter(name: str, metavar: str = "NAME") -> Any:
    panel = "Filters (repeatable; they change no test or verdict)"
    text = f"Show only this {'cutoff' if name == 'k' else name}."
    flags = ["--k", "-k"] if name == "k" else [f"--{name}"]
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=panel)


def report(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH...]",
            help="A metrics file, an experiment's folder, a folder of those, or - for stdin.",
            show_default=False,
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The folder to read when no PATH is given.")
    ] = RESULTS,
    baseline: Annotated[
        str | None, typer.Option(metavar="NAME", help="Also compare every arm with this system.")
    ] = None,
    format: Annotated[
        ReportFormat | None, typer.Option(help="By default a table on a terminal, else CSV.")
    ] = None,
    paper: Annotated[
        bool, typer.Option("--paper", help="Print only the table of methods by data sets.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a self-contained page with plots.")
    ] = None,
    plots: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Save each plot as a file in this folder.")
    ] = None,
    plot_format: Annotated[PlotFormat, typer.Option(help="For --plots.")] = PlotFormat.pdf,
    require_better: Annotated[
        str | None,
        typer.Option(metavar="ARM", help="Exit with 3 unless ARM gains, and no baseline beats it."),
    ] = None,
    examples: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=100, help="Show the lists of N users' requests."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only errors on stderr.")] = False,
    experiment: Annotated[list[str] | None, _filter("experiment")] = None,
    arm: Annotated[list[str] | None, _filter("arm")] = None,
    objective: Annotated[list[str] | None, _filter("objective")] = None,
    metric: Annotated[list[str] | None, _filter("metric")] = None,
    k: Annotated[list[int] | None, _filter("k", "K")] = None,
) -> None:
    """Summarise results, and compare the arms seed by seed."""
    from klmopd_cli.cli.output import resolve_format, say
    from klmopd_cli.report.analysis.verdicts import check_better
    from klmopd_cli.report.analysis.view import select
    from klmopd_cli.report.reading.paths import read_paths, read_results

    if paper and format in (ReportFormat.csv, ReportFormat.json):
        raise InputError("--paper prints a table. Choose --format table, markdown or latex.")
    given = {"experiment": experiment, "arm": arm, "objective": objective, "metric": metric, "k": k}
    experiments = read_paths(paths) if paths else read_results(out)
    views = select(experiments, baseline, {key: list(v or ()) for key, v in given.items()})
    if examples:
        views = [_with_examples(view, examples) for view in views]
    # Taken from the experiments, since a filter must not hide one in which the arm fails.
    required = [
        check_better(each, require_better, baseline)
        for each in experiments
        if require_better is not None and each.name in (experiment or [each.name])
    ]
    messages = [line for _, line in required]
    if html is not None:
        from klmopd_cli.report.render.page import write_page

        write_page(views, html)
        messages.insert(0, f"Wrote {html}")
    if plots is not None:
        from klmopd_cli.report.render.page import write_plots

        messages.insert(0, f"Wrote {write_plots(views, plots, plot_format)} to {plots}")
    default = ReportFormat.markdown if paper else ReportFormat(resolve_format(None))
    _show(views, format or default, paper, quiet)
    if messages and not quiet:
        say("\n".join(messages))
    if not all(better for better, _ in required):
        raise typer.Exit(NOT_BETTER)


def _with_examples(view: "View", count: int) -> "View":
    from klmopd_cli.pipeline.examples import example_lists

    folder = view.experiment.metadata.folder
    if folder is None:
        raise InputError("--examples needs the experiment's folder, not only its metrics file.")
    return replace(view, examples=example_lists(folder, count))


def _show(views: "list[View]", format: ReportFormat, paper: bool, quiet: bool) -> None:
    from klmopd_cli.cli import output
    from klmopd_cli.report.analysis.view import report_rows
    from klmopd_cli.report.content.diagnostics import example_tables
    from klmopd_cli.report.content.paper import paper_table
    from klmopd_cli.report.content.summary import report_blocks, verdict_blocks
    from klmopd_cli.report.content.sweeps import sweep_blocks
    from klmopd_cli.report.render.markup import to_latex, to_markdown
    from klmopd_cli.report.render.terminal import Screen

    if format in (ReportFormat.csv, ReportFormat.json):
        output.write_rows(report_rows(views), output.Format(format))
        if not quiet:
            blocks = [b for view in views for b in (*verdict_blocks(view), *example_tables(view))]
            output.stderr_console().print(Screen(blocks + sweep_blocks(views)))
        return
    blocks = []
    if not paper:
        blocks = [block for view in views for block in report_blocks(view)] + sweep_blocks(views)
    if paper or format is not ReportFormat.table:
        blocks.append(paper_table(views))
    if format is ReportFormat.table:
        output.stdout_console().print(Screen(blocks))
    else:
        output.write_text((to_latex if format is ReportFormat.latex else to_markdown)(blocks))
