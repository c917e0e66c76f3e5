"""The tables of scores and of differences."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from klmopd_cli.report.analysis.comparison import (
    Comparison,
    arm_pairs,
    relative_change,
    seed_tests,
)
from klmopd_cli.report.analysis.experiment import JOINT, Measure
from klmopd_cli.report.analysis.fronts import axis_names, hypervolumes
from klmopd_cli.report.analysis.statistics import ALPHA, Estimate, mean_and_std
from klmopd_cli.report.analysis.verdicts import bound_text, change_text, p_text
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.document import Best, TextTable, decimals
from klmopd_cli.spec.front import SHARES

SHORT = {"recall": "R", "ndcg": "NDCG", "recall_new": "new", "recall_cold": "cold"}
LEGEND = {
    "recall": "R: recall.",
    "recall_new": "new: recall of items new to the user.",
    "recall_cold": "cold: recall of items with no training row.",
}
ROOM_FOR_SPREAD = 3  # with more columns than this, only the first shows its standard deviation
# The question that a pair of arms settles, and the answer if the first or the second wins.
QUESTIONS = {
    ("kl-mopd", "mopd"): ("Calibrated or equal weights?", "calibrated", "equal"),
    ("forward-kl", "kl-mopd"): ("Forward or reverse KL?", "forward", "reverse"),
    ("dynamic-weights", "kl-mopd"): ("Dynamic or fixed weights?", "dynamic", "fixed"),
    ("pre-averaged", "kl-mopd"): ("Pre-averaged or separate?", "pre-averaged", "separate"),
    ("constant-weights", "kl-mopd"): ("Constant or by position?", "constant", "by position"),
}


def ablation_table(view: View) -> TextTable | None:
    """One row for each question, with each objective's change beside the joint one."""
    experiment, rows = view.experiment, []
    pairs = dict.fromkeys([*arm_pairs(experiment), *arm_pairs(experiment, view.baseline)])
    lines = [view.comparisons[pair] for pair in pairs if pair in view.comparisons]
    for line in lines:
        pair = line.system, line.against
        question, first, second = QUESTIONS.get(pair, (f"{pair[0]} or {pair[1]}?", *pair))
        if line.detectable:
            answer = first if line.difference > 0 else second
        else:
            answer = bound_text(line) if line.judged else "cannot tell"
        changes = [relative_change(experiment, pair, name) for name in experiment.parts]
        joint = arrow(line) + change_text(line, line.difference)
        rows.append([question, answer, joint, *map(percent, changes)])
    if not rows:
        return None
    caption = ["The first option's change against the second. Only the joint one is tested."]
    if any(line.judged and not line.detectable for line in lines):
        caption.append("Within: no detectable difference, and a 95% bound either way.")
    if any(line.judged and line.by_users is None for line in lines):
        caption.append("There is no interval over users: that needs the experiment's folder.")
    header = ["question", "answer", JOINT, *experiment.parts]
    return TextTable("Ablations", header, [rows], " ".join(caption), labels=2)


def scores_table(view: View, everything: bool = False) -> TextTable | None:
    """The largest cutoff's recalls and joint figures, unless the filters choose the columns.

    One objective leaves room for recall and NDCG at every cutoff, as papers give them.
    """
    experiment, measures = view.experiment, view.measures
    primary, tested = experiment.primary, measures
    if primary and not everything and not view.chooses_measures:
        largest = [m for m in measures if m.k == primary.k]
        measures = [m for m in largest if m.metric == "recall" or m.objective == JOINT]
        if len(experiment.objectives) == 1:
            usual = [m for m in view.measures if m in largest or m.metric in ("recall", "ndcg")]
            measures = [m for m in usual if m.objective == JOINT]
        tested = [primary]
    if not measures:
        return None
    columns = [[experiment.scores[m].get(name, {}) for name in view.systems] for m in measures]
    arrows = [arrows_of(view, m) if m in tested else {} for m in measures]
    cells = [
        mean_cells(
            [values.values() for values in column],
            [marks.get(name, "") for name in view.systems],
            spread=i == 0 or len(columns) <= ROOM_FOR_SPREAD,
        )
        for i, (column, marks) in enumerate(zip(columns, arrows, strict=True))
    ]
    header = [f"{m.objective} {SHORT.get(m.metric, m.metric)}@{m.k}" for m in measures]
    counts = [max(map(len, values)) for values in zip(*columns, strict=True)]
    if set(counts) != {len(experiment.seeds)}:
        header, cells = ["seeds", *header], [list(map(str, counts)), *cells]
    caption = ["Mean ± standard deviation over seeds."] if len(experiment.seeds) > 1 else []
    caption += [text for metric, text in LEGEND.items() if metric in {m.metric for m in measures}]
    caption.append("Bold: best.")
    if any(arrows):
        caption.append(f"↑ ↓: detectably above or below {view.baseline or 'the compared arm'}.")
        if tested != [primary]:
            caption.append(f"Outside {primary}, they mean only Holm p < 0.05 over seeds.")
    rows = [list(row) for row in zip(view.systems, *cells, strict=True)]
    return TextTable("Scores", ["system", *header], arms_first(view, rows), " ".join(caption))


def differences_table(view: View) -> TextTable | None:
    if not (lines := view.shown_comparisons):
        return None
    digits = decimals(max(line.level for line in lines))

    def span(estimate: Estimate | None) -> str:
        if estimate is None or math.isnan(estimate.margin):
            return ""
        low, high = estimate.value - estimate.margin, estimate.value + estimate.margin
        return f"{low:+.{digits}f}, {high:+.{digits}f}"

    columns = {
        "system": [line.system for line in lines],
        "against": [line.against for line in lines],
        "mean diff.": [f"{line.difference:+.{digits}f}" for line in lines],
        "95% over seeds": [span(line.by_seeds) for line in lines],
        "95% over users": [span(line.by_users) for line in lines],
        "Holm p": [p_text(line.p_value) if line.judged else "" for line in lines],
    }
    columns = {name: cells for name, cells in columns.items() if any(cells)}
    caption = "Paired over the seeds that both have. Detectable where Holm p < 0.05."
    if all(len(line.seeds) == 1 for line in lines):
        caption = "One seed gives no test, and no interval over seeds."
    elif "95% over users" in columns:
        caption += " The interval over users includes the seeds' noise. p is the larger of the two."
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable(f"Differences in {view.experiment.primary}", list(columns), [rows], caption, 2)


def fronts_table(view: View) -> TextTable | None:
    """Each front's hypervolume, and the joint score of its points."""
    experiment, areas = view.experiment, hypervolumes(view.experiment)
    if not (names := [name for name in view.systems if name in areas]):
        return None
    importance = experiment.metadata.importance
    joint = [  # [system][seed, share]
        np.average([*experiment.fronts[name].values()], axis=-1, weights=[*importance.values()])
        for name in names
    ]
    columns = {"system": names}
    if {len(each) for each in joint} != {len(experiment.seeds)}:
        columns["seeds"] = [str(len(each)) for each in joint]
    columns["hypervolume"] = mean_cells([areas[name].values() for name in names])
    for i, share in enumerate(SHARES):
        columns[str(share)] = mean_cells([each[:, i].tolist() for each in joint], spread=False)
    first, rest = axis_names(experiment)
    caption = (
        f"Hypervolume: the area under the front of {rest} against {first}, from zero. Then "
        f"{experiment.primary}, by {first}'s share in training. Bold: best."
    )
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    return TextTable("Fronts", list(columns), arms_first(view, rows), caption)


def mean_cells(
    column: Sequence[Collection[float]], marks: list[str] | None = None, spread: bool = True
) -> list[str]:
    """Each row's values over seeds as a mean, after its mark. The best mean is a `Best`."""
    figures = [mean_and_std(values) if values else (-math.inf, math.nan) for values in column]
    best = max(mean for mean, _ in figures)
    digits, cells = decimals(best), []
    for i, (mean, std) in enumerate(figures):
        text = f"{marks[i] if marks else ''}{mean:.{digits}f}" if column[i] else ""
        if spread and not math.isnan(std):
            text += f" ± {std:.{digits}f}"
        cells.append(Best(text) if mean == best > 0 and len(column) > 1 else text)
    return cells


def arrows_of(view: View, measure: Measure) -> dict[str, str]:
    """By arm. On the primary metric they are the verdicts; elsewhere only seeds can be tested."""
    if measure == view.experiment.primary:
        lines = map(view.comparisons.get, arm_pairs(view.experiment, view.baseline))
        return {line.system: arrow(line) for line in lines if line and line.detectable}
    tests = seed_tests(view.experiment, measure, view.baseline).items()
    return {name: "↑" if test.value > 0 else "↓" for name, (_, test, p) in tests if p < ALPHA}


def arrow(line: Comparison) -> str:
    if not line.detectable:
        return ""
    return "↑" if line.difference > 0 else "↓"


def percent(change: float) -> str:
    return "" if math.isnan(change) else f"{change:+.1%}"


def arms_first(view: View, rows: list[list[str]]) -> list[list[list[str]]]:
    """Rows that start with a system's name, as a group of arms and a group of the rest."""
    arms = [row for row in rows if row[0] in view.experiment.arms]
    rest = [row for row in rows if row[0] not in view.experiment.arms]
    return [group for group in (arms, rest) if group]
