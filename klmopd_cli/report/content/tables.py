"""An experiment's summary: its scores, paired differences, final KL and verdicts."""

import math
from collections.abc import Collection

from klmopd_cli.report.analysis.comparison import compare
from klmopd_cli.report.analysis.experiment import JOINT, Measure
from klmopd_cli.report.analysis.statistics import mean_and_std
from klmopd_cli.report.analysis.verdicts import cautions, p_text, verdicts
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.document import Best, Block, Heading, Table
from klmopd_cli.spec.systems import is_reference

SHORT = {"recall": "R", "ndcg": "NDCG", "recall_new": "new"}
LEGEND = {"recall": "R: recall.", "recall_new": "new: recall of items new to the user."}
ROOM_FOR_SPREAD = 3  # with more columns than this, only the first shows its standard deviation


def summary_blocks(view: View) -> list[Block]:
    tables = [scores_table(view), differences_table(view), divergence_table(view)]
    heading, *lines = plain_blocks(view)
    return [heading, *filter(None, tables), *lines]


def plain_blocks(view: View) -> list[Block]:
    experiment = view.experiment
    lines: list[Block] = [*cautions(experiment)]
    if view.baseline is not None:
        lines.append("The lines below compare each arm with its default baseline.")
    return [Heading(experiment.name, experiment.context), *lines, *verdicts(experiment)]


def mean_cells(
    columns: list[list[Collection[float]]], marks: list[list[str]] | None = None
) -> list[list[str]]:
    """Values over seeds, [column, row], as means with each column's best marked: [row, column]."""
    cells = []
    for i, column in enumerate(columns):
        figures = [mean_and_std(values) if values else (-math.inf, math.nan) for values in column]
        best = max(mean for mean, _ in figures)
        digits, texts = _digits(best), []
        for j, (mean, std) in enumerate(figures):
            text = f"{marks[i][j] if marks else ''}{mean:.{digits}f}" if column[j] else ""
            if not math.isnan(std) and (i == 0 or len(columns) <= ROOM_FOR_SPREAD):
                text += f" ± {std:.{digits}f}"
            texts.append(Best(text) if mean == best > 0 and len(column) > 1 else text)
        cells.append(texts)
    return [list(row) for row in zip(*cells, strict=True)]


def scores_table(view: View, everything: bool = False) -> Table | None:
    """The largest cutoff's recalls and joint figures, unless the filters choose the columns."""
    experiment, measures = view.experiment, view.measures
    primary = experiment.primary
    tested = measures
    if primary and not everything and not any(map(view.filters.get, Measure._fields)):
        largest = [m for m in measures if m.k == primary.k]
        measures = [m for m in largest if m.metric == "recall" or m.objective == JOINT]
        tested = [primary]
    if not measures:
        return None
    columns = [[experiment.scores[m].get(row, {}) for row in view.rows] for m in measures]
    marks = [_arrows(view, m) if m in tested else [""] * len(view.rows) for m in measures]
    cells = mean_cells([[values.values() for values in column] for column in columns], marks)
    header = [f"{m.objective} {SHORT.get(m.metric, m.metric)}@{m.k}" for m in measures]
    counts = [max(map(len, values)) for values in zip(*columns, strict=True)]
    if set(counts) != {len(experiment.seeds)}:
        header = ["seeds", *header]
        cells = [[str(count), *row] for count, row in zip(counts, cells, strict=True)]
    caption = ["Mean ± standard deviation over seeds." if len(experiment.seeds) > 1 else ""]
    caption += [text for metric, text in LEGEND.items() if metric in {m.metric for m in measures}]
    caption.append("Bold: best.")
    if any(map(any, marks)):
        scope = " within the column" if len(tested) > 1 else ""
        caption.append(f"↑ ↓: above or below its baseline, with Holm p < 0.05{scope}.")
    rows = [[name, *row] for name, row in zip(view.rows, cells, strict=True)]
    return Table("Scores", ["arm", *header], _arms_first(rows), " ".join(caption).strip())


def differences_table(view: View) -> Table | None:
    if not view.differences:
        return None
    differences = [difference for group in view.differences.values() for difference in group]
    digits = _digits(max(pair.baseline_mean for pair, _ in differences))

    def span(interval: tuple[float, float] | None) -> str:
        known = interval is not None and not math.isnan(interval[0])
        return ", ".join(f"{end:+.{digits}f}" for end in interval or ()) if known else ""

    header = ["arm", "against", "mean diff.", "95% over seeds", "95% over users", "Holm p"]
    groups = [
        [
            [
                pair.row,
                pair.baseline,
                f"{pair.test.difference:+.{digits}f}",
                span((pair.test.ci_low, pair.test.ci_high)),
                span(users),
                "" if math.isnan(pair.p_holm) else p_text(pair.p_holm),
            ]
            for pair, users in group
        ]
        for group in view.differences.values()
    ]
    filled = [i for i in range(len(header)) if any(row[i] for group in groups for row in group)]
    caption = "Paired by seed. Detectable where Holm p < 0.05."
    if all(pair.test.seeds == 1 for pair, _ in differences):
        caption = "One seed gives no test, and no interval over seeds."
    elif any(pair.test.seeds < len(view.experiment.seeds) for pair, _ in differences):
        caption += " Each pair uses only the seeds that both have."
    if any(users for _, users in differences):
        caption += " The interval over users is a bootstrap, with these models fixed."
    return Table(
        f"Differences in {view.experiment.primary}",
        [header[i] for i in filled],
        [[[row[i] for i in filled] for row in group] for group in groups],
        caption,
        labels=2,
    )


def divergence_table(view: View) -> Table | None:
    teachers = view.experiment.objectives
    finals = [view.experiment.final(f"kl/{teacher}") for teacher in teachers]
    rows = [
        [row, *(f"{final[row]:.4f}" if row in final else "" for final in finals)]
        for row in view.rows
        if any(row in final for final in finals)
    ]
    if not rows:
        return None
    caption = "KL(student || teacher) on the student's rollouts, in nats, summed over positions."
    return Table("Final KL to each teacher", ["arm", *teachers], _arms_first(rows), caption)


def _arrows(view: View, measure: Measure) -> list[str]:
    pairs = compare(view.experiment, measure, view.baseline).values()
    arrows = {p.row: "↑" if p.test.difference > 0 else "↓" for p in pairs if p.detectable}
    return [arrows.get(row, "") for row in view.rows]


def _arms_first(rows: list[list[str]]) -> list[list[list[str]]]:
    groups = [[row for row in rows if is_reference(row[0]) == kind] for kind in (False, True)]
    return [group for group in groups if group]


def _digits(level: float) -> int:
    """Decimals that give a score at least three significant digits."""
    return min(8, max(4, 2 - math.floor(math.log10(level)))) if level > 0 else 4
