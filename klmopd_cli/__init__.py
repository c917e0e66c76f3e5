"""KL-MOPD experiments. The exports load on first use, so that `--help` never imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from klmopd_cli.distill.checked import Calibrator, calibrate_weights, kl_mopd_loss
    from klmopd_cli.runs.serving import load_model

__version__ = "0.2.1"
__all__ = ["Calibrator", "calibrate_weights", "kl_mopd_loss", "load_model"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "runs.serving" if name == "load_model" else "distill.checked"
    return getattr(import_module(f"{__name__}.{home}"), name)
