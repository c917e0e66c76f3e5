import numpy as np
import pyarrow as pa
import pytest

from klmopd_cli.errors import InputError
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.semantic_ids.supplied import supplied_embeddings, supplied_ids

VOCABULARY = ItemIndex(pa.array(["007", "7", "a", "b"]), (), np.ones(2))


@pytest.fixture
def file_of(tmp_path):
    def write(*lines):
        path = tmp_path / "own.csv"
        path.write_text("\n".join(lines) + "\n")
        return path

    return write


def test_distinct_ids_are_kept_as_given_in_the_catalogues_order(file_of):
    path = file_of("item,x,y", "b,0,0", "7,3,1", "other,9,9", "a,3,0", "007,1,2")
    codes, notes = supplied_ids(path, VOCABULARY)
    assert (codes.tolist(), notes) == ([[1, 2], [3, 1], [3, 0], [0, 0]], [])


def test_shared_ids_get_as_many_more_tokens_as_tell_them_apart(file_of):
    codes, notes = supplied_ids(file_of("007,1,1", "7,1,1", "a,0,1", "b,1,1"), VOCABULARY)
    assert codes[:, :2].tolist() == [[1, 1], [1, 1], [0, 1], [1, 1]]
    assert codes.shape == np.unique(codes, axis=0).shape == (4, 4)
    assert "2 items share their ID" in notes[0]


def test_items_without_an_id_get_distinct_ones_under_a_first_token_of_their_own(file_of):
    codes, notes = supplied_ids(file_of("item,x,y", "a,0,0"), VOCABULARY)
    assert codes[:, 0].tolist() == [1, 1, 0, 1]
    assert len(np.unique(codes, axis=0)) == 4
    assert "lacks 3 of the catalogue's 4 items" in notes[0]


@pytest.mark.parametrize("token", ["0.5", "-1", "9000"])
def test_a_token_that_is_no_small_whole_number_is_refused_naming_the_item(file_of, token):
    with pytest.raises(InputError, match=f"the item 'b' the token {token};"):
        supplied_ids(file_of("7,0,0", f"b,1,{token}"), VOCABULARY)


@pytest.mark.parametrize("length", [1, 17])
def test_ids_that_are_too_short_or_too_long_are_refused(file_of, length):
    lines = [item + f",{n}" * length for n, item in enumerate(["007", "7", "a", "b"])]
    with pytest.raises(InputError, match=f"would have {length} tokens"):
        supplied_ids(file_of(*lines), VOCABULARY)


def test_items_without_an_embedding_get_the_mean_of_the_catalogues(file_of):
    vectors, notes = supplied_embeddings(file_of("b,1,0.5", "other,9,9", "007,3,-2"), VOCABULARY)
    assert vectors.tolist() == [[3, -2], [2, -0.75], [2, -0.75], [1, 0.5]]
    assert "lacks 2 of the catalogue's 4 items" in notes[0]


@pytest.mark.parametrize("read", [supplied_ids, supplied_embeddings])
def test_a_file_of_other_items_is_refused_showing_an_id_of_the_log(file_of, read):
    with pytest.raises(InputError, match=r"no item of own\.csv is in the log.*'007'"):
        read(file_of("x,0,1", "y,1,0"), VOCABULARY)
