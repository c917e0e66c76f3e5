"""`klmopd init` and `check`: from a raw log to a spec that makes sense."""

import logging
from typing import Annotated

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import resolve_format, say, write_rows, write_text

logger = logging.getLogger(__name__)


def init(
    log: Annotated[str, typer.Argument(metavar="LOG", help="A file, a folder or a glob.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Settle a key of the spec. Repeatable."),
    ] = None,
    items: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A table that describes the items, or the log again."),
    ] = None,
) -> None:
    """Propose a commented spec for a log."""
    from klmopd_cli.ingest.init.proposal import propose_spec

    write_text(propose_spec(log, overrides or (), say, items))


def check(
    spec: o.SpecArgument = None,
    overrides: o.Overrides = None,
    out: Annotated[str, typer.Option(hidden=True)] = "",  # so that scripts can pass it to all
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Read the spec and the log, train nothing, and show what a study would work with."""
    from klmopd_cli.spec.loading import load_spec

    loaded = load_spec(spec, overrides or ())

    import pandas as pd

    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.ingest.log_reader import read_log
    from klmopd_cli.pipeline.check import preview

    with terminal(quiet).stage(f"reading {loaded.data.label}"):
        log, left_out = read_log(loaded.data, loaded.objectives)
    facts, warnings = preview(loaded, log, left_out)
    write_rows(pd.DataFrame(facts, columns=["fact", "value"], dtype=object), resolve_format(format))
    for warning in warnings:
        logger.warning(warning)
