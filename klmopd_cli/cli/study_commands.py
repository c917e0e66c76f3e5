"""`klmopd calibrate`, `train` and `ablate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import (
    Format,
    resolve_format,
    say,
    stderr_console,
    stdout_console,
    write_rows,
)
from klmopd_cli.errors import InputError
from klmopd_cli.spec.arms import ARMS, MAIN_ARMS, is_reference

if TYPE_CHECKING:
    from klmopd_cli.runs.study import Study

Jobs = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        min=1,
        max=1000,
        help="Run this many seeds at once. By default, what suits the cores, memory and GPUs.",
    ),
]


class Job(NamedTuple):
    command: str
    spec: str | None
    overrides: list[str] | None
    seed_count: int | None
    seeds: list[int] | None
    device: str
    jobs: int | None
    out: Path
    quiet: bool


def calibrate(
    spec: o.SpecArgument = None,
    seed_count: o.SeedCount = None,
    seeds: o.Seeds = None,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    jobs: Jobs = None,
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Train the student and the teachers, and show the frozen teacher weights."""
    job = Job("calibrate", spec, overrides, seed_count, seeds, device, jobs, out, quiet)
    done = _run(job, arms=[])
    if done is None:
        return
    study, chosen, _ = done
    if resolve_format(format) is not Format.table:
        return write_rows(study.table("calibration", chosen), resolve_format(format))
    from klmopd_cli.cli.calibration_view import calibration_table

    for seed in chosen:
        rows = study.table("calibration", [seed])
        caption = f"{study.ground.name}, seed {seed}: {study.ground.spec.data.label}"
        rows = rows.assign(standard_error=study.standard_errors(seed))
        stdout_console().print(calibration_table(rows, caption), "")


def train(
    spec: o.SpecArgument = None,
    arms: o.Arms = None,
    seed_count: o.SeedCount = None,
    seeds: o.Seeds = None,
    overrides: o.Overrides = None,
    final: o.Final = False,
    export: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the model as a self-contained folder.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace an export that was trained on more.")
    ] = False,
    device: o.Device = "auto",
    jobs: Jobs = None,
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Distil one arm (kl-mopd by default), and score it beside the reference rows."""
    job = Job("train", spec, overrides, seed_count, seeds, device, jobs, out, quiet)
    if force and not export:
        raise InputError("--force goes with --export DIR")
    done = _run(job, arms or ["kl-mopd"], final, export, force)
    if done is None:
        return
    study, chosen, names = done
    if export and not quiet:
        say(f"{names[0]} of seed {chosen[0]} is exported to {export}")
    if not final:
        _show_results(study, chosen, names, format, quiet)
    elif not quiet:
        say("Trained on all rows, so nothing is scored. Serve it with `recommend --final`")


def ablate(
    spec: o.SpecArgument = None,
    arms: o.Arms = None,
    all_arms: Annotated[bool, typer.Option("--all", help="Add the further arms.")] = False,
    seed_count: o.SeedCount = None,
    seeds: o.Seeds = None,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    jobs: Jobs = None,
    out: o.Out = o.RESULTS,
    format: o.OutputFormat = None,
    quiet: o.Quiet = False,
) -> None:
    """Compare KL-MOPD with its baseline and three ablations."""
    job = Job("ablate", spec, overrides, seed_count, seeds, device, jobs, out, quiet)
    done = _run(job, [*ARMS, *(arms or ())] if all_arms else arms or MAIN_ARMS)
    if done is not None:
        _show_results(*done, format, quiet)


def _run(
    job: Job,
    arms: Sequence[str],
    final: bool = False,
    export: Path | None = None,
    force: bool = False,
) -> "tuple[Study, list[int], list[str]] | None":
    """Checks all that it can, runs the study, and hands it to the first process alone."""
    from klmopd_cli.spec.loading import load_spec

    if job.seed_count and job.seeds:
        raise InputError("give either --seeds N or --seed S, not both")
    arms = list(dict.fromkeys(arms))
    for arm in arms:
        if is_reference(arm) and ".py:" not in arm:
            raise InputError(f"--arm {arm}: that is a reference row, scored beside every arm")
        o.check_arm(arm)
    spec = load_spec(job.spec, job.overrides or ())
    default_count = 1 if final or export else spec.seeds
    seeds = sorted(set(job.seeds or range(job.seed_count or default_count)))
    if export and len(seeds) * len(arms) > 1:
        raise InputError("--export writes one model; give one --arm and one --seed")

    from klmopd_cli.cli.progress import Terminal
    from klmopd_cli.engine import distributed
    from klmopd_cli.engine.devices import choose_rank_device, tune_host, usable_devices
    from klmopd_cli.runs.audience import Audience
    from klmopd_cli.runs.exports import Destination
    from klmopd_cli.runs.inputs import FINAL_SUFFIX
    from klmopd_cli.runs.results import check_available
    from klmopd_cli.runs.study import Study
    from klmopd_cli.training.custom_arm import load_custom_arm

    check_available(job.out / (spec.name + FINAL_SUFFIX if final else spec.name))
    destination = Destination(export, force) if export else None
    device = choose_rank_device(job.device)
    own = {arm: load_custom_arm(arm) for arm in arms if arm not in ARMS}
    names = [own[arm].name if arm in own else arm for arm in arms]
    if len(set(names)) < len(names):
        raise InputError("two of your own arms have the same file name and function; rename one")
    tune_host()
    distributed.join(device)
    is_first = distributed.rank() == 0
    audience = Terminal(job.quiet) if is_first else Audience()
    if distributed.world_size() > 1 and (job.jobs or 1) > 1:
        raise InputError("--jobs does not go with torchrun, whose processes share each seed")
    study = Study(
        spec, job.out, device, audience, job.command, list(own.values()), final, destination
    )
    study.run(seeds, names, job.command == "train", job.jobs, usable_devices(job.device, device))
    distributed.leave()
    if not is_first:
        return None
    if destination:
        study.export(names[0], seeds[0], destination)
    return study, seeds, names


def _show_results(
    study: "Study", seeds: list[int], arms: list[str], format: Format | None, quiet: bool
) -> None:
    from klmopd_cli.report.reading import read_experiment
    from klmopd_cli.report.terminal import summary

    console = stdout_console()
    if resolve_format(format) is not Format.table:
        write_rows(study.table("metrics", seeds, arms), resolve_format(format))
        console = stderr_console()
        if quiet:
            return
    with study.results.folder() as folder:
        experiment = read_experiment(folder.path)
    console.print(summary(experiment.only(seeds=seeds, arms=arms)))
