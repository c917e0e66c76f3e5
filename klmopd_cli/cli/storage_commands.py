"""`klmopd storage` and `clean`."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import Format, resolve_format, say, write_rows
from klmopd_cli.errors import InputError

logger = logging.getLogger(__name__)


def storage(out: o.Out = o.RESULTS, format: o.OutputFormat = None) -> None:
    """Show what is stored, and how large it is."""
    from rich.filesize import decimal

    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.results import housekeeping

    terminal(quiet=False)
    rows = housekeeping.storage(out)
    if resolve_format(format) is Format.table:
        rows.loc[len(rows)] = ["total", "", rows["files"].sum(), rows["bytes"].sum()]
        rows["size"] = rows.pop("bytes").map(decimal)
    write_rows(rows, resolve_format(format))


def clean(
    experiments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[EXPERIMENT...]", help="Without one, it asks.", show_default=False),
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Clean every experiment, without asking.")
    ] = False,
    out: o.Out = o.RESULTS,
    quiet: o.Quiet = False,
) -> None:
    """Delete stored models and other stage outputs. Results stay."""
    from rich.filesize import decimal

    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.results import housekeeping

    if experiments and everything:
        raise InputError("give either experiments or --all, not both")
    terminal(quiet)
    names = [_experiment_name(each, out) for each in experiments or ()]
    paths = housekeeping.deletable(out, names)
    if not names and not everything and not _confirmed(out):
        logger.info("Nothing was deleted")
        return
    logger.info(f"Freed {decimal(housekeeping.delete(paths))}. The results are untouched")


def _experiment_name(given: str, out: Path) -> str:
    """A path must lead into `out`, or a namesake there would be cleaned instead."""
    path = Path(given)
    if len(path.parts) > 1 and path.parent.resolve() != out.resolve():
        raise InputError(f"{given} is not in {out}; add --out {path.parent}")
    return path.name


def _confirmed(out: Path) -> bool:
    from rich.filesize import decimal

    from klmopd_cli.results import housekeeping

    rows = housekeeping.storage(out)
    sizes = rows[rows["kind"] != "results"].groupby("experiment")[["files", "bytes"]].sum()
    say(f"The stored models and other stage outputs in {out}:{'' if len(sizes) else ' none'}")
    for name, files, size in sizes.itertuples():
        say(f"  {name}: {files:,} files, {decimal(size)}")
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("nothing was deleted. Name the experiments to clean, or give --all")
    say("A model can be trained again only while you have its log and spec.")
    return typer.confirm("Delete them all?", err=True)
