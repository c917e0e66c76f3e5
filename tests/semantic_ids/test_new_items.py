"""IDs for new items, beside those of a trained model."""

import numpy as np
import pyarrow as pa
import pytest

from klmopd_cli.data.log import Log
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.semantic_ids.new_items import extended_codes, stand_in_centroids
from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.spec.training import TokenizerSpec

# The items 0 and 1 share a first token, as do 2 and 3.
CODES = np.array([[0, 0], [0, 1], [2, 0], [2, 3]], dtype=np.int32)
KNOWN = Quantiser(stand_in_centroids(2, 4), CODES)


def extended(users, items, known=KNOWN, content=None, **supplied):
    """`users` lists each one's items, which come a second apart."""
    ids, item = pa.array([f"i{n}" for n in range(items)]), np.concatenate(users).astype(np.int32)
    offsets, size = np.cumsum([0, *map(len, users)]), len(item)
    columns = item, np.arange(size) * 10**6, np.zeros(size, np.int16), np.ones((size, 1))
    log = Log(pa.array([f"u{n}" for n in range(len(users))]), ids, ("",), offsets, *columns)
    past = Histories(log, ItemIndex(ids, ("",), np.ones(1)))
    content = content or ItemContent.none(items)
    return extended_codes(known, past, content, False, TokenizerSpec(**supplied))


def test_a_code_decodes_to_the_sum_of_its_centroids():
    centroids = np.array([[[1, 0], [0, 1]], [[0.5, 0], [0, -0.25]]], dtype=np.float32)
    vectors = Quantiser(centroids, CODES[:0]).decode(np.array([[0, 1], [1, 0]]))
    assert vectors.tolist() == [[1, -0.25], [0.5, 1]]


def test_a_new_item_lands_beside_those_that_it_is_had_with_even_through_another_new_one():
    codes = extended([[4, 0, 1], [2, 3, 5], [5, 6]], 7)
    assert codes[4:, 0].tolist() == [0, 2, 2]


def test_an_item_without_rows_lands_beside_those_that_it_resembles():
    vectors = np.full((7, 1), 127, np.int8)
    neighbours = np.array([[1], [0], [3], [2], [3], [0]], np.int32)
    content = ItemContent(vectors, neighbours, np.ones((6, 1), np.float16), np.zeros(6))
    assert extended([[0, 1], [2, 3]], 6, content=content)[4:, 0].tolist() == [2, 0]


@pytest.mark.parametrize("seed", range(20))
def test_known_items_keep_their_ids_and_all_differ_until_the_last_is_taken(seed):
    chance = np.random.default_rng(seed)
    old = int(chance.integers(1, 27))
    size = 27 if seed % 2 else int(chance.integers(old, 28))
    codes = np.stack(np.unravel_index(chance.permutation(27)[:old], [3] * 3), 1).astype(np.int32)
    users = [chance.integers(size, size=chance.integers(1, 6)) for _ in range(6)]
    found = extended(users, size, Quantiser(stand_in_centroids(3, 3), codes))
    assert found[:old].tolist() == codes.tolist()
    assert len({*map(tuple, found.tolist())}) == size and {*found.ravel()} <= {0, 1, 2}


def supplied(path, rows):
    lines = (f"i{n}," + ",".join(map(str, row)) for n, row in enumerate(rows))
    path.write_text("\n".join(["item," + ",".join(f"c{n}" for n in range(len(rows[0]))), *lines]))
    return path


def test_a_supplied_id_is_used_if_it_is_free_and_fits(tmp_path, caplog):
    path = supplied(tmp_path / "ids.csv", [*CODES.tolist(), [3, 2], [2, 3], [9, 0]])
    codes = extended([[4, 0, 1, 5, 6]], 7, ids=path).tolist()
    assert codes[4] == [3, 2] and codes[5] in ([2, 1], [2, 2]) and codes[6][0] == 0
    assert "for 1 of the new items" in caplog.text


def test_a_supplied_embedding_outweighs_the_rows(tmp_path):
    rows = [*KNOWN.decode(CODES), KNOWN.centroids[0, 1] + KNOWN.centroids[1, 2]]
    codes = extended([[0, 4, 1]], 5, embeddings=supplied(tmp_path / "vectors.csv", rows))
    assert codes[4].tolist() == [1, 2]


def test_a_file_that_was_fitted_anew_is_not_used(tmp_path, caplog):
    path = supplied(tmp_path / "ids.csv", [[1, 0], [1, 1], [3, 0], [3, 1], [1, 2]])
    assert extended([[0, 4, 1]], 5, ids=path)[4, 0] == 0
    assert "no longer matches" in caplog.text
