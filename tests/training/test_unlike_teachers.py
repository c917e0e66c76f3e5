"""Teachers whose model is not the student's, several rollouts a history, and guided rollouts."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.distill.calibration import calibration_from
from klmopd_cli.training.arms import Arm
from klmopd_cli.training.calibrate import measure_discrepancies
from klmopd_cli.training.further_arms.guidance import GUIDED_SHARE, pointer_guide
from klmopd_cli.training.rollouts import encode_for_rollouts, sample_ids
from tests import tiny
from tests.tiny import Row, along

PAIRS = {
    "copying teachers": ({"copy_history": False}, {"width": 12, "max_history": 3}),
    "copying student": ({}, {"backbone": "tiger", "copy_history": False}),
}


def shop_of(pair):
    student, teachers = PAIRS[pair]
    return tiny.shop(**student).taught_by(tiny.shop(**teachers))


def first_rollouts(shop, **needs):
    seen = []

    def loss(rollouts):
        seen.append(rollouts)
        return rollouts.student.sum((1, 2))

    shop.distill(shop.model(), Arm(loss, **needs), batch_size=len(shop.context.middle_requests))
    return seen[0]


def histories_of_a_step(shop, side):
    """All of the middle window's, as `first_rollouts` takes them, with a request per rollout."""
    rows, mask_seed = shop.context.middle_requests, shop.context.step_randomness("distill", 0)[1]
    return side.context.batcher.for_rollouts(rows.repeat(4), mask_seed)


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("pair", PAIRS)
def test_each_model_reads_every_rollout_as_it_would_alone(pair, padded):
    shop = shop_of(pair)
    seen = first_rollouts(shop.padded() if padded else shop, needs_initial=True)
    readers = [(shop, 0), (shop, 0), (shop.teaching, 1), (shop.teaching, 2)]
    for (side, seed), found in zip(
        readers, [seen.student, seen.initial, *seen.teachers], strict=True
    ):
        batch = histories_of_a_step(shop, side)
        expected = tiny.token_by_token(side.model(seed), side, batch, seen.tokens)
        assert_close(found.detach(), expected.log().float(), rtol=0, atol=1e-3)


def test_calibration_is_the_expected_kl_to_teachers_that_read_their_own_inputs():
    shop = shop_of("copying teachers")
    theirs, ids = shop.teaching, [*map(tuple, shop.factory.codes.tolist())]
    rows, mask_seed = shop.context.middle_requests, shop.context.step_randomness("calibrate", 0)[1]
    tokens = torch.tensor(ids * len(rows))

    def probs_of(side, seed):
        batch = side.context.batcher.for_rollouts(rows.repeat(len(ids)), mask_seed)
        return along(side.model(seed), side, batch, tokens)

    own = probs_of(shop, 0)
    chances = np.concatenate([tiny.restricted_chances(ids, part) for part in own.split(len(ids))])
    divergence = tiny.plain_kl(own, torch.stack([probs_of(theirs, 1), probs_of(theirs, 2)]))
    expected = torch.tensor(chances) / len(rows) @ divergence
    teachers = [theirs.model(1), theirs.model(2)]
    ((sums, _),) = measure_discrepancies(
        [shop.model()], teachers, shop.context, 4000, [tiny.QUIET], theirs.context
    )
    found = calibration_from(sums, tiny.OBJECTIVES)
    assert ((found.discrepancy - expected) / found.standard_error).abs().max() < 4


@torch.no_grad()
def test_guided_rollouts_follow_the_teachers_shares_and_the_others_the_student():
    shop, count = shop_of("copying teachers"), 8192
    history = [Row("a", 91 + n, item) for n, item in enumerate(["i03", "new-a", "i11", "i00"])]

    def encoded(side, seed):
        batch = side.batcher(history).for_rollouts(np.array([3]), None, count)
        return encode_for_rollouts(side.model(seed), side.prior, batch, count)

    teachers, weights = [encoded(shop.teaching, seed) for seed in (1, 2)], [0.5, 2.0]
    noise = torch.quasirandom.SobolEngine(4, scramble=True, seed=0).draw(count)
    guide = pointer_guide(
        teachers, torch.tensor(weights)[:, None].expand(2, count), noise[:, 0], 20
    )
    _, beams = sample_ids(shop.model(), shop.prior, encoded(shop, 0), noise[:, 1:], guide)

    pointed, batcher = np.zeros(20), shop.teaching.batcher(history)
    for seed, weight in enumerate(weights, 1):
        masses = tiny.one_by_one(shop.teaching.model(seed), shop.teaching, batcher, 3)
        assert len(masses) == 21  # the student cannot list the unknown item
        pointed += weight * np.array([masses[item][1] for item in range(20)])
    ids = [*map(tuple, shop.factory.codes.tolist())]
    batch = shop.batcher(history).for_search(np.full(20, 3))
    own = tiny.restricted_chances(ids, along(shop.model(), shop, batch, torch.tensor(ids)))
    expected = GUIDED_SHARE * pointed / pointed.sum() + (1 - GUIDED_SHARE) * own
    assert np.bincount(beams.items()[:, 0], minlength=20) / count == pytest.approx(
        expected, abs=0.004
    )


@pytest.mark.parametrize(
    ("student", "teachers", "is_guided"),
    [(False, True, True), (True, True, False), (False, False, False)],
)
def test_only_a_student_without_the_teachers_pointer_is_guided(student, teachers, is_guided):
    shop = tiny.shop(copy_history=student).taught_by(tiny.shop(copy_history=teachers))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("klmopd_cli.training.further_arms.expected_weight.HEAD_STEPS", 1)
        found = first_rollouts(shop, needs_expected_weight=True, is_guided=True).tokens
    assert torch.equal(found, first_rollouts(shop).tokens) != is_guided
