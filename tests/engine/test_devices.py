"""Meta tensors stand in for a GPU's: they have no values, so nothing can wait for one."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from klmopd_cli.engine.devices import choose_device, choose_rank_device
from klmopd_cli.engine.transfer import to_device
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.lists import Searcher, TopKOptions
from klmopd_cli.features.histories import HOUR
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.spec.training import Budget
from klmopd_cli.training import distillation, supervised
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.further_arms.expected_weight import fit_expected_weight
from tests import tiny
from tests.tiny import QUIET

META = torch.device("meta")
UPDATE_OPERATIONS = 10  # of the fused optimiser: two for each of its five groups
aten = torch.ops.aten
WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten._unique2, aten.equal}


class OnDevice(TorchDispatchMode):
    """Fails on an operation that mixes in a CPU tensor, or that would wait for the device."""

    operations = 0  # on the device, views aside

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            self.operations += not operation.is_view and operation is not aten._unsafe_view.default
            assert operation.overloadpacket not in WAITING, f"{operation} waits for the device"
            assert all(tensor.dtype != torch.float64 for tensor in tensors), "mps has no float64"
            if operation not in (aten.copy_.default, aten._to_copy.default):
                assert all(t.is_meta or not t.ndim for t in tensors), f"{operation} reads the CPU"
            if "index" in operation.__name__ and isinstance(args[1], list):
                assert all(index is None or index.dtype != torch.bool for index in args[1])
        return operation(*args, **kwargs or {})


def watch_a_step(train):
    """Runs as far as the optimiser, whose fused kernel needs a real device. Counts operations."""
    devices = set()

    def stop(optimiser, *_):
        parameters = [each for group in optimiser.param_groups for each in group["params"]]
        devices.update(each.grad.device.type for each in parameters)
        raise tiny.Stop

    with register_optimizer_step_pre_hook(stop), OnDevice() as watch, pytest.raises(tiny.Stop):
        train()
    assert devices == {"meta"}
    return watch.operations + UPDATE_OPERATIONS


def pretraining(shop):
    shop.prior, shop.model()
    return lambda: supervised.pretrain(shop.context, Budget(1, 16, 0.01), QUIET)


@pytest.mark.parametrize(
    "fault",
    [
        lambda tensor: tensor.sum().item(),
        lambda tensor: tensor[tensor > 0],
        lambda tensor: tensor.index_select(0, torch.arange(2)),
    ],
)
def test_the_watch_notices_a_wait_and_a_stray_tensor(fault):
    with OnDevice(), pytest.raises(AssertionError):
        fault(torch.zeros(3, device="meta"))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_pretraining_step_stays_on_the_device(backbone):
    assert watch_a_step(pretraining(tiny.shop(backbone, device="meta").with_context(max_queries=8)))


@pytest.mark.parametrize(
    ("name", "copying"), [*((name, True) for name in DISTILLING_ARMS), ("posterior-mixture", False)]
)
def test_a_distillation_step_stays_on_the_device(name, copying, monkeypatch):
    def fitted_on_real_values(*_):
        real = tiny.shop()
        return fit_expected_weight([real.model(1), real.model(2)], real.context).to(META)

    monkeypatch.setattr(distillation, "fit_expected_weight", fitted_on_real_values)
    shop = tiny.shop(device="meta")
    if not copying:  # so its rollouts are guided
        shop = tiny.shop("compact", False, device="meta").taught_by(shop)
    assert watch_a_step(shop.distillation(shop.student(shop.model(), DISTILLING_ARMS[name])).run)


def test_steps_of_the_default_model_take_few_operations(monkeypatch):
    def as_on_a_gpu(queries, keys, values, bias, rate, scale):
        bias = bias.expand(*queries.shape[:3], -1)
        fused = aten._scaled_dot_product_efficient_attention
        return fused(queries, keys, values, bias, True, rate, scale=scale)[0]

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", as_on_a_gpu)
    shop = tiny.shop(device="meta", ids=(4, 4), decoder_layers=2)
    student = shop.student(shop.model(), DISTILLING_ARMS["kl-mopd"])
    counts = watch_a_step(pretraining(shop)), watch_a_step(shop.distillation(student).run)
    assert counts[0] <= 500 and counts[1] <= 1000


@pytest.mark.parametrize("barred", ["nothing", "seen", "not launched"])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_a_search_stays_on_the_device(backbone, barred):
    shop = tiny.shop(backbone, device="meta")
    model, scored, factory = shop.model(), shop.eval_set, shop.factory
    if barred == "not launched":
        content = replace(factory.statistics.content, available_from=np.arange(20) * 5 * HOUR)
        factory = replace(factory, statistics=replace(factory.statistics, content=content))
    searcher = Searcher(factory, scored.histories, TopKOptions(5, 5, barred == "seen"))
    batch = to_device(searcher.batch_of(scored.ends, (scored.request, scored.rows)), META)
    assert (batch.filter is None) == (barred == "nothing")
    with OnDevice():
        found = searcher.search(model, batch)
    assert {tensor.device.type for tensor in found} == {"meta"}


@pytest.mark.parametrize("name", ["cuda:9999", "gpu", "cuda:-1", "cpu:0", ""])
def test_a_device_that_is_not_there_is_refused_by_name(name):
    with pytest.raises(InputError, match=f"--device '?{name}"):
        choose_device(name)


@pytest.mark.parametrize("rank", ["0", "2"])
@pytest.mark.parametrize(("name", "gpus"), [("auto", 2), ("cuda", 2), ("cuda:0", 1)])
def test_every_rank_refuses_more_ranks_than_gpus(rank, name, gpus, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", rank)
    with pytest.raises(InputError, match=f"3 processes .* gives {gpus}. Lower --nproc-per-node"):
        choose_rank_device(name)
    assert choose_rank_device("cpu").type == "cpu"
