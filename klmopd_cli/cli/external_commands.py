"""`klmopd requests` and `score`: a model of your own, beside the arms."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import resolve_format, write_rows
from klmopd_cli.errors import InputError

logger = logging.getLogger(__name__)


def requests(
    to: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the files.")],
    spec: o.SpecArgument = None,
    overrides: o.Overrides = None,
    out: Annotated[str, typer.Option(hidden=True)] = "",  # so that scripts can pass it to all
    quiet: o.Quiet = False,
) -> None:
    """Write the training rows, the scored requests and their histories, for a model of your own."""
    from klmopd_cli.spec.loading import load_spec

    loaded = load_spec(spec, overrides or ())

    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.pipeline.external.split_files import write_split

    with terminal(quiet).stage(f"splitting {loaded.data.label}"):
        write_split(loaded, to)


def score(
    spec: o.SpecArgument = None,
    lists: Annotated[
        str | None,
        typer.Argument(
            metavar="[LISTS]",
            help="A file with request,rank,item or user,rank,item, or - for stdin.",
            show_default=False,
        ),
    ] = None,
    name: Annotated[
        str | None,
        typer.Option(
            "--name", metavar="NAME", help="Its name in the results. By default, the file's."
        ),
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Score this exported model instead.")
    ] = None,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Score a model of your own from its lists, and file it as a baseline under every seed."""
    from klmopd_cli.spec.loading import load_spec

    # A lone argument that is not a spec holds lists for the simulated shop.
    if spec and not lists and not model and Path(spec).suffix not in (".yaml", ".yml"):
        spec, lists = None, spec
    source = model or (Path(lists) if lists else None)
    if source is None or (model and lists):
        raise InputError("give either a file of lists or --model DIR: klmopd score SPEC lists.csv")
    if spec == lists == "-":
        raise InputError("only one of SPEC and LISTS can come from standard input")
    loaded = load_spec(spec, overrides or ())

    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.pipeline.external.scoring import Submission, score_external

    if name is None:
        name = source.absolute().name.partition(".")[0]
    submission = Submission(name, source, is_model=model is not None)
    metrics = score_external(loaded, submission, device, out, terminal(quiet))
    write_rows(metrics, resolve_format(format))
