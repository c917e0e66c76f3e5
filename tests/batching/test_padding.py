"""A GPU's padded batches give what a CPU's do, and come in few shapes."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from klmopd_cli.batching.padding import bucket, power_of_two, repeat_to
from klmopd_cli.data.split import Role
from klmopd_cli.engine.transfer import pack
from klmopd_cli.evaluation.search import beam_search
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.training.arms import DISTILLING_ARMS
from tests import tiny
from tests.tiny import quick


@quick
@given(st.integers(1, 10**7))
def test_a_size_is_rounded_up_by_less_than_its_factor_and_then_stays(size):
    assert size <= bucket(size) < size * 2**0.5 + 1
    assert size <= power_of_two(size) == power_of_two(power_of_two(size)) < 2 * size


def test_padding_repeats_the_entries_in_turn():
    assert repeat_to(torch.tensor([4, 5, 6]), 8).tolist() == [4, 5, 6, 4, 5, 6, 4, 5]


@pytest.mark.parametrize("copying", [True, False])
@pytest.mark.parametrize("backbone", BACKBONES)
@pytest.mark.parametrize("arm", [None, *DISTILLING_ARMS])
def test_padding_changes_no_loss_and_no_gradient(arm, backbone, copying):
    shop = tiny.shop(backbone, copying).with_context(max_queries=20)
    plain, padded = (
        each.first_step(DISTILLING_ARMS.get(arm), 29) for each in (shop, shop.padded())
    )
    assert_close(padded, plain, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("copying", [True, False])
@pytest.mark.parametrize("backbone", BACKBONES)
def test_padding_changes_no_list(backbone, copying):
    shop = tiny.shop(backbone, copying)
    model, scored = shop.model(), shop.eval_set
    batcher = shop.factory.batcher(scored.histories)
    for requests in (np.arange(3), np.arange(len(scored.ends))):
        request, targets = scored.targets_of(requests)
        arguments = scored.ends[requests], (request, scored.rows[targets])
        batches = [replace(batcher, padded=each).for_search(*arguments) for each in (False, True)]
        assert pack(batches[0]).layout != pack(batches[1]).layout
        plain, padded = (beam_search(model, shop.prior, batch, 7) for batch in batches)
        assert torch.equal(padded.items, plain.items)
        assert torch.equal(padded.survived[: len(targets)], plain.survived)
        assert_close(padded.scores, plain.scores, rtol=0, atol=1e-4)


def test_the_micro_batches_of_a_step_have_one_shape():
    context = tiny.shop().padded().context
    parts = np.split(context.rows(Role.PRETRAINING)[:60], 4)
    batches = [context.batcher.for_targets(rows, mask_seed=0) for rows in parts]
    assert len({pack(batch).layout for batch in batches}) > 1
    assert len({pack(batch).layout for batch in context.batcher.pad(batches)}) == 1
