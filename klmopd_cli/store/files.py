"""Files that are whole or absent, and that show when they were damaged."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import Field, fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors
import safetensors.numpy

from klmopd_cli.errors import InputError, RunError
from klmopd_cli.store.versions import FORMAT

UNFINISHED = ".unfinished-"
LONGEST_HEADER = 100_000_000  # bytes; the safetensors format allows no more

Arrays = dict[str, np.ndarray]


class DamagedError(RunError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged: it was cut short or altered")


def digest_of(*values: Any) -> str:
    """Of JSON values. Arrays count by type, shape and content."""

    def stand_in(array: np.ndarray) -> list[Any]:
        content = hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return [array.dtype.str, array.shape, content.hexdigest()]

    text = json.dumps(values, sort_keys=True, default=stand_in)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is safely on the disk."""
    temporary = path.with_name(UNFINISHED + uuid.uuid4().hex)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # there is no earlier file, or this file system has no modes
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        cause = getattr(error, "strerror", None) or error
        raise RunError(
            f"cannot write {path}: {cause}. Earlier results are whole; make room or choose "
            "another folder, then run the same command again"
        ) from error
    finally:
        if os.path.lexists(temporary):
            temporary.unlink()


def remove_folder(path: Path) -> None:
    """All at once, as far as a reader can tell."""
    shutil.rmtree(path.replace(path.with_name(UNFINISHED + uuid.uuid4().hex)))


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, content: Mapping[str, Any], indent: int | None = None) -> None:
    write_bytes(path, _sealed(content, indent).encode())


def read_json(path: Path) -> dict[str, Any]:
    return _unsealed(path.read_bytes(), path)


def write_arrays(path: Path, arrays: Arrays, facts: Mapping[str, Any]) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"klmopd": _sealed({**facts, "digest": digest_of(arrays)})}
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # the user's umask, which safetensors would not follow
        safetensors.numpy.save_file(arrays, temporary, metadata)
        temporary.chmod(mode)


def read_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    """The facts include `digest`, which stands for the arrays alone."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = _unsealed((file.metadata() or {}).get("klmopd", ""), path)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise DamagedError(path) from error
    if digest_of(arrays) != facts["digest"]:
        raise DamagedError(path)
    return arrays, facts


def read_facts(path: Path) -> dict[str, Any]:
    """From the header alone, which safetensors will not give if the rest is cut short."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        header = file.read(min(size, LONGEST_HEADER))
    try:
        text = json.loads(header)["__metadata__"]["klmopd"]
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(path) from error
    return _unsealed(text, path)


def _sealed(content: Mapping[str, Any], indent: int | None = None) -> str:
    content = {**content, "format": FORMAT}
    return json.dumps(content | {"seal": digest_of(content)}, indent=indent) + "\n"


def _unsealed(text: str | bytes, path: Path) -> dict[str, Any]:
    try:
        content = json.loads(text)
        is_newer, seal = content["format"] > FORMAT, content.pop("seal", None)
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(path) from error
    if is_newer:
        raise InputError(
            f"{path} has format version {content['format']}, and this klmopd reads up to "
            f"{FORMAT}. Upgrade klmopd, or use another folder"
        )
    if seal != digest_of(content):
        raise DamagedError(path)
    return content


def flatten(record: Any, prefix: str) -> Arrays:
    """A dataclass's arrays. Text is kept as UTF-8 bytes and their offsets."""
    arrays = {}
    for field in fields(record):
        name, value = _stored_name(field), getattr(record, field.name)
        if isinstance(value, np.ndarray):
            arrays[f"{prefix}.{name}"] = value
            continue
        if is_dataclass(value):
            arrays |= flatten(value, f"{prefix}.{name}")
            continue
        text = pa.concat_arrays([pa.array(value).cast(pa.large_string())])  # without an offset
        offsets = np.frombuffer(text.buffers()[1], np.int64, len(text) + 1)
        arrays[f"{prefix}.{name}.offsets"] = offsets
        arrays[f"{prefix}.{name}.text"] = np.frombuffer(
            text.buffers()[2] or b"", np.uint8, offsets[-1]
        )
    return arrays


def restore(kind: Any, arrays: Arrays, prefix: str) -> Any:
    """The inverse of `flatten`."""
    values: dict[str, Any] = {}
    for field in fields(kind):
        name, key = field.name, f"{prefix}.{_stored_name(field)}"
        if key in arrays:
            values[name] = arrays[key]
            continue
        if is_dataclass(field.type):
            values[name] = restore(field.type, arrays, key)
            continue
        offsets, data = arrays[f"{key}.offsets"], arrays[f"{key}.text"]
        text = pa.LargeStringArray.from_buffers(
            len(offsets) - 1, *map(pa.py_buffer, (offsets, data))
        )
        text.validate(full=True)
        values[name] = text if field.type is pa.Array else tuple(text.to_pylist())
    return kind(**values)


def _stored_name(field: Field) -> str:
    """A field that was renamed keeps its name in the files."""
    return field.metadata.get("stored_as", field.name)
