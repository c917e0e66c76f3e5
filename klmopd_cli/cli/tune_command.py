"""`klmopd tune`."""

from typing import TYPE_CHECKING, Annotated

import typer

from klmopd_cli.cli import options as o
from klmopd_cli.cli.output import write_text
from klmopd_cli.errors import InputError
from klmopd_cli.spec.systems import JOINT_SFT, MAIN_ARMS, Kind, is_reference, names_of, system

if TYPE_CHECKING:
    from klmopd_cli.spec.experiment import Spec

HEADING = "# Tuned on the validation window by `klmopd tune`. It scores the test window.\n"


def tune(
    spec: o.SpecArgument = None,
    trials: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=1,
            max=1000,
            help="Trials of the shared stages, and then of each arm and of joint-sft.",
        ),
    ] = 12,
    arms: o.Arms = None,
    all_arms: Annotated[bool, typer.Option("--all", help="Add the further arms.")] = False,
    overrides: o.Overrides = None,
    device: o.Device = "auto",
    out: o.Out = o.RESULTS,
    quiet: o.Quiet = False,
) -> None:
    """Choose settings on the validation window, and print the spec with the best."""
    from klmopd_cli.cli.progress import terminal
    from klmopd_cli.spec.loading import load_spec

    progress, loaded = terminal(quiet), load_spec(spec, overrides or ())
    chosen = _chosen_arms(arms or [], all_arms, len(loaded.objectives))

    # Importing PyTorch takes seconds, so all that can be refused without it comes first.
    from klmopd_cli.pipeline.tuning.tune import tune_spec

    write_text(HEADING + _text(tune_spec(loaded, chosen, trials, device, out, progress)))


def _chosen_arms(given: list[str], all_arms: bool, objectives: int) -> list[str]:
    """Without `joint-sft`, which is always tuned."""
    from klmopd_cli.pipeline.experiment import check_arm

    arms = [arm for arm in given if arm != JOINT_SFT]
    for arm in arms:
        if ".py:" not in arm and (is_reference(arm) or system(arm).kind is Kind.MERGED):
            raise InputError(f"--arm {arm}: it has no settings to tune; leave it out")
        check_arm(arm)
    if all_arms:
        arms = [*names_of(Kind.DISTILLED), *arms]
    if objectives == 1 and arms:
        raise InputError(
            f"an arm needs two or more objectives. With one, only {JOINT_SFT} is tuned"
        )
    return list(dict.fromkeys(arms if arms or given or objectives == 1 else MAIN_ARMS))


def _text(spec: "Spec") -> str:
    """Only the keys that were given or tuned. Paths are absolute, so it can be saved anywhere."""
    import yaml

    keys = spec.model_dump(mode="json", exclude_unset=True)
    return yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True)
