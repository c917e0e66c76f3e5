"""Finds the model that was trained on a spec and its log."""

import logging
from contextlib import suppress
from pathlib import Path

from klmopd_cli.data.log import Log
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.results.filing import find_folder
from klmopd_cli.results.folder import ExperimentFolder
from klmopd_cli.serving.model import Model, NotTrainedError, load_model
from klmopd_cli.spec.experiment import FINAL_SUFFIX, Spec, experiment_name
from klmopd_cli.spec.loading import validate_section
from klmopd_cli.spec.resolved import ResolvedSpec
from klmopd_cli.spec.sizing import resolve, with_defaults_of
from klmopd_cli.store.files import DamagedError
from klmopd_cli.store.migrations import FORMAT_1_VERSIONS
from klmopd_cli.store.versions import STAGE_VERSIONS

logger = logging.getLogger(__name__)


def trained_model(
    spec: Spec,
    log: Log,
    out: Path,
    final: bool | None,
    device: str,
    arm: str | None,
    seed: int | None,
) -> Model:
    """Unless `final` says which, the final model is preferred: it has seen the newest rows."""
    failure = None
    for is_final in (True, False) if final is None else (final,):
        path = _trained_folder(spec, log, out, is_final)
        if path is None:
            continue
        try:
            model = load_model(path, device, arm, seed)
        except NotTrainedError as error:
            failure = error
            continue
        if failure:
            logger.warning(f"{failure}, so the model that lacks the newest rows is served")
        if is_final:
            other = "; --no-final gives the evaluation model" if final is None else ""
            logger.info(f"serving the final model, trained on all rows, from {path}{other}")
        else:
            logger.info(f"serving from {path}")
        return model
    if failure:
        raise failure
    names = {True: [spec.name + FINAL_SUFFIX], False: [spec.name]}
    for name in names[True] + names[False] if final is None else names[final]:
        if _has_models(ExperimentFolder(out / name)):
            raise NotTrainedError(
                f"the models in {out / name} were trained on other data or settings. Serve them "
                f"with --model {out / name}, or train anew"
            )
    raise NotTrainedError(f"{out} has no trained model for {spec.name}")


def _trained_folder(spec: Spec, log: Log, out: Path, final: bool) -> Path | None:
    name = experiment_name(spec, final)
    if not (out / name).exists() and not any(out.glob(f"{name}@*")):
        return None  # without splitting the log, which takes a while
    dataset = Dataset(spec, log, final)
    folder = find_folder(out, name, dataset.fingerprint)
    if folder and _has_models(folder):
        return folder.path
    # An earlier release's folder has been set aside if this release has run since.
    aside = (path for path in sorted(out.glob(f"{name}@*")) if "@earlier-" not in path.name)
    for folder in map(ExperimentFolder, [out / name, *aside]):
        if folder.is_ours() and _has_models(folder) and _is_older_run(folder, spec, dataset):
            return folder.path
    return None


def _has_models(folder: ExperimentFolder) -> bool:
    return any("model" in record for _, record in folder.records())


def _is_older_run(folder: ExperimentFolder, spec: Spec, dataset: Dataset) -> bool:
    """Did a release with other stages make it, from this spec and log?"""
    with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
        manifest = folder.manifest()
        versions = manifest.get("maths", FORMAT_1_VERSIONS)
        if versions == STAGE_VERSIONS:
            return False
        # The keys that the spec leaves open had that release's defaults.
        settings = manifest["settings"] | {"name": "model"}
        stored = validate_section(ResolvedSpec, settings, str(folder.path))
        then = resolve(with_defaults_of(spec, stored), dataset.sizes)
        return dataset.fingerprint_under(then, versions) == manifest["fingerprint"]
    return False
