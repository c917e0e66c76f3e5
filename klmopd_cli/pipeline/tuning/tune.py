"""From a spec to the same spec with the best settings found: the shared stages, then the arms."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from klmopd_cli.data.log import Log
from klmopd_cli.data.log_warnings import log_warnings
from klmopd_cli.engine import distributed, threads
from klmopd_cli.engine.devices import choose_device, computing_on, keep_freed_memory
from klmopd_cli.errors import InputError
from klmopd_cli.pipeline.data_stages import stored_log, stored_statistics
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.pipeline.stages import Stages
from klmopd_cli.pipeline.tuning.search import Searches, trial_text
from klmopd_cli.pipeline.tuning.settings import Space
from klmopd_cli.progress import Progress
from klmopd_cli.results.trials import TRIALS_TABLE, TUNING_SUFFIX, TuningFolder
from klmopd_cli.spec.experiment import MAX_NAME_BYTES, Spec
from klmopd_cli.spec.sizing import Sizes
from klmopd_cli.spec.systems import JOINT_SFT, system_order
from klmopd_cli.spec.tuning import SHARED
from klmopd_cli.store.files import digest_of, restore
from klmopd_cli.store.locks import locked
from klmopd_cli.store.stage_store import Store
from klmopd_cli.training.custom_arm import load_arms

logger = logging.getLogger(__name__)

SEED = 0
TUNED_SUFFIX = "-tuned"  # so that its results do not take the place of the spec's own


def tune_spec(
    spec: Spec, arms: Sequence[str], count: int, device_name: str, out: Path, progress: Progress
) -> Spec:
    """`count` trials of the shared stages, then of each of `arms` and of `joint-sft`."""
    if distributed.local_world_size() > 1:
        raise InputError("`klmopd tune` runs as one process; start it without torchrun")
    device = choose_device(device_name)
    systems, custom_arms = load_arms([*arms, JOINT_SFT])
    shared, students = Space(spec, SHARED), [Space(spec, each) for each in systems]
    students.sort(key=lambda space: system_order(space.system))
    store = Store(out, progress)
    keep_freed_memory()

    lock = store.folder / "locks" / f"tuning-{digest_of(spec.name.lower())}"
    with locked(lock, f"waiting for another job that is tuning {spec.name}"):
        folder = TuningFolder(out / (spec.name + TUNING_SUFFIX))
        reading = stored_log(spec, store)
        log = restore(Log, reading.arrays, "log")
        test_sizes = Dataset(_on_window(spec, "test"), log).sizes  # of its training rows alone
        trial_spec = _on_window(spec, "validation")
        dataset = Dataset(trial_spec.model_copy(update={"arms": {}}), log)
        for space in (shared, *students):
            space.check(spec, dataset.sizes)
            space.check(spec, test_sizes)
        logger.info(
            f"{spec.name}: tuning on the {dataset.facts['requests']:,} requests of the validation "
            f"window, by Recall@{max(spec.evaluation.cutoffs)}"
        )
        for warning in log_warnings(dataset.split, reading.facts["left_out"], dataset.spec):
            logger.warning(warning.replace("test window", "validation window"))
        for note in dataset.notes:
            logger.warning(note)
        dataset.release_log()

        def stages_of(settings: Spec) -> Stages:
            own = Dataset(settings, log)
            own.release_log()
            return Stages(own, reading, stored_statistics(own, store), store, device, SEED)

        searches = Searches(dataset, stages_of, custom_arms, folder, reading)
        with (
            progress.study(count * (1 + len(students))) as advance,
            threads.one_core_per_task(threads.cores()),
            computing_on(device),
        ):
            searches.run(trial_spec, [shared], count, advance)
            trial_spec = shared.apply(trial_spec, dataset.sizes, searches.best(SHARED).point)
            searches.run(trial_spec, students, count, advance)
        searches.publish()
        searches.free_losers()
    _log_winners(searches)
    return _with_winners(spec, test_sizes, [shared, *students], searches)


def _on_window(spec: Spec, window: str) -> Spec:
    if spec.evaluation.window == window:
        return spec
    evaluation = spec.evaluation.model_copy(update={"window": window})
    return spec.model_copy(update={"evaluation": evaluation})


def _with_winners(spec: Spec, sizes: Sizes, spaces: Sequence[Space], searches: Searches) -> Spec:
    for space in spaces:
        spec = space.apply(spec, sizes, searches.best(space.system).point)
    # A spec that was tuned before has had those trials too.
    counts = Counter(spec.tuning.trials)
    counts.update({system: len(trials) for system, trials in searches.trials.items()})
    tuning = spec.tuning.model_copy(update={"trials": dict(counts)})
    stem = spec.name.removesuffix(TUNED_SUFFIX).encode()[: MAX_NAME_BYTES - len(TUNED_SUFFIX)]
    name = stem.decode(errors="ignore") + TUNED_SUFFIX
    return _on_window(spec, "test").model_copy(update={"name": name, "tuning": tuning})


def _log_winners(searches: Searches) -> None:
    for system, trials in searches.trials.items():
        best, own = searches.best(system), trials[0].value
        before = "" if own is None or best is trials[0] else f" (trial 0 had {own:.4f})"
        logger.info(f"best of {system} is trial {trials.index(best)}{before}: {trial_text(best)}")
    logger.info(f"Every trial is in {searches.folder.path / TRIALS_TABLE}")
