"""Taking turns on a file system without `flock`, as some clusters have."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import pytest

from klmopd_cli.store import locks
from tests.cli.driving import klmopd, stored


@pytest.fixture(autouse=True)
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks")

    monkeypatch.setattr("fcntl.flock", flock)
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.005)
    monkeypatch.setattr(locks, "ABANDONED_SECONDS", 0.4)


def test_the_marker_of_a_job_that_died_is_named_and_taken_over(trained):
    (read,) = (name for name in stored() if name.startswith("read-"))
    marker = Path("results/.store/locks", read).with_suffix(".held")
    marker.touch()
    said = klmopd("calibrate shop.yaml").err
    assert f"(it holds {marker})" in said and f"{marker} was left by a job" in said
    assert not list(marker.parent.glob("*.held"))


def test_a_living_job_keeps_its_turn_for_longer_than_a_dead_one(tmp_path):
    order = []

    def second_job():
        with locks.locked(tmp_path / "stage"):
            order.append("second")

    with ThreadPoolExecutor(1) as pool, locks.locked(tmp_path / "stage"):
        pool.submit(second_job)
        sleep(2 * locks.ABANDONED_SECONDS)
        order.append("first")
    assert order == ["first", "second"]
