"""What each system cost to make, with the stages that it cannot do without."""

from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.document import TextTable
from klmopd_cli.spec.systems import system

PARTS = ["IDs and pretraining", "teachers", "calibration", "own training"]


def cost_table(view: View) -> TextTable | None:
    experiment = view.experiment
    if (timings := experiment.frames.get("timings")) is None:
        return None
    seconds = dict(timings.groupby(["stage", "arm"])["seconds"].mean())

    def spent(*stages: str, by: str | None = None) -> float:
        return sum(
            s for (stage, name), s in seconds.items() if stage in stages and by in (None, name)
        )

    rows = []
    for name in view.systems:
        if not any(timed == name for _, timed in seconds):
            continue
        is_arm = name in experiment.arms
        parts = [
            0 if name in experiment.baselines else spent("read", "tokenize", "pretrain"),
            spent("teacher") if is_arm else 0,
            spent("calibrate") if is_arm and system(name).calibrated else 0,
            spent("teacher", "distill", "baseline", by=name),
        ]
        rows.append(
            [name, *(f"{s:,.1f}" for s in (*parts, sum(parts), spent("evaluate", by=name)))]
        )
    caption = "Mean seconds per seed. A shared stage counts in full for each system that needs it."
    return (
        TextTable("Cost", ["system", *PARTS, "total", "scoring"], [rows], caption) if rows else None
    )
