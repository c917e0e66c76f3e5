import numpy as np
import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.models.backbones import BACKBONES
from tests import tiny
from tests.tiny import MAX_HISTORY, Row, along, chosen, mixture_masses

HISTORY = [Row("a", 91 + n, item) for n, item in enumerate(["i03", "new-a", "i11", "i03", "new-b"])]


@pytest.fixture(
    params=[(name, copying) for name in BACKBONES for copying in (True, False)], ids=str
)
def shop(request):
    return tiny.shop(*request.param)


def some_ids(shop, count):
    return torch.tensor(shop.factory.codes[np.arange(count) % 20]).long()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_next_token_probabilities_sum_to_one_and_multiply_to_the_mixtures_mass(shop, dtype):
    model, ids = shop.model(), tiny.every_id(shop)
    batch = shop.batcher(HISTORY).for_search(np.full(len(ids), len(HISTORY)))
    probs, masses = along(model, shop, batch, ids, dtype), mixture_masses(model, shop, batch, ids)
    assert (probs > 0).all()
    assert_close(probs.sum(-1), torch.ones_like(probs[..., 0]), rtol=1e-5, atol=0)
    assert sum(masses).sum().item() == pytest.approx(1, abs=1e-5)
    assert_close(chosen(probs, ids).prod(1), sum(masses), rtol=1e-4, atol=1e-25)


def test_decoding_token_by_token_gives_the_probabilities_of_one_pass_over_the_id(shop):
    model, ids = shop.model(), tiny.every_id(shop)
    batch = shop.batcher(HISTORY).for_search(np.full(len(ids), len(HISTORY)))
    stepwise, at_once = (read(model, shop, batch, ids) for read in (tiny.token_by_token, along))
    assert_close(stepwise.log(), at_once.log(), rtol=0, atol=1e-4)


def test_where_nobody_repeats_an_own_item_has_only_its_share_of_the_pointer():
    rows = [Row(f"u{u}", 10 * n + u, f"i{(u + n) % 9}") for u in range(9) for n in range(8)]
    shop = tiny.shop(rows=tuple(rows))
    model, batcher = shop.model(), shop.batcher([Row("a", 91, "i3"), Row("a", 92, "i5")])
    batch, ids = batcher.for_search(np.array([2, 2])), some_ids(shop, 6)[[5, 3]]
    shares = model.encode(shop.prior, batch).mixture.candidates
    assert_close(chosen(along(model, shop, batch, ids), ids).prod(1).float(), shares[:2])


def test_supervised_training_scores_a_target_by_the_same_distribution(shop):
    model, eval_set = shop.model(), shop.eval_set
    batcher = shop.factory.batcher(eval_set.histories)
    batch = batcher.for_targets(eval_set.rows, mask_seed=1)
    ids, reachable = shop.prior.trie.spell(batch.targets.item), batch.targets.reachable
    expected = sum(
        mixture_masses(model, shop, batcher.for_rollouts(eval_set.rows, mask_seed=1), ids)
    )
    found = model.target_log_probs(shop.prior, batch)
    assert_close(found[reachable], expected.log().float()[reachable], rtol=0, atol=1e-4)


def test_a_short_history_reads_the_same_packed_for_training_or_alone_for_search(shop):
    late = [row._replace(hour=row.hour + 100) for row in tiny.ROWS]  # all read the last snapshot
    model, batcher = shop.model(), shop.batcher(late)
    rows = np.flatnonzero(batcher.histories.log.history_length)
    short = batcher.histories.log.history_length[rows] <= MAX_HISTORY
    ids = some_ids(shop, len(rows))
    packed = along(model, shop, batcher.for_rollouts(rows, None), ids)
    searched = along(model, shop, batcher.for_search(batcher.histories.history_end(rows)), ids)
    assert_close(packed[short].log(), searched[short].log(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    "change", [{"item": "i17"}, {"event": "buy"}, {"weight": (1.0, 50.0)}, {"hour": 500}], ids=str
)
def test_changing_a_later_event_changes_no_earlier_logits(shop, change):
    model, results = shop.model(), []
    for last in (HISTORY[-1], HISTORY[-1]._replace(**change)):
        batcher = shop.batcher([*HISTORY[:-1], last, Row("a", 600, "i00")])
        batch = batcher.for_rollouts(np.arange(1, 6), mask_seed=None)
        results.append(along(model, shop, batch, some_ids(shop, 5)).log())
    assert_close(results[1][:-1], results[0][:-1], rtol=0, atol=1e-5)
    if "item" in change:
        assert (results[1][-1] - results[0][-1]).abs().max() > 1e-3


def test_rows_that_share_a_timestamp_do_not_see_each_other(shop):
    model, results = shop.model(), []
    for basket in (["i19"], ["i01", "i03", "i19"]):
        rows = [*HISTORY, *(Row("a", 99, item) for item in basket), Row("a", 100, "i00")]
        batch = shop.batcher(rows).for_targets(np.arange(1, len(rows)), mask_seed=None)
        results.append(model.target_log_probs(shop.prior, batch)[-2])
    assert_close(*results)


def test_only_the_pointer_sees_further_back_than_max_history(shop):
    model, results = shop.model(), []
    for oldest in ("i01", "i02"):
        rows = [Row("a", 0, oldest), *(Row("a", 1 + n, "i09") for n in range(MAX_HISTORY))]
        batch = shop.batcher(rows).for_search(np.array([len(rows)]))
        results.append(along(model, shop, batch, some_ids(shop, 1)))
    assert torch.equal(*results) != shop.factory.spec.copy_history


@pytest.mark.parametrize("backbone", BACKBONES)
def test_long_ids_on_a_small_catalogue_keep_exact_probabilities(backbone):
    shop = tiny.shop(backbone, ids=(8, 64))
    model, batcher = shop.model(), shop.batcher(HISTORY)
    ids = torch.tensor([*tiny.candidate_ids(shop, batcher.for_search(np.array([5]))).values()])
    batch = batcher.for_search(np.full(len(ids), 5))
    probs = along(model, shop, batch, ids)
    assert (probs > 0).all()
    assert_close(probs.sum(-1), torch.ones_like(probs[..., 0]), rtol=1e-5, atol=0)
    expected = sum(mixture_masses(model, shop, batch, ids))
    assert_close(chosen(probs, ids).prod(1), expected, rtol=1e-4, atol=0)
