"""The tables that say why systems differ: slices of recall, the teachers, and example lists."""

from klmopd_cli.report.analysis.comparison import best_baseline, lead, relative_change
from klmopd_cli.report.analysis.experiment import INITIAL, JOINT
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.tables import arms_first, mean_cells, percent
from klmopd_cli.report.document import TextTable
from klmopd_cli.spec.systems import JOINT_SFT, Kind, system

# By their names in `diagnostics.csv`, in the groups in which they are shown.
SLICES = [
    {f"history/{n}": f"history of {n}" for n in ("1-2", "3-5", "6-10", "11-20", "21-50", "51+")},
    {f"popularity/{part}": f"{part} items" for part in ("head", "middle", "tail", "cold")},
    {f"item/{kind}": f"{kind} items" for kind in ("repeated", "new")},
]
LIST_FIGURES = {"coverage": "catalogue coverage", "repeat_slots": "slots that repeat"}
ITEMS_WIDTH = 58  # characters: what 80 columns leave beside a system's name


def slice_tables(view: View, everything: bool = False) -> list[TextTable]:
    """Joint recall of the bottom line's systems, unless filters or `everything` ask for more."""
    experiment, systems = view.experiment, view.systems
    if not everything and not view.filters.get("arm"):
        compared = (lead(experiment), JOINT_SFT, best_baseline(experiment))
        systems = [name for name in systems if name in compared]
    objectives = [JOINT]
    if everything or view.filters.get("objective"):
        known = experiment.objectives if view.filters.get("objective") else experiment.parts
        objectives = [o for o in (JOINT, *known) if view.allows(objective=o)]
    return [table for name in objectives if (table := _slice_table(view, name, systems))]


def _slice_table(view: View, objective: str, systems: list[str]) -> TextTable | None:
    experiment = view.experiment
    if experiment.primary is None or not systems:
        return None
    groups = []
    for slices in SLICES:
        rows = []
        for key, label in slices.items():
            recalls = experiment.diagnostic(f"recall/{key}", objective)
            if recalls.keys() & systems:
                shares = experiment.diagnostic(f"share/{key}", objective).values()
                cells = mean_cells([[recalls[n]] if n in recalls else [] for n in systems])
                rows.append([label, f"{max(shares):.1%}" if shares else "", *cells])
        groups.append(rows)
    figures = {label: experiment.diagnostic(key, objective) for key, label in LIST_FIGURES.items()}
    groups.append(
        [
            [label, "", *(f"{values[name]:.1%}" if name in values else "" for name in systems)]
            for label, values in figures.items()
            if values.keys() & systems
        ]
    )
    if not any(groups):
        return None
    caption = (
        "Means over seeds, untested. Share: of the scored weight. Head, middle and tail items "
        "each hold a third of the training interactions, and cold items none."
    )
    title = f"{experiment.primary._replace(objective=objective)} by slice"
    return TextTable(
        title, ["slice", "share", *systems], [rows for rows in groups if rows], caption
    )


def teachers_table(view: View) -> TextTable | None:
    """What each teacher gives up on the objectives that are not its own."""
    experiment = view.experiment
    objectives = experiment.objectives
    teachers = [name for name in view.systems if system(name).kind is Kind.TEACHER]
    if not teachers or INITIAL not in experiment.systems or not objectives:
        return None
    rows = [
        [name, *(percent(relative_change(experiment, (name, INITIAL), o)) for o in objectives)]
        for name in teachers
    ]
    caption = (
        "Change in mean recall. A sum of reverse KLs pulls the student to the teachers' geometric "
        "mean, so a teacher that is weak on another objective can veto that objective's items."
    )
    return TextTable(f"Teachers against {INITIAL}", ["system", *objectives], [rows], caption)


def divergence_table(view: View) -> TextTable | None:
    teachers = view.experiment.objectives
    finals = [view.experiment.final(f"kl/{teacher}") for teacher in teachers]
    rows = [
        [name, *(f"{final[name]:.4f}" if name in final else "" for final in finals)]
        for name in view.systems
        if any(name in final for final in finals)
    ]
    if not rows:
        return None
    caption = "KL(student || teacher) on the student's rollouts, in nats, summed over positions."
    return TextTable(
        "Final KL to each teacher", ["system", *teachers], arms_first(view, rows), caption
    )


def example_tables(view: View) -> list[TextTable]:
    """One table for each request in `view.examples`."""
    if view.examples is None:
        return []
    tables = []
    for (user, time), lists in view.examples.groupby(["user", "time"], sort=False, dropna=False):
        rows = [
            [name, items if isinstance(items, str) else ", ".join(map(str, items))]
            for name, items in zip(lists["system"], lists["items"], strict=True)
            if name in view.systems or name not in view.experiment.systems  # history and targets
        ]
        title = f"Lists for user {user} at {time}"
        tables.append(TextTable(title, ["system", "items"], [rows], labels=2, widest=ITEMS_WIDTH))
    return tables
