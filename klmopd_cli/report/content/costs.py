"""What each system cost to make, with the stages that it cannot do without."""

from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.document import TextTable
from klmopd_cli.results.schema import TEACHERS_PRETRAINING
from klmopd_cli.spec.systems import JOINT_SFT, Kind, system


def cost_table(view: View) -> TextTable | None:
    experiment = view.experiment
    if (timings := experiment.frames.get("timings")) is None:
        return None
    seconds = dict(timings.groupby(["stage", "arm"])["seconds"].mean())

    def spent(*stages: str, by: str | None = None) -> float:
        return sum(
            s for (stage, name), s in seconds.items() if stage in stages and by in (None, name)
        )

    teaching = ["teachers", "calibration"] if (timings["stage"] == "teacher").any() else []
    header = ["system", "IDs and pretraining", *teaching, "own training", "total", "scoring"]
    rows = []
    for name in view.systems:
        if not any(timed == name for _, timed in seconds):
            continue
        is_arm = name in experiment.arms and name != JOINT_SFT
        pretraining = spent("pretrain")
        if system(name).kind is Kind.TEACHER:
            pretraining = spent(TEACHERS_PRETRAINING) or pretraining
        parts = [0 if name in experiment.baselines else spent("read", "tokenize") + pretraining]
        if teaching:
            parts.append(spent(TEACHERS_PRETRAINING, "teacher") if is_arm else 0)
            parts.append(spent("calibrate") if is_arm and system(name).calibrated else 0)
        parts.append(spent("teacher", "distill", "baseline", by=name))
        rows.append(
            [name, *(f"{s:,.1f}" for s in (*parts, sum(parts), spent("evaluate", by=name)))]
        )
    caption = "Mean seconds per seed. A shared stage counts in full for each system that needs it."
    return TextTable("Cost", header, [rows], caption) if rows else None
