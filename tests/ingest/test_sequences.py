import gzip
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from klmopd_cli.data.split import split_log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.init.proposal import propose_spec
from klmopd_cli.ingest.log_reader import read_histories, read_log
from klmopd_cli.spec.loading import load_spec, validate_spec
from tests.ingest.log_files import rows_of

AMAZON = Path(__file__).parents[3] / "shared/data/amazon"
ITEMS = {"1": ["9", "3", "9", "10"], "2": ["3"], "3": ["5", "10"]}
ROWS = [(u, i, place, "", 1) for u, items in ITEMS.items() for place, i in enumerate(items)]
LINES = "1 9 3 9 10\n2 3\n3 5 10\n"
PAIRS = "1 9\n3 5\n1 3\n2 3\n1 9\n3 10\n1 10\n"
FRAME = pd.DataFrame([line.split() for line in PAIRS.splitlines()], columns=["user", "item"])
FORMS = {
    "lines": LINES,
    "pairs": PAIRS,
    "json": json.dumps({user: [*map(int, items)] for user, items in ITEMS.items()}, indent=4),
    "json of texts": json.dumps(ITEMS),
    "json lines": "\n".join(json.dumps({"user": u, "items": i}) for u, i in ITEMS.items()),
    "windows": "\ufeff" + LINES.replace("\n", " \r\n\r\n"),
    "utf-16": LINES.encode("utf-16"),
    "gzip": gzip.compress(LINES.encode()),
    "comment": "# users, oldest first\n" + LINES,
    "spreadsheet": "1;9;3;9;10\n2;3;;;\n;;;;\n3;5;10;;\n",
    "lists in cells": 'user_id,item_ids\n1,"[9, 3, 9, 10]"\n2,[3]\n3,"[5, 10]"\n',
    "title and header": "Beauty\nuser items\n" + LINES,
    "pairs with a header": "user_id\titem_id\n" + PAIRS.replace(" ", "\t") + "\t\n\n",
    "two files joined": FRAME[:3].to_csv(index=False) + FRAME[3:].to_csv(index=False),
    "pandas": FRAME[["item", "user"]].to_csv(),
    "parquet": FRAME.to_parquet(),
}


def spec_of(path, **data):
    return validate_spec({"name": "s", "data": {"preset": "sequences", "path": path} | data}, "")


@pytest.fixture
def saved(tmp_path):
    def saved(content):
        (tmp_path / "log").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "log"

    return saved


def read(path, **data):
    spec = spec_of(path, **data)
    return read_log(spec.data, spec.objectives)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows_and_is_recognised(saved, tmp_path, form):
    (tmp_path / "spec.yaml").write_text(propose_spec(str(saved(FORMS[form]))))
    spec = load_spec(str(tmp_path / "spec.yaml"))
    assert (spec.data.preset, spec.data.split) == ("sequences", "leave-one-out")
    log, left_out = read_log(spec.data, spec.objectives)
    assert (rows_of(log), left_out, list(spec.objectives)) == (ROWS, {}, ["next"])


@pytest.mark.parametrize(
    "frame",
    [
        FRAME.astype(int),
        FRAME.rename(columns={"user": "User ID", "item": "asin"}).assign(rating=5),
        pd.DataFrame({"user": ITEMS.keys(), "items": ITEMS.values()}),
        pd.DataFrame({"user": ITEMS.keys(), "sequence": map(" ".join, ITEMS.values())}),
    ],
)
def test_histories_may_be_a_frame_of_pairs_or_of_lists(frame):
    spec = spec_of("unread")
    assert rows_of(read_histories(frame, spec.data, spec.objectives)[0]) == ROWS


def test_positions_go_on_across_blocks_and_skip_padding(saved, monkeypatch):
    monkeypatch.setattr("klmopd_cli.ingest.sequences.BLOCK_CHARACTERS", 5)
    assert rows_of(read(saved(PAIRS))[0]) == ROWS
    log, left_out = read(saved("1 9 3 9 10\n2 0 0 0 3\n3 0 0 5 10\n4\n,7\n"), missing=[0])
    assert (rows_of(log), left_out) == (ROWS, {"no item": 6, "no user": 1})


def test_items_are_numbered_by_neither_their_ids_nor_the_file(saved):
    def order(items):
        text = "".join(f"{item % 7} {item}\n" for item in items)
        return [*map(int, read(saved(text))[0].item_ids.to_pylist())]

    whole, some = order(range(1000, 2000)), random.Random(0).sample(range(1000, 2000), 300)
    assert abs(np.corrcoef(whole, range(1000))[0, 1]) < 0.1
    assert order(some) == [item for item in whole if item in some]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 9 5 978300760\n1 3 4 978300761\n", "row 2: user '1' comes a second time.*klmopd init"),
        ('{"1": [2, 3], "1": [4, 5]}', "user '1' comes a second time"),
        ("user,item,timestamp\n1,9,5\n", "has the column 'timestamp'"),
        ('{"1": [[9, 1500000000]]}', "user '1' should have a flat list"),
        ('{"1": [9, 3], "2": [4', "cannot read"),
        ('{"0": ["<a_1>", "<b_2>"]}', "semantic IDs"),
        ("Beauty, 5 core\n" + LINES, "could be a title"),
        ("1 4.00639E+12 7\n", "row 1: the ID .* was rounded"),
        (pd.DataFrame({"a": [1], "b": [2]}).to_parquet(), "needs one column of users"),
        ('// users\n{"1": [9, 3]}', "looks like JSON"),
        ("\n", "has no rows"),
    ],
    ids=range(11),
)
def test_what_is_not_a_sequence_file_is_refused(saved, content, message):
    with pytest.raises(InputError, match=message):
        read(saved(content))


def test_two_data_sets_in_a_folder_are_not_joined(saved, tmp_path):
    (tmp_path / "other").write_text("7 1 2 3\n")
    with pytest.raises(InputError, match="holds 2 files"):
        read(saved(LINES).parent)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"split": [70, 20, 10]}, "no times to split by"),
        ({"split": ["2020-01-01", "2021-01-01"]}, "no times to split by"),
        ({"end": "2020-01-01"}, "end cannot go with it"),
        ({"columns": {"time": "ts"}}, "columns.time cannot go with it"),
    ],
)
def test_nothing_treats_positions_as_times(data, message):
    with pytest.raises(InputError, match=message):
        spec_of("log", **data)


@pytest.mark.skipif(not AMAZON.is_dir(), reason="the Amazon files are not in ../shared/data")
@pytest.mark.parametrize("name", ["Beauty.txt", "Beauty.inter.json"])
def test_beauty_has_its_published_size_and_is_a_5_core(name):
    split = split_log(read(AMAZON / name)[0], spec_of(AMAZON / name, k_core=5))
    sizes = len(split.log.user_ids), len(split.catalogue), len(split.log), len(split.past)
    assert sizes == (22_363, 12_101, 198_502, 198_502 - 2 * 22_363)
