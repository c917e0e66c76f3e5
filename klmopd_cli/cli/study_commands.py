"""`klmopd calibrate`, `train` and `ablate`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import Format, resolve_format, stderr_console, stdout_console, write_rows
from klmopd_cli.errors import InputError
from klmopd_cli.spec.systems import ARMS, MAIN_ARMS

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


def calibrate(
    spec: o.SpecArgument = None,
    seed_count: o.SeedCount = None,
    seeds: o.Seeds = None,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    jobs: o.Jobs = None,
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Train the student and the teachers, and show the frozen teacher weights."""
    done = _run(
        spec, seed_count, seeds, overrides, quiet, arms=[], device=device, jobs=jobs, out=out
    )
    if done is not None:
        from klmopd_cli.cli.calibration_view import show_calibration

        show_calibration(Path(done.attrs["folder"]), done.attrs["seeds"], resolve_format(format))


def train(
    spec: o.SpecArgument = None,
    arms: o.Arms = None,
    baselines: o.Baselines = None,
    seed_count: o.SeedCount = None,
    seeds: o.Seeds = None,
    overrides: o.Overrides = None,
    final: o.Final = False,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the model as a self-contained folder.")
    ] = None,
    from_model: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="DIR", help="Refresh this model. It needs --final and --export."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Export though the earlier model was trained on more.")
    ] = False,
    device: o.Device = "auto",
    jobs: o.Jobs = None,
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Train one arm, and score it beside the baselines.

    The arm is kl-mopd by default, or joint-sft where the spec has one objective.
    """
    where = {"device": device, "jobs": jobs, "out": out}
    what = {"arms": arms or None, "final": final, "export": export, "force": force}
    what |= {"baselines": baselines or [], "from_model": from_model}
    metrics = _run(spec, seed_count, seeds, overrides, quiet, **where, **what)
    if metrics is None:
        return
    if export:
        (arm,), (seed,) = metrics.attrs["arms"], metrics.attrs["seeds"]
        logger.info(f"{arm} of seed {seed} is exported to {export}")
    if final:
        how = f"--model {export}" if from_model else "--final"
        logger.info(f"Trained on all rows, so nothing is scored. Serve it with `recommend {how}`")
    else:
        show_metrics(metrics, format, quiet)


def ablate(
    spec: o.SpecArgument = None,
    arms: o.Arms = None,
    all_arms: Annotated[bool, typer.Option("--all", help="Add the further arms.")] = False,
    front: Annotated[
        bool,
        typer.Option("--front", help="Also train each arm at five shares of the first objective."),
    ] = False,
    baselines: o.Baselines = None,
    seed_count: o.SeedCount = None,
    seeds: o.Seeds = None,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    jobs: o.Jobs = None,
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Compare KL-MOPD with its baseline and three ablations."""
    where = {"device": device, "jobs": jobs, "out": out}
    chosen = [*ARMS, *(arms or ())] if all_arms else arms or MAIN_ARMS
    what = {"arms": chosen, "baselines": baselines or (), "front": front, "rebuild_models": False}
    metrics = _run(spec, seed_count, seeds, overrides, quiet, **where, **what)
    if metrics is not None:
        show_metrics(metrics, format, quiet)


def _run(
    spec: str | None,
    seed_count: int | None,
    seeds: list[int] | None,
    overrides: list[str] | None,
    quiet: bool,
    **arguments: Any,
) -> "pd.DataFrame | None":
    """None in all but the first process of `torchrun`, which alone prints."""
    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.pipeline.experiment import run_experiment

    if seed_count and seeds:
        raise InputError("give either --seeds N or --seed S, not both")
    arguments |= {"seeds": seeds or seed_count, "overrides": overrides or ()}
    metrics = run_experiment(spec, progress=terminal(quiet), **arguments)
    return metrics if metrics.attrs["folder"] else None


def show_metrics(metrics: "pd.DataFrame", format: Format | None, quiet: bool) -> None:
    from klmopd_cli.report.reading.paths import read_experiment
    from klmopd_cli.report.render.terminal import summary

    console = stdout_console()
    if resolve_format(format) is not Format.table:
        write_rows(metrics, resolve_format(format))
        console = stderr_console()
        if quiet:
            return
    experiment = read_experiment(Path(metrics.attrs["folder"]))
    console.print(summary(experiment.only(metrics.attrs["seeds"], metrics.attrs["arms"])))
