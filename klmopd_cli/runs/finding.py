"""Finds the model that was trained on a spec and its log."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from klmopd_cli.data.log import Log
from klmopd_cli.runs.audience import Audience
from klmopd_cli.runs.experiment_folder import ExperimentFolder
from klmopd_cli.runs.files import DamagedError
from klmopd_cli.runs.inputs import FINAL_SUFFIX, Inputs
from klmopd_cli.runs.layout import MATHS
from klmopd_cli.runs.migrations import FORMAT_1_MATHS
from klmopd_cli.runs.results import find_folder
from klmopd_cli.runs.serving import Model, NotTrainedError, load_model
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.loading import validate_spec
from klmopd_cli.spec.sizing import resolve, with_defaults_of


def trained_model(
    spec: Spec,
    log: Log,
    out: Path,
    final: bool | None,
    device: str,
    arm: str | None,
    seed: int | None,
    audience: Audience,
) -> Model:
    """Unless `final` says which, the final model is preferred: it has seen the newest rows."""
    failure = None
    for is_final in (True, False) if final is None else (final,):
        path = _trained_folder(spec, log, out, is_final, audience)
        if path is None:
            continue
        try:
            model = load_model(path, device, arm, seed)
        except NotTrainedError as error:
            failure = error
            continue
        if failure:
            audience.warn(f"{failure}, so the model that lacks the newest rows is served")
        if is_final:
            other = "; --no-final gives the evaluation model" if final is None else ""
            audience.note(f"serving the final model, trained on all rows, from {path}{other}")
        else:
            audience.note(f"serving from {path}")
        return model
    if failure:
        raise failure
    names = {True: [spec.name + FINAL_SUFFIX], False: [spec.name]}
    for name in names[True] + names[False] if final is None else names[final]:
        if _has_models(ExperimentFolder(out / name, audience)):
            raise NotTrainedError(
                f"the models in {out / name} were trained on other data or settings. Serve them "
                f"with --model {out / name}, or train anew"
            )
    raise NotTrainedError(f"{out} has no trained model for {spec.name}")


def _trained_folder(
    spec: Spec, log: Log, out: Path, final: bool, audience: Audience
) -> Path | None:
    name = spec.name + FINAL_SUFFIX if final else spec.name
    if not (out / name).exists() and not any(out.glob(f"{name}@*")):
        return None  # without splitting the log, which takes a while
    inputs = Inputs.of(spec, log, final)
    folder = find_folder(out, name, inputs.fingerprint(), audience)
    folder = folder or _from_earlier_release(spec, inputs, out, audience)
    return folder.path if folder and _has_models(folder) else None


def _has_models(folder: ExperimentFolder) -> bool:
    return any("model" in record for _, record in folder.records())


def _from_earlier_release(
    spec: Spec, inputs: Inputs, out: Path, audience: Audience
) -> ExperimentFolder | None:
    """The experiment's folder, if a release with other maths made it from this spec and log."""
    folder = ExperimentFolder(out / inputs.name, audience)
    with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
        manifest = folder.manifest()
        maths = manifest.get("maths", FORMAT_1_MATHS)
        if maths == MATHS:
            return None
        # The keys that the spec leaves open had that release's defaults.
        stored = validate_spec(manifest["settings"] | {"name": "model"}, str(folder.path))
        then = replace(inputs, spec=resolve(with_defaults_of(spec, stored), inputs.sizes))
        if then.fingerprint(maths) == manifest["fingerprint"]:
            return folder
    return None
