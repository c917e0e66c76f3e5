"""KL-MOPD experiments. The exports load on first use, so that `--help` never imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from klmopd_cli.distill.checked import Calibrator, calibrate_weights, kl_mopd_loss
    from klmopd_cli.pipeline.experiment import run_experiment
    from klmopd_cli.serving.model import load_model

__version__ = "0.3.0"
__all__ = ["Calibrator", "calibrate_weights", "kl_mopd_loss", "load_model", "run_experiment"]
_HOMES = {"load_model": "serving.model", "run_experiment": "pipeline.experiment"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = _HOMES.get(name, "distill.checked")
    return getattr(import_module(f"{__name__}.{home}"), name)
