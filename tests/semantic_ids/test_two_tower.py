import numpy as np
import pytest

from klmopd_cli.features.histories import Histories
from klmopd_cli.semantic_ids.two_tower import embed_items
from klmopd_cli.spec.training import Budget
from tests import tiny
from tests.tiny import QUIET, Row


def test_items_of_the_same_users_end_up_closer_than_any_others():
    stream = np.random.default_rng(0)
    rows = [
        Row(f"u{user}", hour, f"i{item * 4 + user % 4:02}")
        for user in range(80)
        for hour, item in enumerate(stream.permutation(5))
    ]
    past = Histories(tiny.log_of(rows), tiny.shop().factory.item_index)
    vectors = embed_items(past, Budget(60, 64, 0.01), 0, QUIET)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    cosine, taste = vectors @ vectors.T, np.arange(20) % 4
    assert cosine[taste == taste[:, None]].min() > cosine[taste != taste[:, None]].max()


def test_a_user_who_only_repeats_one_item_leaves_finite_embeddings():
    rows = [Row("a", hour, "i00") for hour in range(5)] + [Row("b", 0, "i01"), Row("b", 1, "rare")]
    past = Histories(tiny.log_of(rows), tiny.shop().factory.item_index)
    vectors = embed_items(past, Budget(5, 16, 0.02), 0, QUIET)
    assert len(vectors) == 20 and np.isfinite(vectors).all()


def test_seven_steps_a_stop_and_thirteen_more_equal_twenty():
    arguments, checkpointer = (tiny.shop().context.past, Budget(20, 16, 0.02), 0), tiny.Stopping(7)
    with pytest.raises(tiny.Stop):
        embed_items(*arguments, checkpointer)
    assert np.array_equal(embed_items(*arguments, checkpointer), embed_items(*arguments, QUIET))
    assert checkpointer.shown == list(range(1, 21))
