"""Pages and plots on the disk. Each replaces only an earlier one of ours, and all at once."""

import hashlib
import re
from pathlib import Path

from klmopd_cli.errors import InputError
from klmopd_cli.store.files import write_bytes

# What every release's files hold. A plot is ours if matplotlib wrote it 4.6 inches wide and with
# no date, which it otherwise always adds.
SIGNATURES = {
    "html": rb"<!doctype html>\n.{0,400}<title>KL-MOPD report</title>\n<style>\n",
    "svg": rb'<\?xml .{0,250}<svg [^>]*width="331\.2pt"[^>]*>\n <defs>',
    "pdf": rb"%PDF-1\.4\n(?!.*/CreationDate)(?!.*%%EOF.*%%EOF)"  # an annotation adds a second end
    rb"(?=.*/MediaBox \[ 0 0 331\.2 ).*/Producer \(Matplotlib pdf backend",
}
# Pages and SVG files are easy to edit, so they end in a hash of the rest.
SEAL = re.compile(rb"<!-- klmopd ([0-9a-f]{64}) -->\n?")
LARGEST_FILE = 2**29  # bytes; far more than any page, so that a log named by mistake is not read


def check_replaceable(path: Path, kind: str) -> None:
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Choose another path.")
    if path.is_file() and path.stat().st_size and not _is_ours(path, kind):
        raise InputError(
            f"The report would overwrite {path}, which klmopd did not write or which has been "
            "changed since. Choose another path, or move that file away."
        )


def save(path: Path, kind: str, content: bytes) -> None:
    check_replaceable(path, kind)
    if kind != "pdf":
        content += b"<!-- klmopd %s -->\n" % _digest(content)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
    if path.exists() and not path.is_file():
        path.write_bytes(content)  # a pipe, such as /dev/stdout
    else:
        write_bytes(path.resolve() if path.is_symlink() else path, content)


def _is_ours(path: Path, kind: str) -> bool:
    if path.stat().st_size > LARGEST_FILE:
        return False
    content = path.read_bytes().replace(b"\r\n", b"\n")  # Git may have changed the line endings
    if seal := SEAL.search(content):
        return seal[1] == _digest(content.replace(seal[0], b""))
    return re.match(SIGNATURES[kind], content, re.DOTALL) is not None


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
