import numpy as np
import pytest
import torch

from klmopd_cli.training.arms import Arm
from klmopd_cli.training.further_arms.baskets import Baskets
from tests import tiny
from tests.tiny import Row


def test_a_reward_is_the_weight_of_the_requests_rows_that_hold_the_item():
    rows = [Row(user, 0, "i0") for user in "ab"]
    rows += [Row("a", 80, "i1", "buy", (1.0, 2.0))] * 2 + [Row("a", 80, "i2", "view", (1.0, 0.0))]
    rows += [Row("b", 80, "i1", "buy", (1.0, 1.0))]
    baskets = Baskets(tiny.shop(rows=tuple(rows)).context)
    per_request = np.array([4 / 2, 5 / 2])
    assert baskets.worth() == pytest.approx(np.array([[3, 4], [1, 1]]) / per_request)
    rewards = baskets.rows_of(np.array([0, 0, 0, 1, 1])).rewards(torch.tensor([1, 2, 0, 1, 2]))
    expected = np.array([[2, 4], [1, 0], [0, 0], [1, 1], [0, 0]]) / per_request
    assert rewards.T.numpy() == pytest.approx(expected)


def test_the_head_gives_an_objectives_expected_weight_given_the_history_over_its_mean():
    rows = []
    for user in range(24):  # a user who viewed i0 spends 1 or 5, any other 1
        spent = [1.0, 1.0, 5.0, 1.0][user % 4]
        rows += [Row(f"u{user}", 0, f"i{user % 2}"), Row(f"u{user}", 80, "i2", "buy", (1.0, spent))]
    shop, seen = tiny.shop(rows=tuple(rows)), []

    def loss(rollouts):
        seen.append(rollouts.expected_weight)
        return rollouts.student.sum((1, 2))

    shop.distill(shop.model(), Arm(loss, needs_expected_weight=True), batch_size=24)
    quartiles = seen[0].quantile(torch.tensor([0.25, 0.75]), dim=1).T.numpy()
    assert quartiles == pytest.approx(np.array([[1, 1], [1 / 2, 3 / 2]]), rel=0.15)
