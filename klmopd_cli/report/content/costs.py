"""What each model cost to make, with the stages that it cannot do without."""

import pandas as pd

from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.document import Table
from klmopd_cli.spec.systems import BASELINES, is_reference, system

PARTS = ["IDs and pretraining", "teachers", "calibration", "own training"]


def costs(view: View) -> pd.DataFrame:
    """Mean seconds per seed: [row, part]."""
    if (timings := view.experiment.frames.get("timings")) is None:
        return pd.DataFrame()
    seconds = dict(timings.groupby(["stage", "arm"])["seconds"].mean())

    def spent(*stages: str, by: str | None = None) -> float:
        return sum(
            s for (stage, arm), s in seconds.items() if stage in stages and by in (None, arm)
        )

    rows = {}
    for row in view.rows:
        if row not in BASELINES and any(arm == row for _, arm in seconds):
            taught = not is_reference(row)
            rows[row] = [
                spent("read", "tokenize", "pretrain"),
                spent("teacher") * taught,
                spent("calibrate") * system(row).calibrated,
                spent("teacher", "distill", by=row),
                spent("evaluate", by=row),
            ]
    return pd.DataFrame.from_dict(rows, orient="index", columns=[*PARTS, "scoring"])


def cost_table(view: View) -> Table | None:
    frame = costs(view)
    if frame.empty:
        return None
    frame.insert(len(PARTS), "total", frame[PARTS].sum(axis=1))
    rows = [[row, *(f"{s:,.1f}" for s in seconds)] for row, *seconds in frame.itertuples()]
    caption = "Mean seconds per seed. A shared stage counts in full for each row that needs it."
    return Table("Cost", ["arm", *frame.columns], [rows], caption)
