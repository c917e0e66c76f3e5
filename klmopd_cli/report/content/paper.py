"""One table for a paper: methods by data sets."""

from klmopd_cli.report.analysis.comparison import best_baseline, lead
from klmopd_cli.report.analysis.experiment import Measure
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.tables import ROOM_FOR_SPREAD, arrows_of, mean_cells
from klmopd_cli.report.document import TextTable
from klmopd_cli.spec.systems import JOINT_SFT, Kind, system, system_order

LATEX_LABEL = "tab:klmopd"
BEST_TEACHER = "best teacher"  # one row, since each data set has teachers of other names


def paper_table(views: list[View]) -> TextTable:
    """A column for each experiment's primary metric, or for each measure that filters choose."""
    columns = [(view, measure) for view in views for measure in _measures(view)]
    groups = _methods(views)
    names = [name for group in groups for name in group]
    measures = {measure for _, measure in columns}
    spread = len(columns) <= ROOM_FOR_SPREAD
    header, cells = ["method"], []
    for view, measure in columns:
        data_set = view.experiment.name.replace("+", " +")  # lets a long heading wrap
        header.append(data_set if len(measures) == 1 else f"{data_set} {measure}")
        scores, marks = view.experiment.scores[measure], _marks(view, measure)
        means = view.experiment.mean_recalls()
        shown = [name for name in view.systems if name in means]
        teacher = max(filter(_is_teacher, shown), key=means.__getitem__, default="")
        values = [scores.get(teacher if n == BEST_TEACHER else n, {}).values() for n in names]
        column = mean_cells(values, [marks.get(name, "") for name in names], spread)
        cells.append(dict(zip(names, column, strict=True)))
    rows = [[[name, *(column[name] for column in cells)] for name in group] for group in groups]
    rows.append([["seeds", *(_seed_count(view, measure) for view, measure in columns)]])
    title = f"Mean {measures.pop() if len(measures) == 1 else 'scores'} by method and data set"
    caption = _caption(views, spread)
    return TextTable(title, header, [group for group in rows if group], caption, key=LATEX_LABEL)


def _methods(views: list[View]) -> list[list[str]]:
    """The arms, the other generative models, and the baselines."""
    names = sorted({name for view in views for name in view.systems}, key=system_order)
    arms = [name for name in names if any(name in view.experiment.arms for view in views)]
    others = [name for name in names if name not in arms]
    baselines = [name for name in others if any(name in v.experiment.baselines for v in views)]
    models = [
        BEST_TEACHER if _is_teacher(name) else name for name in others if name not in baselines
    ]
    return [arms, list(dict.fromkeys(models)), baselines]


def _is_teacher(name: str) -> bool:
    return system(name).kind is Kind.TEACHER


def _measures(view: View) -> list[Measure]:
    primary = view.experiment.primary
    return view.measures if view.chooses_measures or primary is None else [primary]


def _seed_count(view: View, measure: Measure) -> str:
    counts = [len(values) for values in view.experiment.scores[measure].values()]
    return str(max(counts)) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"


def _marks(view: View, measure: Measure) -> dict[str, str]:
    """The summary's verdicts, so that a paper claims no more than the report does."""
    experiment = view.experiment
    if measure != experiment.primary:
        return {}
    marks = arrows_of(view, measure)
    for symbol, rival in (("†", JOINT_SFT), ("‡", best_baseline(experiment))):
        line = view.comparisons.get((lead(experiment), rival)) if rival else None
        if line and line.detectable:
            winner = line.system if line.difference > 0 else line.against
            marks[winner] = marks.get(winner, "") + symbol
    return marks


def _caption(views: list[View], spread: bool) -> str:
    experiments = [view.experiment for view in views]
    models = list(dict.fromkeys(map(lead, experiments)))
    distilled = " or ".join(name for name in models if name != JOINT_SFT)
    sentences = ["± is the standard deviation over seeds."] if spread else []
    sentences.append(
        "Bold: best. Marks are significant differences in joint recall at the largest cutoff, "
        "with Holm p < 0.05 over seeds and over users."
    )
    if distilled or views[0].baseline:
        other = views[0].baseline or "the arm that it differs from in one thing"
        sentences.append(f"↑ ↓: above or below {other}.")
    if distilled:
        sentences.append(f"†: the winner of {distilled} against {JOINT_SFT}.")
    sentences.append(f"‡: the winner of {' or '.join(models)} against the best baseline.")
    exceptions = {
        "Tested over seeds alone": [e.name for e in experiments if not e.user_totals],
        "Simulated data": [e.name for e in experiments if e.is_simulated],
        "Not known to be the test window": [e.name for e in experiments if e.window != "test"],
        "The arms had unequal tuning": [
            e.name for e in experiments if len({*e.trials.values()}) > 1
        ],
    }
    for each in experiments:
        if each.is_leave_one_out:
            exceptions.setdefault(f"Leave-one-out, with {each.seen_items}", []).append(each.name)
    sentences += [f"{text}: {', '.join(names)}." for text, names in exceptions.items() if names]
    return " ".join(sentences)
