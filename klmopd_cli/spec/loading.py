"""From a file and `--set` overrides to a validated spec, or to one short message."""

import copy
import difflib
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from klmopd_cli.errors import InputError
from klmopd_cli.spec.experiment import (
    MAX_NAME_BYTES,
    Spec,
    default_objectives,
    is_experiment_name,
    safe_name,
)
from klmopd_cli.spec.parsing import MAX_BYTES, parse_yaml
from klmopd_cli.text import printable

DEFAULT_SPEC = Path(__file__).with_name("simulated-shop.yaml")
CHOOSE = "choose"  # `init` writes {choose: [a, b]} where it is unsure
Validated = TypeVar("Validated", bound=BaseModel)


def load_spec(source: str | None, overrides: Sequence[str] = ()) -> Spec:
    """`source` is a file, `-` for standard input, or None for the packaged default."""
    path = DEFAULT_SPEC if source is None else Path(source)
    place = "the spec on standard input" if source == "-" else source or "the default spec"
    try:
        with nullcontext(sys.stdin.buffer) if source == "-" else path.open("rb") as stream:
            keys = parse_yaml(stream.read(MAX_BYTES + 1), place)
    except OSError as error:
        raise InputError(f"cannot read the spec {place}: {error.strerror}") from None
    if not isinstance(keys, dict):
        raise InputError(
            f"{place} is not a spec: it needs `data` and `objectives`. "
            "`klmopd init LOG` proposes one"
        )
    keys = {key: value for key, value in keys.items() if value is not None}
    keys.setdefault("name", "stdin" if source == "-" else safe_name(path.stem))
    _anchor_paths(keys, path.absolute().parent)
    if objectives := default_objectives(keys.get("data")):  # so that --set can change one of them
        keys.setdefault("objectives", copy.deepcopy(objectives))
    settings = _parse_overrides(overrides)
    keys = apply_overrides(keys, overrides)
    spec = validate_spec(keys, f"{place} with --set" if settings else place)
    if source == "-" and any(file.path == Path("-") for file in spec.data.sources):
        raise InputError("the spec and the log cannot both be on standard input; save one of them")
    if not settings or "name" in settings:
        return spec
    return spec.model_copy(update={"name": _sibling_name(spec.name, settings)})


def apply_overrides(keys: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Changes `keys` in place. Paths in `--set` lead from the current folder."""
    for key, value in _parse_overrides(overrides).items():
        _assign(keys, key, value)
    _anchor_paths(keys, Path.cwd())
    return keys


def _anchor_paths(keys: dict[str, Any], folder: Path) -> None:
    if isinstance(keys.get("data"), list):
        keys["data"] = {"files": keys["data"]}
    data, tokenizer = keys.get("data"), keys.get("tokenizer")
    places = [(data, "path"), (tokenizer, "embeddings"), (tokenizer, "ids")]
    if isinstance(data, dict):
        places.append((data.get("items"), "path"))
    if isinstance(data, dict) and not data.get("path") and isinstance(data.get("files"), list):
        places += [(file, "path") for file in data["files"]]
    for section, key in places:
        text = section.get(key) if isinstance(section, dict) else None
        if isinstance(section, dict) and isinstance(text, str) and text != "-":
            if not text.strip() or "\0" in text or "://" in text:
                raise InputError(f"{key}: {text!r} is not a path; give a file on this computer")
            # The link that a path ends in keeps its name, which tells the file's format.
            full = folder / os.path.expanduser(text)  # noqa: PTH111 (Path's form can raise)
            section[key] = str(Path(os.path.realpath(full.parent), full.name))


def _parse_overrides(overrides: Sequence[str]) -> dict[str, Any]:
    """Sorted by key, so that their order never matters and a section precedes its keys."""
    settings: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = (part.strip() for part in override.partition("="))
        if not equals or not all(key.split(".")):
            raise InputError(f"--set {override!r}: write key=value, as in distill.steps=50")
        is_yaml = text.startswith(("[", "{", "'", '"')) or text in ("null", "~")
        value = parse_yaml(text, f"--set {key}") if is_yaml else text
        if settings.setdefault(key, value) != value:
            raise InputError(f"--set {key} is given twice; keep one")
    return dict(sorted(settings.items()))


def _assign(keys: dict[str, Any], key: str, value: Any) -> None:
    own_arm = re.fullmatch(r"(arms)\.(.+\.py:\w+)\.(.+)", key)  # its name holds a dot
    parts = [*own_arm.groups()[:2], *own_arm[3].split(".")] if own_arm else key.split(".")
    section: Any = keys
    for depth, part in enumerate(parts, 1):
        slot: Any = part
        if isinstance(section, list) and part in map(str, range(len(section))):
            slot = int(part)
        elif not isinstance(section, dict):
            raise InputError(f"--set {key}: {'.'.join(parts[: depth - 1])} has no key {part!r}")
        if depth == len(parts):
            section[slot] = value
        elif isinstance(section, dict) and section.get(slot) is None:
            section[slot] = {}
        section = section[slot]


def _sibling_name(base: str, settings: dict[str, Any]) -> str:
    """A hash follows wherever the name cannot show the overrides exactly."""
    shown = [f"{key}={value}" for key, value in settings.items()]
    name = "+".join([base, *(re.sub(r"[^\w.=-]+", "_", each).strip("_") for each in shown)])
    # Some file systems ignore case.
    if name == "+".join([base, *map(str.lower, shown)]) and is_experiment_name(name):
        return name
    digest = hashlib.sha256(ascii((base, settings)).encode()).hexdigest()[:8]
    return name.encode()[: MAX_NAME_BYTES - 9].decode(errors="ignore") + "-" + digest


def validate_spec(keys: dict[str, Any], place: str) -> Spec:
    return validate_section(Spec, keys, place)


def validate_section(section: type[Validated], keys: dict[str, Any], place: str) -> Validated:
    try:
        return section.model_validate(keys)
    except ValidationError as errors:
        # A misspelt key also shows as a missing one; the misspelling is the cause.
        error = min(errors.errors(), key=lambda each: each["type"] != "extra_forbidden")
    key = ".".join(map(str, error["loc"]))
    if isinstance(error["input"], dict) and list(error["input"]) == [CHOOSE]:
        problem = printable(
            f"`klmopd init` could not tell which column this is. Choose one of "
            f"{error['input'][CHOOSE]}, and write its name in place of {{{CHOOSE}: ...}}"
        )
    elif error["type"] == "extra_forbidden":
        valid = _keys_at(section, error["loc"][:-1])
        nearest = difflib.get_close_matches(str(error["loc"][-1]).lower(), valid, 1, cutoff=0)
        problem = f"unknown key; the nearest is {''.join(nearest)}. Valid here: {', '.join(valid)}"
    elif error["type"] == "missing":
        problem = "missing; add it (`klmopd init LOG` proposes a whole spec)"
    elif error["type"] == "value_error":
        problem = error["msg"].removeprefix("Value error, ")
    elif error["type"] in ("model_type", "dict_type"):
        problem = f"should be a section of `key: value` pairs, not {error['input']!r:.60}"
    else:
        wanted = error["msg"].removeprefix("Input ").replace("tuple", "list, such as [1, 2]")
        problem = f"{wanted}; got {error['input']!r:.60}"
    raise InputError(": ".join(filter(None, [place, printable(key)[:100], problem])))


def _keys_at(annotation: Any, location: Sequence[int | str]) -> list[str]:
    for part in location:
        if get_origin(annotation) in (dict, tuple):
            annotation = _section_in(annotation)
        else:
            annotation = _section_in(annotation).model_fields[part].annotation
    return list(_section_in(annotation).model_fields)


def _section_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
