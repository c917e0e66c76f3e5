import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from klmopd_cli.errors import InputError
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.ingest.item_tables import read_item_list, read_item_vectors
from klmopd_cli.semantic_ids.supplied import supplied_embeddings

VECTORS = [[0.5, -1], [2, 3]]
TOKENS = pd.DataFrame({"item": [7, 8], "sid": [["<a_1>", "<b_70>"], ["<a_12>", "<b_0>"]]})


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        if isinstance(content, str):
            (tmp_path / "items").write_bytes(content.encode())
        else:
            content.to_parquet(tmp_path / "items")
        return tmp_path / "items"

    return saved


@pytest.mark.parametrize(
    "content",
    [
        "sku,a,b\n007,0.5,-1\nNA,2,3\n",
        "007,0.5,-1\n\nNA,2,3",
        ",item,0,1\n0,007,0.5,-1\n1,NA,2,3\n",
        "Unnamed: 0,index,movieId,a,b\n0,5,007,0.5,-1\n1,9,NA,2,3\n",
        ",0,1\n007,0.5,-1\nNA,2,3\n",
        "a,b,sku\n0.5,-1,007\n2,3,NA\n",
        "007 0.5 -1\nNA 2 3\n",
        "007\t0.5 -1\nNA\t2 3\n",
        "iid:token\titem_emb:float_seq\n007\t0.5  -1 \nNA\t2 3\n",
        "sku;vector\n007;0,5 -1\nNA;2 3\n",
        'sku,vector\n007,"0.5, -1"\nNA,"2, 3"\n',
        '{"007": [0.5, -1], "NA": [2, 3]}',
        pd.DataFrame(VECTORS, pd.Index(["007", "NA"], name="item"), ["a", "b"]),
        "item_id,0,1\n007,0.5,-1\nNA,2,3\n",
        "\ufeffsku;a;b\r\n007;0,5;-1\r\nNA;2;3\r\n",
        'sku,vector\n007,"[0.5, -1]"\nNA,[2. 3.]\n',
        '{"sku": "007", "vector": [0.5, -1]}\n{"sku": "NA", "vector": [2, 3]}',
        pd.DataFrame({"sku": ["007", "NA"], "vector": VECTORS}, index=["x", "y"]),
        pd.DataFrame({"code": ["007", "NA"], "0": [0.5, 2], "1": [-1, 3]}),
    ],
)
def test_vectors_are_columns_or_one_list(saved, content):
    ids, vectors = read_item_vectors(saved(content))
    assert (ids.to_pylist(), vectors.tolist()) == (["007", "NA"], VECTORS)


@pytest.mark.parametrize(
    "content",
    [
        '{"7": ["<a_1>", "<b_70>"],\n "8": ["<a_12>", "<b_0>"]}',
        '{"7": "<a_1><b_70>", "8": "<a_12><b_0>"}',
        "7\t<a_1><b_70>\n8\t<a_12><b_0>\n",
        "item,first,second\n7,<a_1>,<b_70>\n8,<a_12>,<b_0>\n",
        '{"item": 7, "sid": ["<a_1>", "<b_70>"]}\n{"item": 8, "sid": ["<a_12>", "<b_0>"]}',
        TOKENS,
        TOKENS.to_csv(),
    ],
)
def test_semantic_ids_may_be_spelt_as_tokens(saved, content):
    ids, codes = read_item_vectors(saved(content))
    assert (ids.to_pylist(), codes.tolist()) == (["7", "8"], [[1, 70], [12, 0]])


@pytest.fixture
def embedded(tmp_path):
    def embedded(array, ids, catalogue=("b", "a")):
        np.save(tmp_path / "vectors.npy", array)
        if ids:
            (tmp_path / "vectors.ids.txt").write_text("\n".join(ids))
        item_index = ItemIndex(pa.array(catalogue), (), np.ones(1))
        return supplied_embeddings(tmp_path / "vectors.npy", item_index)

    return embedded


def test_an_array_takes_its_ids_from_the_list_beside_it(embedded):
    assert embedded(np.float16(VECTORS), "ab").table.tolist() == VECTORS[::-1]


@pytest.mark.parametrize(
    ("array", "ids", "message"),
    [
        (VECTORS, "", "one on each line, in .*vectors.ids.txt"),
        (VECTORS, "aab", "has 3 IDs, 2 of them distinct, for the 2 rows"),
        ([[1, 2], [np.nan, 3]], "ab", "item 'b' has a value that is not"),
        ([1, 2], "ab", "one row of numbers"),
        (np.array(VECTORS, dtype=object), "ab", "pickled objects, which are never loaded"),
    ],
)
def test_a_bad_array_is_refused(embedded, array, ids, message):
    with pytest.raises(InputError, match=message):
        embedded(array, ids)


def test_a_file_numbered_from_0_is_not_fitted_to_a_log_numbered_from_1(embedded):
    for ids, catalogue in (("01", "12"), ("12", "01")):
        with pytest.raises(InputError, match="from 0 and the other from 1"):
            embedded(VECTORS, ids, list(catalogue))
    assert "lacks 1 of" in embedded(VECTORS, "01", list("012")).notes[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("sku,a\nx,1\ny,2\nx,3\n", "row 4: item 'x' is repeated"),
        ("sku,a\nx,1\ny,inf\n", "row 3: a value is missing or is not a finite"),
        ("sku,a,b\nx,1,2\ny,2\n", "row 3: a value is missing"),
        ("sku,a\nx,1\n,2\n", "row 3: the item's ID is missing"),
        (pd.DataFrame({"sku": [*"xyz"], "v": [[1, 2], [1], [1, 2]]}), "row 2: there should be 2"),
        (",ref,a,b\n0,39,4,7\n1,38,4,7\n", "first column, which looks like a row number, or 'ref'"),
        ("sku,a\n4.00639E+12,1\n", "row 2: the ID .* was rounded"),
        ("sku\nx\n", "then the numbers"),
        ("sku,a\n", "no items"),
        ("sku,v\nx,1 2\ny,1 2 3\nz,1 2\n", "row 3: there should be 2"),
        ('{"x": ["<a_1>", "<b_2>"], "x": ["<a_1>", "<b_3>"]}', "item 'x' is repeated"),
        ("sku,v\nx,<a_1><b_2>\ny,<a_1><eos>\n", "row 3: a value is missing"),
    ],
)
def test_bad_vectors_are_refused_by_row(saved, content, message):
    with pytest.raises(InputError, match=message):
        read_item_vectors(saved(content))


@pytest.mark.parametrize(
    "content",
    [
        "7\n10\n7",
        '\ufeffSKU\r\n"7"\r\n\r\n 10 \r\n',
        "7.0\n10.0\n",
        "7,,\n10,,\n",
        pd.DataFrame({"n": [7, 10]}),
        "In stock\nsku\n7\n10\n",
        "Stock, May 2024\nExported by the shop\n\nItem ID\n7\n10\n",
    ],
)
def test_a_list_of_items_needs_no_header(saved, content):
    assert read_item_list(saved(content)).to_pylist() == ["7", "10"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no items"),
        ("sku,n\nx,0\n", "several columns"),
        ("7,\n10,0\n", "several columns"),
        ("7,10,12\n", "several columns"),
        ("Stock of 3 May\n\n7\n10\n", "'Stock of 3 May', could be a title or an item"),
        ("Bestand\n85123A\n7\n", "'Bestand', could be a title"),
        ("In stock\napple\npear\n", "'In stock', could be a title"),
    ],
)
def test_an_empty_wider_or_doubtful_list_is_refused(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_item_list(saved(text))


def test_a_header_settles_that_a_word_is_an_item(saved):
    assert read_item_list(saved("item\nPOST\n7\n10\n")).to_pylist() == ["POST", "7", "10"]


def test_items_in_a_list_may_hold_spaces_and_accents(tmp_path):
    (tmp_path / "items").write_bytes("Café au lait\nThé vert menthe\n".encode("cp1252"))
    assert read_item_list(tmp_path / "items").to_pylist() == ["Café au lait", "Thé vert menthe"]


@pytest.mark.parametrize("first", ["a", "book", "product"])
def test_a_first_item_that_is_a_common_word_is_not_taken_for_a_header(saved, first):
    assert read_item_vectors(saved(f"{first},0,0\nb,1,0\n"))[0].to_pylist() == [first, "b"]
    assert read_item_list(saved(f"{first}\nb\n")).to_pylist() == [first, "b"]
