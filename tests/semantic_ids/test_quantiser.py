import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.semantic_ids import quantiser
from klmopd_cli.semantic_ids.quantiser import Quantiser
from tests.tiny import quick


def assert_distinct_ids(codes, items, levels, size):
    assert codes.shape == (items, levels)
    assert len(np.unique(codes, axis=0)) == items
    assert codes.min() >= 0 and codes.max() < size


@quick
@given(st.integers(2, 4), st.integers(2, 4), st.integers(1, 5), st.data())
def test_every_item_gets_its_own_id_whenever_there_are_enough(levels, size, kinds, data):
    items = data.draw(st.integers(2, size**levels) | st.just(size**levels))
    stream = np.random.default_rng(items)
    vectors = stream.normal(size=(kinds, 3))[stream.integers(kinds, size=items)]
    assert_distinct_ids(Quantiser.fit(vectors, levels, size, 0).codes, items, levels, size)


@pytest.mark.parametrize("value", [0.0, 1.0])
def test_identical_embeddings_get_distinct_ids(value):
    assert_distinct_ids(Quantiser.fit(np.full((100, 4), value), 2, 10, 0).codes, 100, 2, 10)


@pytest.mark.parametrize(("levels", "size"), [(8, 64), (16, 310)])
def test_fewer_items_than_codes_get_long_ids(levels, size):
    vectors = np.random.default_rng(0).normal(size=(5, 4))
    assert_distinct_ids(Quantiser.fit(vectors, levels, size, 0).codes, 5, levels, size)


@pytest.mark.parametrize("length", [1e-30, 1.0, 1e30])
def test_items_of_one_direction_share_a_first_token_whatever_their_length(length):
    stream, kind = np.random.default_rng(0), np.arange(60) % 3
    vectors = (np.eye(3)[kind] + stream.normal(0, 0.02, (60, 3))) * stream.uniform(1, 99, (60, 1))
    first = Quantiser.fit(vectors * length, 3, 12, 0).codes[:, 0]
    assert len({*zip(first, kind, strict=True)}) == len({*first})


def test_the_second_token_describes_what_the_first_leaves_over():
    coarse, fine = np.divmod(np.arange(40) % 4, 2)
    vectors = np.column_stack([coarse * 2 - 1, (fine * 2 - 1) * 0.1])
    runs = [Quantiser.fit(vectors, 6, 2, seed).codes for seed in range(8)]
    # k-means finds the coarse split from most starts, not from all.
    found = [codes for codes in runs if len({*(codes[:, 0] ^ coarse)}) == 1]
    assert any(len({*(codes[:, 1] ^ fine)}) == 1 for codes in found)


def test_ids_depend_on_the_seed_but_not_on_the_size_of_the_chunks(monkeypatch):
    vectors = np.random.default_rng(0).normal(size=(120, 4))
    whole = Quantiser.fit(vectors, 3, 5, 0).codes
    assert not np.array_equal(Quantiser.fit(vectors, 3, 5, 1).codes, whole)
    monkeypatch.setattr(quantiser, "CHUNK", 16)
    assert np.array_equal(Quantiser.fit(vectors, 3, 5, 0).codes, whole)


@quick
@given(st.integers(2, 26), st.integers(0, 9))
def test_later_items_get_the_ids_that_are_left(first, seed):
    vectors = np.random.default_rng(seed).normal(size=(27, 3))
    fitted = Quantiser.fit(vectors[:first], 3, 3, seed)
    assert_distinct_ids(np.vstack([fitted.codes, fitted.encode(vectors[first:])]), 27, 3, 3)
    with pytest.raises(ValueError, match="no room"):
        fitted.encode(vectors[first - 1 :])


def test_a_later_item_lands_beside_those_it_resembles():
    noise = np.random.default_rng(0).normal(0, 0.01, (30, 3))
    fitted = Quantiser.fit(np.eye(3)[np.arange(30) % 3] + noise, 4, 3, 0)
    assert fitted.encode(np.eye(3))[:, 0].tolist() == fitted.codes[:3, 0].tolist()
