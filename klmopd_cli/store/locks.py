"""Jobs that share an out folder take turns, and none waits for ever on a job that has died."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Thread
from time import monotonic, sleep

from filelock import FileLock, Timeout

logger = logging.getLogger(__name__)


POLL_SECONDS = 0.05
RENEW_SECONDS = 5.0
ABANDONED_SECONDS = 120.0  # twice as long as NFS may show a file's old time, by default


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[None]:
    """`waiting` is said if another job has the lock."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if not _has_system_locks(path.parent.absolute()):
        with _marked(path.with_suffix(".held"), waiting or "waiting for another job"):
            yield
        return
    lock = FileLock(path)  # the system releases it when its holder dies
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if waiting:
            logger.info(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def is_held(path: Path) -> bool:
    """At this moment, so it is only a hint."""
    if not _has_system_locks(path.parent.absolute()):
        return path.with_suffix(".held").exists()
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True


@cache
def _has_system_locks(folder: Path) -> bool:
    """Without them, filelock would make a marker file that outlives a job on another host."""
    if sys.platform == "win32":
        return True
    import fcntl

    with TemporaryFile(dir=folder) as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return False
    return True


@contextmanager
def _marked(marker: Path, waiting: str) -> Iterator[None]:
    """The holder keeps renewing the marker's time, which shows other hosts that it is alive."""
    if not _create(marker):
        logger.info(f"{waiting} (it holds {marker})")
        _wait_for(marker)
    released = Event()

    def renew() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError):
                marker.touch()

    renewing = Thread(target=renew, daemon=True)
    renewing.start()
    try:
        yield
    finally:
        released.set()
        renewing.join()
        marker.unlink(missing_ok=True)


def _wait_for(marker: Path) -> None:
    # Hosts' clocks differ, so we time how long the marker stays the same, and not its age.
    renewed, since = None, monotonic()
    while not _create(marker):
        with suppress(FileNotFoundError):
            if (latest := marker.stat().st_mtime_ns) != renewed:
                renewed, since = latest, monotonic()
            elif monotonic() - since > ABANDONED_SECONDS:
                marker.unlink()
                logger.warning(f"{marker} was left by a job that has stopped. This job takes over")
        sleep(POLL_SECONDS)


def _create(marker: Path) -> bool:
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
