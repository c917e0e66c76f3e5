"""Runs an experiment from Python. The commands `calibrate`, `train` and `ablate` come here too."""

import difflib
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from klmopd_cli.errors import InputError
from klmopd_cli.progress import Progress
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.sizing import teachers_model
from klmopd_cli.spec.systems import (
    ARMS,
    BASELINES,
    JOINT_SFT,
    Kind,
    default_arm,
    is_reference,
    system,
)

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

NOT_SETTINGS = {"name", "seeds", "data.path", "data.items.path"}  # nobody tunes these

StrPath = str | os.PathLike[str]


def run_experiment(
    spec: StrPath | None = None,
    *,
    arms: Sequence[str] | None = None,
    baselines: Sequence[str] = (),
    seeds: int | Iterable[int] | None = None,
    overrides: Sequence[str] = (),
    front: bool = False,
    final: bool = False,
    export: StrPath | None = None,
    from_model: StrPath | None = None,
    force: bool = False,
    device: str = "auto",
    jobs: int | None = 1,
    out: StrPath = "results",
    rebuild_models: bool = True,
    progress: Progress | None = None,
) -> "pd.DataFrame":
    """The rows of `metrics.csv` for these arms and seeds, and for their reference systems.

    The arguments are those of `klmopd train`, and bad ones raise a `ValueError`. `baselines` adds
    to the default ones, and may be `["all"]`. `seeds` is a count or the seeds themselves. The arm
    is `kl-mopd` by default, or `joint-sft` with one objective. With `arms=[]`, it stops after the
    calibration. `attrs["folder"]` of the result is the experiment's folder, or None in all but the
    first process of `torchrun`. `front` is `ablate`'s option, and writes `front.csv` there.
    `from_model` is `--from`: the result then has no rows, and its folder is the export.
    """
    if any(isinstance(names, str) for names in (arms, baselines, overrides)):
        raise InputError("`arms`, `baselines` and `overrides` are lists, as in arms=['kl-mopd']")
    if baselines and final:
        raise InputError("--final scores nothing, so --baseline cannot go with it")
    if front and (final or (arms is not None and not arms)):
        raise InputError("a front is made of scored arms, so it needs an arm and cannot be final")
    baselines = _chosen_baselines(baselines)
    for arm in arms or ():
        if arm in BASELINES:
            raise InputError(f"--arm {arm}: that is a baseline; give --baseline {arm}")
        if is_reference(arm) and arm != JOINT_SFT and ".py:" not in arm:
            raise InputError(f"--arm {arm}: that is a reference system, scored beside every arm")
        check_arm(arm)
    if from_model is not None and not (final and export):
        raise InputError(
            "--from refreshes a model on all rows and writes a new export, so it needs --final "
            "and --export DIR. To judge the result, see `klmopd score --model`"
        )
    loaded = load_spec(None if spec is None else os.fspath(spec), overrides)
    named_arms, names_seed = arms, seeds is not None
    arms = [default_arm(len(loaded.objectives))] if arms is None else list(dict.fromkeys(arms))
    if len(loaded.objectives) == 1 and (front or arms != [JOINT_SFT]):
        asked = "`klmopd ablate`" if arms else "`klmopd calibrate`"
        if front:
            asked = "--front"
        elif arms and rebuild_models:
            asked = f"--arm {next(arm for arm in arms if arm != JOINT_SFT)}"
        raise InputError(
            f"{asked} needs two or more objectives, each with its teacher, and {loaded.name} has "
            f"only {next(iter(loaded.objectives))}. Add one, or run `klmopd train` without --arm: "
            f"it trains {JOINT_SFT} and scores it beside the baselines"
        )
    arms = possible_arms(loaded, arms)
    if seeds is None:
        seeds = 1 if final or export else loaded.seeds
    chosen = sorted(set(range(seeds) if isinstance(seeds, int) else map(int, seeds)))
    if not chosen or chosen[0] < 0 or (jobs is not None and jobs < 1):
        raise InputError("give at least one seed and one job, and no negative seed")
    if force and not export:
        raise InputError("--force goes with --export DIR")
    if export and len(chosen) * len(arms) != 1:
        raise InputError("--export writes one model; give one --arm and one --seed")
    changes = {each.partition("=")[0].strip() for each in overrides} - NOT_SETTINGS
    if changes and arms and not final and loaded.evaluation.window == "test":
        logger.warning(
            f"{loaded.name} is scored on the test window, which is unfit for choosing settings. "
            "Choose them with `klmopd tune`, which uses the validation window"
        )

    # Importing PyTorch takes seconds, so all that can be refused without it comes first.
    from klmopd_cli.pipeline.refresh.run import Start, run_refresh
    from klmopd_cli.pipeline.study import Request, run_study
    from klmopd_cli.serving.exports import Destination

    destination = Destination(Path(export), force) if export else None
    if from_model is not None and destination:
        # Left open, the arm and the seed are the starting model's.
        arm_and_seed = arms[0] if named_arms else None, chosen[0] if names_seed else None
        start = Start(Path(from_model), device, *arm_and_seed)
        return run_refresh(loaded, start, destination, progress or Progress())
    request = Request(
        arms, baselines, chosen, final, destination, device, jobs, Path(out), rebuild_models, front
    )
    return run_study(loaded, request, progress or Progress())


def possible_arms(spec: Spec, arms: Sequence[str]) -> list[str]:
    """Those of `arms` that this spec can train. It is an error if none is left."""
    merged = [arm for arm in arms if system(arm).kind is Kind.MERGED]
    if not merged or not teachers_model(spec):
        return list(arms)
    reason = "it averages the teachers' weights, which with teachers.model do not fit the student"
    if len(merged) == len(arms):
        raise InputError(f"--arm {merged[0]}: {reason}. Choose another arm, or remove that key")
    logger.warning(f"{merged[0]} is skipped: {reason}")
    return [arm for arm in arms if arm not in merged]


def check_arm(arm: str) -> None:
    if arm in (*ARMS, JOINT_SFT) or ".py:" in arm:
        return
    raise InputError(
        f"--arm {arm}: no such arm.{_guess(arm, (*ARMS, JOINT_SFT))} The arms are "
        f"{', '.join(ARMS)}, {JOINT_SFT}, or your own as file.py:function"
    )


def _chosen_baselines(names: Sequence[str]) -> list[str]:
    if unknown := [name for name in names if name not in (*BASELINES, JOINT_SFT, "all")]:
        raise InputError(
            f"--baseline {unknown[0]}: no such baseline.{_guess(unknown[0], BASELINES)} Give "
            f"{', '.join(BASELINES)} or all. `klmopd score` adds a model of your own"
        )
    return [name for name in BASELINES if name in names or "all" in names]


def _guess(name: str, known: Sequence[str]) -> str:
    return "".join(f" Did you mean {near}?" for near in difflib.get_close_matches(name, known, 1))
