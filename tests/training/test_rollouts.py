from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.training.arms import Arm
from klmopd_cli.training.rollouts import sample_ids
from tests import tiny
from tests.tiny import Row, along

HISTORY = [Row("a", 91 + n, item) for n, item in enumerate(["i03", "new-a", "i11", "new-b", "i00"])]


def rolled_out(shop, noise):
    batch = shop.batcher(HISTORY).for_rollouts(np.full(len(noise), 4), mask_seed=None)
    model = shop.model()
    ids, beams = sample_ids(model, shop.prior, model.encode(shop.prior, batch), noise)
    return batch, SimpleNamespace(tokens=ids.tokens, items=beams.items()[:, 0])


@pytest.mark.parametrize("copy_history", [True, False])
@torch.no_grad()
def test_rollouts_follow_the_students_distribution_restricted_to_candidates(copy_history):
    shop, count = tiny.shop("compact", copy_history), 4096
    noise = torch.quasirandom.SobolEngine(3, scramble=True, seed=0).draw(count)
    batch, sampled = rolled_out(shop, noise)
    ids = tiny.candidate_ids(shop, batch)
    assert len(ids) == 20 + 2 * copy_history  # the history's unknown items
    assert [ids[item] for item in sampled.items.tolist()] == [*map(tuple, sampled.tokens.tolist())]

    each = shop.batcher(HISTORY).for_search(np.full(len(ids), 4))
    probs = along(shop.model(), shop, each, torch.tensor([*ids.values()]))
    shares = [(sampled.items == item).sum().item() / count for item in ids]
    assert shares == pytest.approx(tiny.restricted_chances([*ids.values()], probs), abs=0.004)


@pytest.mark.parametrize("uniform", [0.0, 1 - 2**-24])
@pytest.mark.parametrize("ids", [(3, 4), (8, 64)])
def test_noise_at_either_end_of_its_range_still_draws_a_candidate(uniform, ids):
    shop = tiny.shop(ids=ids)
    batch, sampled = rolled_out(shop, torch.full((1, ids[0]), uniform))
    assert tiny.candidate_ids(shop, batch)[sampled.items.item()] == (*sampled.tokens[0].tolist(),)


def test_an_unknown_item_of_the_history_can_be_sampled():
    shop = tiny.shop()
    _, sampled = rolled_out(shop, torch.rand(500, 3, generator=torch.manual_seed(0)))
    assert {*shop.batcher(HISTORY).histories.item[[1, 3]]} < {*sampled.items.tolist()}


@pytest.mark.parametrize("backbone", BACKBONES)
def test_all_models_read_the_sampled_prefixes_and_only_the_sampler_has_a_gradient(backbone):
    shop, seen = tiny.shop(backbone), []

    def loss(rollouts):
        seen.append(rollouts)
        return rollouts.student.sum((1, 2))

    distillation = shop.distillation(shop.student(shop.model(), Arm(loss)))
    (inputs,) = distillation.batch_of(0)
    distillation.gradients_of((inputs,))
    (rollouts,) = seen
    for seed, log_probs in enumerate([rollouts.student, *rollouts.teachers]):
        expected = tiny.token_by_token(shop.model(seed), shop, inputs.batch, rollouts.tokens)
        assert_close(log_probs, expected.log().float(), rtol=0, atol=1e-4)
        assert log_probs.requires_grad == (seed == 0)
