"""What an experiment's folder says about itself and its runs, without absolute paths if it can."""

import os
import platform
from collections.abc import Callable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import yaml

from klmopd_cli import __version__
from klmopd_cli.engine import distributed
from klmopd_cli.engine.devices import describe_device
from klmopd_cli.pipeline.dataset import Dataset
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.store.versions import STAGE_VERSIONS


def manifest_of(dataset: Dataset) -> dict[str, Any]:
    """It travels with exported models, so it names files but not where they lie."""
    keys = dataset.spec.model_dump(exclude={"name", "seeds", "refresh"})
    settings = _plain(keys, lambda path: path.name)
    facts = {"maths": STAGE_VERSIONS, "data": dataset.facts, "settings": settings}
    events = list(dataset.past.log.event_names)  # a item_index has only the commonest
    if dataset.spec.data.leaves_one_out:  # no time tells `score` what such a model has seen
        facts["training_rows"] = dataset.past.log.digest()
    return {"fingerprint": dataset.fingerprint} | facts | {"events": events}


def spec_text(spec: Spec, folder: Path) -> str:
    """With paths that lead from `folder`, so that the stored spec runs as it is."""

    def leading_from(start: Path) -> Callable[[Path], str]:
        return lambda path: _relative(path, start) if path.is_absolute() else str(path)

    keys = spec.model_dump(exclude={"seeds"})
    if spec.data.path:  # the folder of `files`, if there are any
        keys["data"]["files"] = _plain(keys["data"]["files"], leading_from(spec.data.path))
    keys = _plain(keys, leading_from(folder.resolve()))
    return yaml.safe_dump(keys, sort_keys=False, default_flow_style=None, allow_unicode=True)


def run_facts(command: str, device: torch.device) -> dict[str, Any]:
    libraries = {name: version(name) for name in ("torch", "numpy", "scipy", "pyarrow")}
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": command,
        "versions": {"klmopd": __version__, "python": platform.python_version()} | libraries,
        "device": describe_device(device),
        "threads": torch.get_num_threads(),
        "processes": distributed.world_size(),
    }


def _relative(path: Path, start: Path) -> str:
    try:
        return os.path.relpath(path, start)
    except ValueError:  # on Windows, no relative path leads to another drive
        return str(path)


def _plain(value: Any, show_path: Callable[[Path], str]) -> Any:
    if isinstance(value, dict):
        return {key: _plain(each, show_path) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each, show_path) for each in value]
    if isinstance(value, Path):
        return show_path(value)
    return value.isoformat() if isinstance(value, datetime) else value
