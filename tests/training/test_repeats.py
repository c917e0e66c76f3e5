import pytest
import torch

from klmopd_cli.training.further_arms.repeats import Repeats
from tests import tiny
from tests.tiny import Row

USERS = 40


@pytest.fixture(scope="module")
def shop():
    """A quarter of the clicks and three quarters of the revenue repeat the user's one item."""
    rows = []
    for user in range(USERS):
        repeats = user % 4 == 0
        later = f"i{user // 4 + (not repeats):02}"
        rows.append(Row(f"u{user:02}", user, f"i{user // 4:02}"))
        rows.append(Row(f"u{user:02}", 80, later, "buy", (1.0, 9.0 if repeats else 1.0)))
    rows.append(Row("first", 0, "i10"))
    return tiny.shop("compact", False, rows=tuple(rows))


class Even:
    """A teacher that gives every item the same chance."""

    def __init__(self, chance):
        self.chance = chance

    def target_log_probs(self, _, batch):
        return torch.full(batch.targets.item.shape, self.chance).log()


def odds_along(shop, chance, tokens):
    rows = shop.context.middle_requests[:1]  # its history is i00
    repeats = Repeats([Even(chance)] * 2, shop.context)
    return repeats.masses(repeats.candidates(rows), tokens[None])[:, 0]


@pytest.mark.parametrize(("chance", "odds"), [(1e-6, [1 / 3, 3]), (0.1, [0.2, 2.6])])
def test_the_odds_bring_a_teachers_chance_of_a_repeat_to_the_objectives_share(shop, chance, odds):
    # (chance + odds) / (1 + odds) is 1/4 for clicks and 3/4 for revenue.
    masses = odds_along(shop, chance, torch.tensor(shop.factory.codes[0]).long())
    assert masses[:, 0].sum(-1).tolist() == pytest.approx(odds, rel=0.1)


def test_the_odds_lie_on_the_items_next_token_until_the_rollout_leaves_its_prefix(shop):
    own = torch.tensor(shop.factory.codes[0]).long()
    masses = odds_along(shop, 1e-6, (own + torch.tensor([0, 1, 0])) % 4)
    assert masses[0].nonzero().tolist() == [[0, own[0]], [1, own[1]]]
    assert torch.equal(masses[:, 0, own[0]], masses[:, 1, own[1]])
