"""Every stage in turn, on logs of awkward shapes."""

from dataclasses import replace

import numpy as np
import pytest

from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.semantic_ids.two_tower import embed_items
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.supervised import pretrain
from tests import tiny
from tests.tiny import QUIET, Row

LOGS = {
    "ten users": tiny.rows_of(users=10),
    "one very long history": tuple(Row("a", n // 50, f"i{n * n % 19}") for n in range(4600)),
    "a row to a window": tuple(Row("a", h, f"i{n % 2}") for n, h in enumerate([0, 1, 80, 95])),
}


@pytest.mark.parametrize(
    ("log", "settings"),
    [
        *((log, {}) for log in LOGS),
        ("ten users", {"max_history": 1, "max_copies": 1, "suggestions": 0, "encoder_layers": 0}),
    ],
    ids=str,
)
def test_a_trained_student_finds_every_catalogue_target_with_a_wide_beam(log, settings):
    shop, budget = tiny.shop(rows=LOGS[log], ids=(3, 32), **settings), Budget(2, 16, 0.01)
    codes = Quantiser.fit(embed_items(shop.context.past, budget, 0, QUIET), 3, 32, 0).codes
    shop = shop.with_context(factory=replace(shop.factory, codes=codes))
    student, _ = pretrain(shop.context, budget, QUIET)
    shop.distill(student, DISTILLING_ARMS["smopd-style"])
    eval_set = shop.eval_set
    rank = shop.ranks(student, 30, 100)[:, 0]
    assert np.all(rank[eval_set.histories.item[eval_set.rows] < len(codes)] > 0)
