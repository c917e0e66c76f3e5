"""The files behind a path, and their bytes."""

import glob
import io
import re
import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from klmopd_cli.errors import InputError

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
NOT_A_PART = re.compile(r"^([._]|~\$|readme|licen[cs]e)|\.(md|ya?ml|crc)$", re.IGNORECASE)


def find_files(path: Path) -> dict[str, Path]:
    """A file, a folder's or a glob's parts, or `-`, each under its name for messages."""
    try:
        if path == Path("-"):
            return {"standard input": _spooled(sys.stdin.buffer)[1]}
        if path.is_dir():
            parts = [
                part
                for part in path.rglob("*")
                if not any(map(NOT_A_PART.search, part.relative_to(path).parts))
            ]
        elif path.exists():
            return {str(path): path if path.is_file() else _spooled(path)[1]}
        else:
            # Folders that exist are meant as they are, brackets and all.
            base = next(folder for folder in path.absolute().parents if folder.is_dir())
            matches = glob.glob(  # noqa: PTH207 (Path.glob matches hidden files)
                str(path.absolute().relative_to(base)), root_dir=base, recursive=True
            )
            parts = [base / match for match in matches]
        files = {str(part): part for part in sorted(parts) if part.is_file()}
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not files:
        raise InputError(
            f"no file at {path}. A path in a spec is relative to the spec's folder; "
            "any other is relative to the current folder"
        )
    return files


@cache
def _spooled(pipe: Any) -> tuple[TemporaryDirectory[str], Path]:
    """A pipe can be read only once, so a copy is kept until the process ends."""
    folder = TemporaryDirectory(prefix="klmopd-")
    copy = Path(folder.name, "piped")
    with copy.open("wb") as target:
        if isinstance(pipe, Path):
            with pipe.open("rb") as stream:
                shutil.copyfileobj(stream, target)
        else:
            shutil.copyfileobj(pipe, target)
    return folder, copy


def open_bytes(path: Path) -> pa.NativeFile:
    with path.open("rb") as file:
        magic = file.read(4)
    codec = next((name for mark, name in COMPRESSIONS.items() if magic.startswith(mark)), None)
    return pa.input_stream(str(path), compression=codec)


def open_text(path: Path, encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), codec, errors, newline="")
