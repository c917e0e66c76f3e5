import numpy as np
import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.evaluation.search import beam_search
from klmopd_cli.models.backbones import BACKBONES
from tests import tiny
from tests.tiny import Row

HISTORY = [Row("a", 91 + n, item) for n, item in enumerate(["i03", "new-a", "i11", "i03", "new-b"])]
END = np.array([len(HISTORY)])


@pytest.fixture(
    params=[(name, copying) for name in BACKBONES for copying in (True, False)], ids=str
)
def shop(request):
    return tiny.shop(*request.param)


def assert_lists_every_candidate_as_scored_one_by_one(shop, beam):
    model, batcher = shop.model(), shop.batcher(HISTORY)
    masses = {i: sum(parts) for i, parts in tiny.one_by_one(model, shop, batcher, END[0]).items()}
    ranked = sorted(masses, key=masses.get, reverse=True)
    found = beam_search(model, shop.prior, batcher.for_search(END), beam)
    assert found.items[0].tolist() == ranked + [-1] * (found.items.shape[1] - len(ranked))
    expected = np.log([masses[item] for item in ranked])
    assert found.scores[0, : len(ranked)].tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("beam", [22, 500])
def test_a_beam_that_covers_the_candidates_lists_each_once_in_order_of_its_mass(shop, beam):
    assert_lists_every_candidate_as_scored_one_by_one(shop, beam)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_long_ids_on_a_small_catalogue_are_searched_exactly(backbone):
    assert_lists_every_candidate_as_scored_one_by_one(tiny.shop(backbone, ids=(8, 64)), 30)


@pytest.mark.parametrize("beam", [1, 3, 7])
def test_a_narrow_beam_keeps_the_heaviest_real_prefixes_at_each_level(shop, beam):
    model, batcher, every = shop.model(), shop.batcher(HISTORY), tiny.every_id(shop)
    repeated = batcher.for_search(END.repeat(len(every)))
    mass = sum(tiny.mixture_masses(model, shop, repeated, every)).view(5, 5, 5)
    ids, kept = tiny.candidate_ids(shop, repeated), [()]
    for length in (1, 2, 3):
        extended = {each[:length] for each in ids.values() if each[: length - 1] in kept}
        kept = sorted(extended, key=lambda prefix: -mass[prefix].sum())[:beam]
    found = beam_search(model, shop.prior, batcher.for_search(END), beam)
    assert [ids[item] for item in found.items[0].tolist()] == kept
    assert found.scores[0].tolist() == pytest.approx(np.log([mass[i] for i in kept]), abs=1e-4)


def test_unknown_items_of_the_history_are_found_only_when_copying(shop):
    batcher = shop.batcher([*HISTORY, Row("b", 91, "new-c")])
    found = beam_search(shop.model(), shop.prior, batcher.for_search(END), 40)
    unknown = set(batcher.histories.item[[1, 4]].tolist())
    expected = {*range(20), -1} | (unknown if shop.factory.spec.copy_history else set())
    assert set(found.items[0].tolist()) == expected


def test_a_history_gets_the_same_list_alone_or_batched_with_longer_ones(shop):
    model, batcher = shop.model(), shop.batcher(tiny.ROWS)
    ends = batcher.histories.log.offsets[:4] + np.array([1, 4, 3, 12])
    together = beam_search(model, shop.prior, batcher.for_search(ends), 5)
    for request in range(4):
        alone = beam_search(model, shop.prior, batcher.for_search(ends[[request]]), 5)
        assert torch.equal(alone.items[0], together.items[request])
        assert_close(alone.scores[0], together.scores[request], rtol=0, atol=1e-4)
