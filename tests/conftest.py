import logging
import os
import shutil
import sys

import pytest

# Tiny models gain nothing from threads, and figures repeat only at one thread count.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["GOMP_SPINCOUNT"] = "3000"  # as the command sets it, for the few tests that use two


def pytest_runtest_setup():
    """A command that ran in this process has changed how the CPU treats tiny floats."""
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)


@pytest.fixture
def shop(tmp_path, monkeypatch):
    """The current folder, with `events.csv` and `shop.yaml`."""
    from tests.cli.driving import write_shop

    monkeypatch.chdir(tmp_path)
    return write_shop(tmp_path)


@pytest.fixture(scope="session")
def trained_once(tmp_path_factory):
    from tests.cli.driving import klmopd, write_shop

    folder = write_shop(tmp_path_factory.mktemp("trained"))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        klmopd("train shop.yaml --arm kl-mopd --arm mopd")
    return folder


@pytest.fixture
def trained(trained_once, tmp_path, monkeypatch):
    """As `shop`, after `kl-mopd` and `mopd` were trained under seed 0."""
    shutil.copytree(trained_once, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(autouse=True)
def plain_logging():
    """A command that ran in this process has taken over the package's messages."""
    package = logging.getLogger("klmopd_cli")
    package.handlers, package.propagate = [], True
    package.setLevel(logging.NOTSET)
