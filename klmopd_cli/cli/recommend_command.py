"""`klmopd recommend`."""

import json
import logging
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import Format, resolve_format, write_rows, write_text
from klmopd_cli.errors import InputError
from klmopd_cli.spec.systems import BASELINES, JOINT_SFT, is_reference

if TYPE_CHECKING:
    import pandas as pd

    from klmopd_cli.progress import Show

logger = logging.getLogger(__name__)


def recommend(
    spec: o.SpecArgument = None,
    histories: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Users' whole histories in the log's format, or -. By default the spec's log.",
        ),
    ] = None,
    k: Annotated[int, typer.Option("-k", min=1, max=100_000, help="Items for each user.")] = 10,
    model: Annotated[
        Path | None, typer.Option(metavar="DIR", help="An export, or an experiment's folder.")
    ] = None,
    arm: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="By default kl-mopd, or joint-sft with one objective."),
    ] = None,
    seed: Annotated[int | None, typer.Option(metavar="S", help="Its seed; 0 by default.")] = None,
    exclude_seen: Annotated[
        bool | None,
        typer.Option(
            "--exclude-seen/--no-exclude-seen",
            help="Leave out the items in the user's history. By default, as the model was scored.",
            show_default=False,
        ),
    ] = None,
    only: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Keep to these items, one to a line.")
    ] = None,
    final: Annotated[
        bool | None,
        typer.Option(
            "--final/--no-final",
            help="The model trained on all rows, or the scored one. By default the first, if any.",
            show_default=False,
        ),
    ] = None,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """List each user's top items, by their original IDs. Never trains."""
    if model and (spec or overrides or final is not None):
        raise InputError("--model holds its own settings; give no SPEC, --set or --final with it")
    if model and not histories:
        raise InputError("--model needs --histories FILE: the rows of the users to serve")
    if [spec, histories, str(only)].count("-") > 1:
        raise InputError("only one of SPEC, --histories and --only can come from standard input")
    if arm in BASELINES:
        raise InputError(f"--arm {arm}: a baseline has no model to serve; name an arm")
    trainable = arm if arm and (arm == JOINT_SFT or not is_reference(arm)) else None
    from klmopd_cli.pipeline.experiment import check_arm

    if trainable:
        check_arm(trainable)
    from klmopd_cli.spec.loading import load_spec

    loaded = None if model else load_spec(spec, overrides or ())

    from klmopd_cli.cli.progress import Terminal, terminal
    from klmopd_cli.engine.devices import choose_device, tune_host
    from klmopd_cli.ingest.item_tables import read_item_list
    from klmopd_cli.ingest.log_reader import read_log
    from klmopd_cli.pipeline.find_model import trained_model
    from klmopd_cli.serving.model import NotTrainedError, load_model
    from klmopd_cli.serving.requests import read_users

    choose_device(device)
    tune_host()
    terminal(quiet)
    stock = read_item_list(only) if only else None
    name, own = arm and Path(arm).name, None
    try:
        if loaded:
            own = None if histories else read_users(None, loaded)
            log = own.log if own and own.log else read_log(loaded.data, loaded.objectives)[0]
            served = trained_model(loaded, log, out, final, device, name, seed)
        elif model:
            served = load_model(model, device, name, seed)
    except NotTrainedError as error:
        given: list[tuple[str, object]] = [("--set", override) for override in overrides or ()]
        given += [("--arm", trainable), ("--seed", seed), ("--out", out != o.RESULTS and out)]
        words = [spec] if spec else [] if loaded else ["SPEC"]
        words += [word for name, value in given if value for word in (name, str(value))]
        if final:
            words.append("--final")
        raise InputError(f"{error}; run: {shlex.join(['klmopd', 'train', *words])}") from None
    users = own or read_users(histories, loaded or served.spec)
    if exclude_seen is None and served.spec.evaluation.exclude_seen:
        logger.info("seen items are left out, as in scoring; --no-exclude-seen allows them")
    notices, blocks = served.serve(users, k, exclude_seen, stock)
    for notice in notices:
        tell = logger.info if notice.is_routine else logger.warning
        tell(notice.text)
    # A bar would be drawn over the lists if they go to the terminal too.
    with Terminal(quiet or sys.stdout.isatty()).stage("recommending") as show:
        _write(_counted(blocks, users.total, show), resolve_format(format))


def _counted(
    blocks: Iterator["pd.DataFrame"], users: int, show: "Show"
) -> Iterator["pd.DataFrame"]:
    done = 0
    for block in blocks:
        yield block
        done += block["user"].nunique()
        show(done, users)


def _write(blocks: Iterator["pd.DataFrame"], format: Format) -> None:
    from klmopd_cli.results.csv_safety import guard_ids

    separator = ""
    if format is Format.json:
        write_text("[\n")
    for number, block in enumerate(blocks):
        if format is Format.table:
            write_rows(block, format)
        elif format is Format.json:
            records = ",\n".join(map(json.dumps, block.to_dict("records")))
            if records:
                write_text(separator + records)
                separator = ",\n"
        else:
            safe = block.assign(user=guard_ids(block["user"]), item=guard_ids(block["item"]))
            if not safe.equals(block):
                logger.warning(
                    "IDs that a spreadsheet would run as formulas start with an apostrophe here; "
                    "--format json gives them unchanged"
                )
            write_text(safe.to_csv(index=False, header=number == 0, lineterminator="\n"))
    if format is Format.json:
        write_text("\n]\n")
