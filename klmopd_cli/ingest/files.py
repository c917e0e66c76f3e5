"""The files behind a path, and their bytes and text."""

import codecs
import csv
import glob
import io
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from klmopd_cli.errors import InputError

COMPRESSIONS = {b"\x1f\x8b": "gzip", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": "zstd"}
NOT_A_PART = re.compile(r"^([._]|~\$|readme|licen[cs]e)|\.(md|ya?ml|crc)$", re.IGNORECASE)
RESULTS = ("experiment.json", "model.safetensors", "trials.json")  # they mark a folder of ours
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
# Nearly any bytes decode as cp1252. It is ruled out by UTF-8's accents, or another script's words.
NOT_CP1252 = re.compile(rb"\xc3[\x80-\xbf]|[\xa1-\xfe]{4}")
HEAD_BYTES = 1 << 17  # the csv module's limit on one cell
ENCODING_BYTES = 128 << 20  # more than a full worksheet takes as text


def find_files(path: Path) -> dict[str, Path]:
    """A file, a folder's or a glob's files, or `-`, each under its name for messages."""
    with explained(str(path)):
        if path == Path("-"):
            return {"standard input": _spooled(sys.stdin.buffer)[1]}
        if path.is_dir():
            found = [
                file
                for file in path.rglob("*")
                if not any(map(NOT_A_PART.search, file.relative_to(path).parts))
            ]
            ours = {file.parent for file in found if file.name in RESULTS} - {path}
            found = [file for file in found if ours.isdisjoint(file.parents)]
        elif path.exists():
            return {str(path): path if path.is_file() else _spooled(path)[1]}
        else:
            # Only the part below the last existing folder is a pattern: a name may hold `[`.
            base = next(folder for folder in path.absolute().parents if folder.is_dir())
            pattern = str(path.absolute().relative_to(base))
            matches = glob.glob(pattern, root_dir=base, recursive=True)  # noqa: PTH207 (no hidden)
            found = [base / match for match in matches]
        if files := {str(file): file for file in sorted(found) if file.is_file()}:
            return files
    raise InputError(
        f"no file at {path}. A path in a spec is relative to the spec's folder; "
        "any other is relative to the current folder"
    )


@cache
def _spooled(pipe: Any) -> tuple[TemporaryDirectory[str], Path]:
    """A pipe can be read only once, so a copy is kept until the process ends."""
    folder = TemporaryDirectory(prefix="klmopd-")
    opened = pipe.open("rb") if isinstance(pipe, Path) else nullcontext(pipe)
    with opened as stream, Path(folder.name, "piped").open("wb") as copy:
        shutil.copyfileobj(stream, copy)
    return folder, Path(copy.name)


def open_bytes(path: Path) -> pa.NativeFile:
    with path.open("rb") as file:
        magic = file.read(4)
    codec = next((name for mark, name in COMPRESSIONS.items() if magic.startswith(mark)), None)
    return pa.input_stream(str(path), compression=codec)


def find_encoding(path: Path, stated: str, within: int = ENCODING_BYTES) -> str:
    """`stated` holds if it is none of the usual encodings, or if the bytes do not tell."""
    if stated not in ENCODINGS:
        return stated
    import chardet

    with open_bytes(path) as stream:
        blocks = (stream.read(HEAD_BYTES) for _ in range(within // HEAD_BYTES))
        telling = next((block for block in blocks if not block.isascii() or b"\0" in block), b"")
    allowed = ENCODINGS[:-1] if NOT_CP1252.search(telling) else ENCODINGS
    found = chardet.detect(telling, include_encodings=allowed, no_match_encoding=stated)
    name = found["encoding"] if telling else stated
    return codecs.lookup(name or stated).name.removesuffix("-sig")


def open_text(path: Path, encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    return io.TextIOWrapper(open_bytes(path), codec, errors, newline="")


def head_of(path: Path, encoding: str) -> str:
    """The start of a file's text, from which its form is told."""
    with open_text(path, find_encoding(path, encoding, HEAD_BYTES), "replace") as text:
        return text.read(HEAD_BYTES)


@contextmanager
def explained(place: str) -> Iterator[None]:
    """Turns the libraries' complaints about a file into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RecursionError, csv.Error, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:160]
        if isinstance(error, UnicodeError) or "UTF8" in cause:
            raise InputError(
                f"{place} is not text in one encoding that could be found. Save it as UTF-8, or "
                "name its encoding in data.encoding. If it is compressed, unpack it"
            ) from None
        if "straddl" in cause:
            cause = "a row is several MB long, or a quote is never closed"
        raise InputError(f"cannot read {place}: {cause!r}. Is it whole, and a table?") from None
