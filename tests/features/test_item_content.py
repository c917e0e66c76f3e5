"""Content as vectors and neighbours, and what an item with no rows is given."""

from math import log, sqrt

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.data.items import ALWAYS, ItemTable
from klmopd_cli.features import item_content
from klmopd_cli.features.content_vectors import content_vectors
from klmopd_cli.features.counting import measure_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import NEIGHBOURS_WITH_ROWS, ItemContent
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.semantic_ids.item_vectors import with_content
from tests.tiny import Row, log_of, quick

PROJECTION_NOISE = 0.2  # about two standard deviations of a cosine in 128 dimensions


def table_of(texts, categories=None, numbers=None, available_from=None):
    categories = categories or [[]] * len(texts)
    return ItemTable(
        pa.array([f"i{number:02}" for number in range(len(texts))]),
        pa.array(texts),
        np.cumsum([0, *map(len, categories)]),
        np.array([each for own in categories for each in own], np.uint64),
        np.array(numbers or [[]] * len(texts), float),
        np.array(available_from or [ALWAYS] * len(texts)),
    )


def cosines(table, text_model=None):
    vectors = content_vectors(table, np.ones(len(table), bool), text_model)
    return vectors @ vectors.T


def content_of(table, has_rows, newest=0):
    return ItemContent.of(table, table.item_ids, np.array(has_rows, bool), newest, None)


def test_a_rare_shared_word_counts_for_more_than_a_common_one():
    found = cosines(table_of(["red mug", "red lamp", "Blue MÜG", *["red rug"] * 17, ""]))
    red, mug, once = log(23 / 20), log(23 / 3), log(23 / 2)
    size = sqrt(red**2 + mug**2)
    expected = [1, red**2 / size / sqrt(red**2 + once**2), mug**2 / size / sqrt(mug**2 + once**2)]
    assert found[0, :3] == pytest.approx(expected, abs=PROJECTION_NOISE)
    assert not found[-1].any()


def test_a_number_counts_by_its_rank_and_an_empty_cell_not_at_all():
    prices = [[float(rank)] for rank in range(64)]
    found = cosines(table_of([""] * 65, numbers=[*prices, [np.nan]]))
    assert found[0, 1] == pytest.approx(1) and abs(found[0, 63]) < 2 * PROJECTION_NOISE
    assert not found[64].any()
    cubed = cosines(table_of([""] * 65, numbers=[*([price**3] for (price,) in prices), [np.nan]]))
    assert np.array_equal(cubed, found)


def test_an_item_that_launches_after_the_training_rows_moves_no_other_vector():
    texts, categories = ["red mug", "red lamp", "blue mug"], [[7], [7, 8], [9]]
    before = content_of(table_of(texts, categories), [1, 1, 0], newest=5)
    later = table_of([*texts, "red red rug"], [*categories, [8, 11]], None, [ALWAYS, 9, 5, 6])
    after = content_of(later, [1, 1, 0, 0], newest=5)
    assert np.array_equal(after.vectors[:3], before.vectors[:3])
    assert after.available_from.tolist() == [ALWAYS, ALWAYS, 5, 6]  # an item with rows exists


@quick
@given(st.lists(st.tuples(st.sets(st.integers(0, 9), max_size=3), st.booleans()), min_size=2))
def test_neighbours_are_the_most_alike_among_items_with_rows_and_among_those_without(items):
    categories, has_rows = zip(*items, strict=True)
    content = content_of(table_of([""] * len(items), list(categories)), has_rows)
    vectors = content.vectors[:-1] / 127
    for item, vector in enumerate(vectors):
        parts = np.split(content.cosine[item].astype(float), [NEIGHBOURS_WITH_ROWS])
        for kind, found in zip((True, False), parts, strict=True):
            others = [i for i, has in enumerate(has_rows) if has == kind and i != item]
            plain = sorted([*(max(vector @ vectors[i], 0) for i in others), *[0] * len(found)])
            assert sorted(found) == pytest.approx(plain[-len(found) :], abs=1e-3)


def test_a_catalogue_that_is_searched_in_parts_still_finds_twins(monkeypatch):
    monkeypatch.setattr(item_content, "MAX_COMPARISONS", 1)
    table = table_of([""] * 1200, [[number // 2, 9000 + number // 100] for number in range(1200)])
    content = content_of(table, [1] * 1200)
    best = np.take_along_axis(content.neighbours, content.cosine.argmax(1)[:, None], 1)[:, 0]
    assert np.mean(best == np.arange(1200) ^ 1) > 0.98


def test_an_item_with_no_rows_behaves_as_the_item_that_it_resembles():
    content = content_of(table_of(["red mug", "oak desk", "red mug", "oak desk"]), [1, 1, 0, 0])
    behaviour = np.array([[1.0, 0], [0, 1], [0, -1], [-1, 0]])  # the last two are noise
    vectors = with_content(behaviour, np.array([500, 500, 0, 0]), content)
    assert vectors[2:] == pytest.approx(vectors[:2], abs=0.01)


@pytest.mark.parametrize(("unsold", "share"), [(1, 1), (20, 0.25 * 8 / 20)])
def test_a_new_item_deserves_what_earlier_launches_got_unless_too_many_are_waiting(unsold, share):
    # One time holds nearly all rows, so the last period does. In it, 6 of the 8 items are new, and
    # get 30 of the 200 rows. Average items would get 150.
    rows = [Row("u", 0, "i00"), Row("u", 0, "i01"), *[Row("u", 1, "i00")] * 170]
    rows += [Row("u", 1, f"i{2 + number % 6:02}") for number in range(30)]
    table = table_of(["", "", *["mug"] * (6 + unsold)])
    past = Histories(log_of(rows), ItemIndex(table.item_ids, ("view",), np.ones(2)))
    statistics = measure_items(past, False, content=content_of(table, [1] * 8 + [0] * unsold))
    expected = (30 + 1) / (150 + 1)
    assert statistics.launch_rate[-1] == pytest.approx(expected, rel=1e-4)
    assert statistics.launch_odds(np.array([17, 18])) == pytest.approx([1, share])
    is_launching = statistics.is_launching(np.array([[0], [17], [18]]), np.array([0, 2, 8]))
    assert is_launching.tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_a_text_model_finds_texts_alike_that_share_no_word():
    pytest.importorskip("sentence_transformers", reason="the extra `text` is not installed")
    texts = ["coffee mug", "running shoes", "tea cup", "jogging sneakers", "oak desk", ""]
    found = cosines(table_of(texts), "sentence-transformers/all-MiniLM-L6-v2")
    np.fill_diagonal(found, -1)
    assert found[:4].argmax(axis=1).tolist() == [2, 3, 0, 1]
    assert not found[5, :5].any()
