import os
import signal
import sys

import psutil
import pytest
import torch

from klmopd_cli.engine import threads
from klmopd_cli.engine.transfer import pack, unpack
from klmopd_cli.engine.workers import forked

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")


def build(index):
    """Larger than a socket's own buffer."""
    return pack((torch.full((index * 100_000,), index), torch.tensor(os.getpid())))


def test_batches_come_whole_and_in_order_from_other_processes_which_then_end():
    with forked(build, 3, pinned=False) as elsewhere:
        batches = [unpack(*batch) for batch in threads.ahead(elsewhere, range(7), 3)]
    assert [(len(values), int(values.sum())) for values, _ in batches] == [
        (n * 100_000, n * n * 100_000) for n in range(7)
    ]
    builders = {int(process) for _, process in batches}
    assert len(builders) == 3 and not any(map(psutil.pid_exists, builders))


def test_a_killed_worker_s_batches_are_built_by_the_parent():
    with forked(build, 1, pinned=False) as elsewhere:
        os.kill(int(unpack(*elsewhere(0))[1]), signal.SIGKILL)
        values, builder = unpack(*elsewhere(2))
    assert len(values) == 200_000 and builder == os.getpid()


def test_a_worker_s_error_is_raised_in_the_parent():
    with forked(lambda index: 1 / index, 1, False) as elsewhere, pytest.raises(ZeroDivisionError):
        elsewhere(0)
