"""The frozen weights on a terminal: each position's split between the teachers, as a bar."""

from pathlib import Path

import numpy as np
import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from klmopd_cli.cli.output import Format, stdout_console, write_rows
from klmopd_cli.results.folder import ExperimentFolder
from klmopd_cli.results.schema import SHARED_STAGES

BAR_WIDTH = 24
# Textures tell the teachers apart where there is no colour.
PENS = (("█", "cyan"), ("░", "magenta"), ("▓", "yellow"), ("▒", "green"))


def show_calibration(path: Path, seeds: list[int], format: Format) -> None:
    folder = ExperimentFolder(path)
    rows = folder.tables()["calibration"]
    if format is not Format.table:
        return write_rows(rows[rows["seed"].isin(seeds)], format)
    for seed in seeds:
        errors = (folder.record(seed, SHARED_STAGES) or {})["standard_errors"]
        caption = f"{path.name}, seed {seed}: {folder.manifest()['data']['label']}"
        table = calibration_table(rows[rows["seed"] == seed].assign(standard_error=errors), caption)
        stdout_console().print(table, "")


def calibration_table(rows: pd.DataFrame, caption: str) -> Table:
    """One seed's rows of `calibration.csv`, with a `standard_error` column."""
    table = Table(
        title=Text(caption, style="bold"),
        title_justify="left",
        caption="discrepancy: mean KL(initial student || teacher) ± its standard error, over "
        f"{rows['prefixes'].iloc[0]:,} sampled prefixes",
        caption_justify="left",
        box=box.HORIZONTALS,
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for name in ("position", "split", "teacher", "weight", "discrepancy"):
        table.add_column(name, justify="left" if name in ("split", "teacher") else "right")
    for position, shares in rows.groupby("position"):
        widths = np.diff(np.rint(shares["weight"].cumsum() * BAR_WIDTH), prepend=0).astype(int)
        pens = [PENS[index % len(PENS)] for index in range(len(shares))]
        bar = Text.assemble(
            *((mark * n, colour) for (mark, colour), n in zip(pens, widths, strict=True))
        )
        for index, row in enumerate(shares.itertuples()):
            mark, colour = pens[index]
            table.add_row(
                *((str(position), bar) if index == 0 else ("", "")),
                Text.assemble((mark, colour), f" {row.teacher}"),
                f"{row.weight:.3f}",
                f"{row.discrepancy:.3g} ± {row.standard_error:.2g}",
            )
    return table
