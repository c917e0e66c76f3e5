"""What only a real GPU can show."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.engine import graphs, prefetch, threads
from klmopd_cli.engine.devices import computing_on
from klmopd_cli.engine.transfer import pack
from klmopd_cli.models import sizes
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.supervised import pretrain
from tests import tiny

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
GPU = "cuda:0"
STEPS = 8


@pytest.fixture(autouse=True)
def on_the_gpu():
    with computing_on(torch.device(GPU)):
        yield


@pytest.fixture
def replays(monkeypatch):
    """Grows by one whenever a graph is replayed."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


def assert_replaying_changes_no_bit(work, replays, monkeypatch):
    replayed = work()
    assert replays
    monkeypatch.setattr(graphs, "MAX_GRAPHS", 0)
    replays.clear()
    assert_close(work(), replayed, rtol=0, atol=0)
    assert not replays


@pytest.mark.parametrize("small", [True, False], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_replayed_pretraining_equals_eager_with_dropout(backbone, small, replays, monkeypatch):
    monkeypatch.setattr(sizes, "is_small", lambda *_: small)
    shop = tiny.shop(backbone, device=GPU, dropout=0.2, head_size=8).with_context(max_queries=12)

    def weights():
        return pretrain(shop.context, Budget(STEPS, 24, 0.01), tiny.QUIET)[0].state_dict()

    assert_replaying_changes_no_bit(weights, replays, monkeypatch)


@pytest.mark.parametrize(
    ("name", "copying"), [*((name, True) for name in DISTILLING_ARMS), ("posterior-mixture", False)]
)
def test_replayed_distillation_equals_eager(name, copying, replays, monkeypatch):
    shop = tiny.shop(device=GPU)
    if not copying:
        shop = tiny.shop("compact", False, device=GPU).taught_by(shop)

    def weights():
        model = shop.model()
        shop.distill(model, DISTILLING_ARMS[name], steps=STEPS, batch_size=24)
        return model.state_dict()

    assert_replaying_changes_no_bit(weights, replays, monkeypatch)


@pytest.mark.parametrize("arm", [None, *DISTILLING_ARMS])
def test_a_step_has_the_loss_and_gradient_that_it_has_on_the_cpu(arm):
    there, here = (
        tiny.shop(device=device).first_step(DISTILLING_ARMS.get(arm), 29) for device in (GPU, "cpu")
    )
    assert_close(there, here, rtol=1e-2, atol=1e-4, check_device=False)


@pytest.mark.parametrize("copying", [True, False])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_model_ranks_as_on_the_cpu_whatever_the_batch(backbone, copying, replays):
    here, there = (tiny.shop(backbone, copying, device=device) for device in ("cpu", GPU))
    expected = here.ranks(here.model(), 10, 100).tolist()
    for batch_size in (3, 100):
        assert there.ranks(there.model(), 10, batch_size).tolist() == expected
    assert replays


@pytest.mark.parametrize(
    "wait",
    [lambda values: values.sum().item(), lambda _: torch.cuda.synchronize()],
    ids=["refused by PyTorch", "broken off by CUDA"],
)
def test_a_failed_capture_is_told_once_and_the_work_goes_on(wait, replays, caplog):
    def compute(values):
        wait(values)
        return (values + torch.rand_like(values) / 2).floor() * 2

    run = graphs.Graphs(compute)
    assert [run(pack(torch.tensor([float(n)]))).item() for n in range(4)] == [0, 2, 4, 6]
    assert len(caplog.messages) == 1 and "could not be captured" in caplog.text and not replays

    later = graphs.Graphs(lambda values: values + torch.rand_like(values))
    assert all(1 <= later(pack(torch.ones(1))) < 2 for _ in range(3))
    assert len(caplog.messages) == 1 and len(replays) == 2


def test_forked_workers_give_the_weights_that_threads_give(monkeypatch):
    shop, results = tiny.shop(device=GPU), []
    for seconds in (0, 10**6):
        monkeypatch.setattr(prefetch, "FORK_FROM_SECONDS", seconds)
        with threads.one_core_per_task(4):
            model, _ = pretrain(shop.context, Budget(STEPS, 24, 0.01), tiny.QUIET)
        results.append(model.state_dict())
    assert_close(*results, rtol=0, atol=0)


def test_a_custom_arm_is_not_captured(replays):
    shop = tiny.shop(device=GPU)
    shop.distill(shop.model(), replace(DISTILLING_ARMS["mopd"], is_custom=True), steps=STEPS)
    assert not replays


def test_more_ranks_than_gpus_are_refused(shop):
    ranks = str(torch.cuda.device_count() + 1)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node"]
    command = [*launcher, ranks, "-m", "klmopd_cli", "train", "shop.yaml"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode and "Lower --nproc-per-node" in done.stderr
