"""A researcher's own loss, named on the command line as `file.py:function`."""

import hashlib
import re
import sys
import threading
import traceback
import zlib
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor

from klmopd_cli.errors import InputError, RunError
from klmopd_cli.spec.systems import ARMS, JOINT_SFT, TEACHER_PREFIX
from klmopd_cli.training.arms import Arm, Rollouts


class CustomArm:
    """Another process gets the source that was read here, and not what the file holds by then."""

    def __init__(self, argument: str, source: bytes) -> None:
        self._argument, self._source = argument, source
        place, _, function = argument.rpartition(":")
        path = Path(place)
        self.name = f"{path.name}:{function}"
        self.version = hashlib.sha256(source).hexdigest()  # so that an edit is a new arm
        module = ModuleType(f"custom_arm_{self.version}")
        sys.modules[module.__name__], module.__file__ = module, str(path)
        try:
            with redirect_stdout(sys.stderr):  # its prints must not end up among the results
                exec(compile(source, path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            raise InputError(f"--arm {argument}: {_describe(error, path)}") from error
        loss = getattr(module, function, None)
        if not callable(loss):
            raise InputError(f"--arm {argument}: {path.name} defines no function {function!r}")
        self.arm = Arm(_checked(loss, self.name, path), needs_initial=True, is_custom=True)

    def __reduce__(self) -> tuple[type, tuple[str, bytes]]:
        return CustomArm, (self._argument, self._source)


def load_arms(arguments: Sequence[str]) -> tuple[list[str], dict[str, CustomArm]]:
    """The names of these values of `--arm`, and the researcher's own arms among them by name."""
    own = {each: load_custom_arm(each) for each in arguments if each not in (*ARMS, JOINT_SFT)}
    names = [own[each].name if each in own else each for each in arguments]
    if len(set(names)) < len(names):
        raise InputError("two of your own arms have the same file name and function; rename one")
    return names, {each.name: each for each in own.values()}


def load_custom_arm(argument: str) -> CustomArm:
    path = Path(argument.rpartition(":")[0])
    if not re.fullmatch(r"\w[\w.-]{0,60}", path.name):
        raise InputError(f"--arm {argument}: name the file with letters, digits, '_', '-' and '.'")
    if path.name.startswith(TEACHER_PREFIX):
        raise InputError(f"--arm {argument}: '{TEACHER_PREFIX}' marks a teacher; rename the file")
    if not path.is_file():
        raise InputError(f"--arm {argument}: there is no file {path}")
    # The bytes that are hashed are the bytes that run; an import could take a stale .pyc.
    return CustomArm(argument, path.read_bytes())


def _checked(
    loss: Callable[[Rollouts], object], name: str, path: Path
) -> Callable[[Rollouts], Tensor]:
    one_at_a_time = threading.Lock()

    def per_request(rollouts: Rollouts) -> Tensor:
        try:
            with one_at_a_time, redirect_stdout(sys.stderr):
                # A loss that draws random numbers must still repeat, and resume.
                torch.manual_seed(zlib.crc32(rollouts.tokens.cpu().numpy().tobytes()))
                value = loss(rollouts)
        except (Exception, SystemExit) as error:
            raise RunError(f"{name} failed: {_describe(error, path)}") from error
        requests = len(rollouts.student)
        if not isinstance(value, Tensor) or value.shape not in ((), (requests,)):
            found = (
                f"shape {list(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise RunError(
                f"{name} must return one loss per request, or their mean; it gave {found}"
            )
        if not value.requires_grad:
            raise RunError(f"{name} returned a loss with no gradient; it must depend on `student`")
        return value.expand(requests)

    return per_request


def _describe(error: BaseException, path: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return f"{f'line {lines[-1]}: ' if lines else ''}{type(error).__name__}: {error}"
