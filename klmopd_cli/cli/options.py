"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from klmopd_cli.cli.output import Format

RESULTS = Path("results")

SpecArgument = Annotated[
    str | None,
    typer.Argument(
        metavar="[SPEC]",
        help="A YAML spec, or - for stdin. Without one: the simulated shop.",
        show_default=False,
    ),
]
SeedCount = Annotated[
    int | None,
    typer.Option("--seeds", metavar="N", min=1, max=1000, help="Run the seeds 0 to N-1."),
]
Seeds = Annotated[
    list[int] | None,
    typer.Option("--seed", metavar="S", min=0, max=2**32 - 1, help="Run this seed. Repeatable."),
]
Arms = Annotated[
    list[str] | None,
    typer.Option(
        "--arm",
        metavar="NAME",
        help="An arm, joint-sft, or file.py:function. Repeatable; replaces the default.",
    ),
]
Baselines = Annotated[
    list[str] | None,
    typer.Option(
        "--baseline", metavar="NAME", help="Add a baseline to the default ones, or all. Repeatable."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Change a key of the spec, as a sibling. Repeatable."
    ),
]
Device = Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda, cuda:N or mps.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder of results and stored stages.")]
OutputFormat = Annotated[
    Format | None, typer.Option("--format", help="By default a table on a terminal, else CSV.")
]
Quiet = Annotated[bool, typer.Option("--quiet", help="No progress and no routine messages.")]
Final = Annotated[
    bool, typer.Option("--final", help="The model trained on all rows, which is never scored.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        max=1000,
        help="Run this many seeds at once. By default, what suits the cores, memory and GPUs.",
    ),
]
