import numpy as np
import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.distill.calibration import calibration_from
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.calibrate import measure_discrepancies
from klmopd_cli.training.supervised import fine_tune, pretrain
from tests import tiny
from tests.tiny import OBJECTIVES, QUIET, along


def measured(shop, requests, checkpointer=QUIET):
    teachers = [shop.model(1), shop.model(2)]
    return measure_discrepancies([shop.model()], teachers, shop.context, requests, [checkpointer])[
        0
    ]


def test_calibration_is_the_expected_kl_on_the_initial_students_own_prefixes():
    shop = tiny.shop("compact", False)
    context, ids = shop.context, [*map(tuple, shop.factory.codes.tolist())]
    requests, mask_seed = context.middle_requests, context.step_randomness("calibrate", 0)[1]
    batch = context.batcher.for_rollouts(requests.repeat(len(ids)), mask_seed)
    tokens = torch.tensor(ids * len(requests))
    probs = torch.stack([along(shop.model(seed), shop, batch, tokens) for seed in range(3)])

    def expected_on_prefixes_of(sampler):
        chances = [tiny.restricted_chances(ids, part) for part in sampler.split(len(ids))]
        weight = torch.tensor(np.concatenate(chances)) / len(requests)
        return weight @ tiny.plain_kl(probs[0], probs[1:])

    found = calibration_from(measured(shop, 8000)[0], OBJECTIVES)
    own, *theirs = (
        ((found.discrepancy - expected_on_prefixes_of(sampler)) / found.standard_error).abs().max()
        for sampler in (*probs, torch.ones_like(probs[0]))
    )
    assert found.prefixes.tolist() == [8000] * 3
    assert own < 4 < min(theirs)


def test_calibration_is_the_same_in_micro_batches_and_across_a_stop():
    shop, checkpointer = tiny.shop(), tiny.Stopping(2)
    in_parts = shop.with_context(max_queries=7)
    with pytest.raises(tiny.Stop):
        measured(in_parts, 30, checkpointer)
    assert_close(measured(in_parts, 30, checkpointer), measured(shop, 30), rtol=1e-5, atol=0)
    assert checkpointer.shown == [1, 2, 3, 4, 5]


def test_long_ids_on_a_small_catalogue_are_never_refused_over_rounding():
    shop = tiny.shop(ids=(8, 64))
    initial, _ = pretrain(shop.context, Budget(20, 32, 0.05), QUIET)
    teachers = [shop.factory.model(initial.state_dict()) for _ in OBJECTIVES]
    for teacher, mix in zip(teachers, np.eye(2), strict=True):
        fine_tune(teacher, shop.context, mix, Budget(1, 16, 1e-4), QUIET)
    sums, _ = measure_discrepancies([initial], teachers, shop.context, 32, [QUIET])[0]
    calibration = calibration_from(sums, OBJECTIVES)
    assert 0 < calibration.discrepancy.min() < 1e-7
    assert_close(calibration.weights.sum(0), torch.ones(8).double())


def test_a_teacher_that_never_moved_is_refused_by_name():
    shop = tiny.shop()
    teachers = [shop.model(1), shop.model()]
    sums, _ = measure_discrepancies([shop.model()], teachers, shop.context, 8, [QUIET])[0]
    with pytest.raises(ValueError, match="revenue has zero discrepancy at position 1"):
        calibration_from(sums, OBJECTIVES)
