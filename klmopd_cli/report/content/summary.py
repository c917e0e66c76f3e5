"""What the text of a report holds, in order."""

from klmopd_cli.report.analysis.cautions import cautions
from klmopd_cli.report.analysis.verdicts import bottom_line
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.diagnostics import divergence_table, example_tables, slice_tables
from klmopd_cli.report.content.tables import (
    ablation_table,
    differences_table,
    fronts_table,
    scores_table,
)
from klmopd_cli.report.document import Block, Heading


def verdict_blocks(view: View) -> list[Block]:
    """The opening of every form of the report. No filter changes it."""
    experiment = view.experiment
    heading = Heading(experiment.name, experiment.context)
    blocks = [heading, *bottom_line(experiment, view.comparisons), ablation_table(view)]
    return [*filter(None, blocks), *cautions(experiment)]


def summary_blocks(view: View) -> list[Block]:
    """What `train` and `ablate` end with."""
    return [*verdict_blocks(view), *filter(None, [scores_table(view), fronts_table(view)])]


def report_blocks(view: View) -> list[Block]:
    tables = [differences_table(view), *slice_tables(view), divergence_table(view)]
    return [*summary_blocks(view), *filter(None, tables), *example_tables(view)]
