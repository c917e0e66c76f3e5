"""`data.items`, from each kind of source."""

import csv
import json
import math
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.data.items import ALWAYS
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.item_content import read_items
from klmopd_cli.spec.data import DataSpec
from tests.ingest.log_files import COLUMNS, HEADER

KEYS = {"text": ["title"], "categories": ["tags"], "numbers": ["price"], "available_from": "day"}
DAY = 86_400_000_000
PRODUCTS = pd.DataFrame(
    {
        "sku": ["b", "007", "a"],
        "title": ["Crème, brûlée", "[new] mug [red]", None],
        "tags": [["Bags, Shoes", "Café's"], ["Café's"], []],
        "price": [1.5, None, 20.0],
        "day": ["1970-01-03", None, "1970-01-02"],
    }
)
BEAUTY = Path(__file__).parents[3] / "shared" / "data" / "amazon" / "Beauty_item2attributes.json"


def read(path, content=None, log=None, **keys):
    if content is not None:
        path.write_text(content, encoding="utf-8")
    return read_items(DataSpec(**log or {"simulate": {}}, items={"path": path} | keys))


def categories(table):
    ends = table.category_offsets
    return [table.categories[a:b].tolist() for a, b in pairwise(ends)]


def with_tags(write):
    return lambda path: PRODUCTS.assign(tags=PRODUCTS.tags.map(write)).to_csv(path, index=False)


FORMS = {
    "bars": with_tags("|".join),
    "json cells": with_tags(json.dumps),
    "python cells": with_tags(repr),
    "postgres cells": with_tags(lambda tags: "{" + ",".join(f'"{t}"' for t in tags) + "}"),
    "another order and case": with_tags(lambda tags: " | ".join(tags[::-1] * 2).upper()),
    "parquet": lambda path: PRODUCTS.assign(day=pd.to_datetime(PRODUCTS.day)).to_parquet(path),
    "json lines": lambda path: PRODUCTS.iloc[:, [2, 0, 1, 3, 4]].to_json(
        path, orient="records", lines=True
    ),
    "european": lambda path: PRODUCTS.assign(tags=PRODUCTS.tags.map("|".join)).to_csv(
        path, sep=";", decimal=",", na_rep="NA", encoding="utf-16"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_items(tmp_path, form):
    FORMS[form](tmp_path / "products")
    table, counts = read(tmp_path / "products", **KEYS)
    assert table.item_ids.to_pylist() == ["007", "a", "b"]
    assert table.text.to_pylist() == ["[new] mug [red]", "", "Crème, brûlée"]
    assert table.numbers[:, 0].tolist() == pytest.approx([math.nan, 20, 1.5], nan_ok=True)
    assert table.available_from.tolist() == [ALWAYS, DAY, 2 * DAY]
    assert counts == {"rows read": 3} | {f"empty cells: {name}": 1 for name in PRODUCTS.columns[1:]}
    plain, _ = read(tmp_path / "plain", 'sku,tags\n1,café\'s\n2,"bags, shoes"\n', categories="tags")
    cafe, bags = categories(plain)
    assert categories(table) == [cafe, [], sorted(cafe + bags)]


def test_a_category_is_its_column_and_its_value(tmp_path):
    text = "sku,size,shelf\n1,7,7\n2,7.0,8\n"
    first, second = map(
        set, categories(read(tmp_path / "p", text, categories=["size", "shelf"])[0])
    )
    assert (len(first), len(second), len(first & second)) == (2, 2, 1)


def test_text_columns_are_joined_and_may_be_long_or_lists(tmp_path):
    rows = [{"sku": 1.0, "a": "x" * 5000, "b": None, "c": ["one, two", "é"]}, {"sku": 2, "b": "y"}]
    table, _ = read(tmp_path / "p", json.dumps(rows), text=["a", "b", "c"])
    assert table.item_ids.to_pylist() == ["1", "2"]
    assert table.text.to_pylist() == ["x" * 5000 + " one, two é", "y"]


def test_another_separator_parts_a_list(tmp_path):
    text = 'sku,tags\n1,"a, b"\n2,b\n3,a\n'
    both, b, a = categories(read(tmp_path / "p", text, categories="tags", list_separator=",")[0])
    assert both == sorted(a + b)


def test_recbole_sequences_are_split_at_spaces(tmp_path):
    text = "item_id:token\ttitle:token_seq\tclass:token_seq\n"
    text += "1\tToy Story\tKids Comedy\n2\tHeat\tComedy\n"
    table, _ = read(tmp_path / "ml.item", text, text="title", categories="class")
    both, comedy = categories(table)
    assert table.text.to_pylist() == ["Toy Story", "Heat"]
    assert len(both) == 2 and comedy[0] in both
    with pytest.raises(InputError, match="row 2: a quote opens"):
        read(
            tmp_path / "ml.item", text.replace("Toy", '"Toy').replace("Heat", 'He"at'), text="title"
        )


@pytest.mark.parametrize("indent", [None, 2])
def test_attributes_by_item_need_only_a_path(tmp_path, indent):
    text = json.dumps({"9": [1, 2], "10": ["2"], "11": [], "12": None}, indent=indent)
    table, counts = read(tmp_path / "attributes.json", text)
    assert table.item_ids.to_pylist() == ["10", "11", "12", "9"]
    assert [len(each) for each in categories(table)] == [1, 0, 0, 2]
    assert categories(table)[0][0] in categories(table)[3]
    assert counts == {"rows read": 4, "empty cells: attributes": 2}


@pytest.mark.skipif(not BEAUTY.exists(), reason="needs the Amazon Beauty attributes")
def test_beauty_has_the_attributes_of_its_file():
    table, listed = read(BEAUTY)[0], json.loads(BEAUTY.read_text())
    assert [*map(len, categories(table))] == [len({*listed[item]}) for item in sorted(listed)]
    assert len({*table.categories}) == len({each for row in listed.values() for each in row})


def test_copies_and_rows_without_an_id_are_counted(tmp_path):
    text = "sku,tags,price\n1,a|b,1.5\n,,\n1.0,B|a,1.50\n,c,2\nsku,tags,price\n2,,\n2,,\nTotal,,5\n"
    table, counts = read(tmp_path / "p", text, categories="tags", numbers="price")
    assert len(table) == 2
    assert counts == {
        "rows read": 7,
        "rows left out: a total": 1,
        "rows left out: no ID": 1,
        "rows left out: repeated header": 1,
        "rows left out: exact duplicate": 2,
        "empty cells: tags": 1,
        "empty cells: price": 1,
    }


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("sku,x\n1,a\n2,b\n1,c\n", {"text": "x"}, "row 4: item '1' is repeated, with 'c'.* row 2"),
        ("sku,x\n1,a|b\n1,a\n", {"categories": "x"}, "row 3: item '1' is repeated"),
        ("sku,x\n1,2\n1,\n", {"numbers": "x"}, "row 3: item '1' is repeated"),
        ('{"1": [2], "1": [3]}', {}, "row 2: item '1' is repeated"),
        ('{"1": [2], "2": [[3]]}', {}, "item '2' should have a flat list"),
        ("sku,x\n1,2\n2,ask\n", {"numbers": "x"}, "row 3: cannot read 'ask' as a number"),
        ('sku,x\n1,"1,234"\n', {"numbers": "x"}, "Set data.items.decimal"),
        ("sku,x\n1,1/2/2024\n", {"text": "x", "available_from": "x"}, "data.items.time_format"),
        ("sku,x\n1,1995\n", {"text": "x", "available_from": "x"}, "could hold years"),
        ("sku,x\n1,soon\n", {"text": "x", "available_from": "x"}, "row 2: .* 'soon' as a time"),
        ("sku,x\n4.00639E+12,a\n", {"text": "x"}, "rounded to scientific notation"),
        ("sku,title\n1,a\n", {"text": "titel"}, r"\(data.items.text\). Did you mean 'title'"),
        ("code,x\n1,a\n", {"text": "x"}, "name its column of item IDs in data.items.id"),
        ("sku,x\n1,a\n", {}, "name its columns in data.items.text"),
        ("sku,x\n", {"text": "x"}, "has no items"),
        ("", {"text": "x"}, "has no items"),
    ],
)
def test_a_faulty_table_is_refused_with_its_cause(tmp_path, text, keys, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path / "p", text, **keys)


def test_a_table_may_lie_in_the_logs_folder(tmp_path):
    (tmp_path / "events.csv").write_text(HEADER + "u,a,1,view,1\n")
    log = {"path": tmp_path, "columns": COLUMNS}
    table, _ = read(tmp_path / "products.tsv", "item\ttitle\nb\tmug\n", log, text="title")
    assert table.available_from.tolist() == [ALWAYS]


def test_another_sheet_of_the_logs_workbook_is_a_table(tmp_path):
    sheets = {
        "log": {"user": "u", "item": 7, "time": 1, "event": "view", "title": "logged"},
        "products": {"item": 7, "title": "listed"},
    }
    with pd.ExcelWriter(path := tmp_path / "shop.xlsx") as book:
        for name, row in sheets.items():
            pd.DataFrame([row]).to_excel(book, sheet_name=name, index=False)
    log = {"path": path, "columns": COLUMNS}
    logged, listed = (read(path, log=log, text="title", sheet=name)[0] for name in sheets)
    assert (logged.text.to_pylist(), logged.available_from.tolist()) == (["logged"], [10**6 + 1])
    assert (listed.text.to_pylist(), listed.available_from.tolist()) == (["listed"], [ALWAYS])


def from_log(path, rows, columns=COLUMNS, **data):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["user", "item", "time", "event", "title", "step"], *rows])
    return read(path, log={"path": path, "columns": columns} | data, text="title")[0]


ROW = st.tuples(
    *map(st.sampled_from, (["u", "v", ""], "abc", [1, 2, 3], ["view"], ["", "x", "y", "z z"], [0]))
)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    st.lists(ROW, max_size=20).flatmap(lambda r: st.permutations([*r, ("u", "a", 3, "v", "w", 0)]))
)
def test_in_the_log_an_item_has_its_first_rows_content_whatever_the_order(tmp_path_factory, rows):
    table, first = from_log(tmp_path_factory.mktemp("log") / "log.csv", rows), {}
    for user, item, time, _, title, _ in sorted(rows, key=lambda r: (r[1:3], not r[4], r[4])):
        if user:
            first.setdefault(item, (title, time * 10**6 + 1))
    found = zip(table.text.to_pylist(), table.available_from.tolist(), strict=True)
    assert dict(zip(table.item_ids.to_pylist(), found, strict=True)) == first


def test_rows_that_the_log_leaves_out_give_no_content(tmp_path):
    rows = [
        ("u", "a", 5, "view", "too early"),
        ("", "a", 10, "view", "no user"),
        ("u", "a", 11, "shown", "ignored"),
        ("u", "a", 12, "view", "kept"),
        ("u", "b", 20, "view", "too late"),
    ]
    table = from_log(tmp_path / "log.csv", rows, start=10, end=20, ignore_events="shown")
    assert (table.item_ids.to_pylist(), table.text.to_pylist()) == (["a"], ["kept"])


def test_with_an_order_column_an_item_exists_after_all_rows_of_its_first_time(tmp_path):
    rows = [("u", "a", 5, "view", "later", 2), ("u", "a", 5, "view", "sooner", 1)]
    table = from_log(tmp_path / "log.csv", rows, COLUMNS | {"order": "step"})
    assert (table.text.to_pylist(), table.available_from.tolist()) == (["sooner"], [6 * 10**6])


def test_without_a_path_content_comes_from_the_files_of_the_log_that_have_it(tmp_path):
    (tmp_path / "clicks").write_text("user,item,time\nu,a,1\nu,b,1\n")
    (tmp_path / "orders").write_text("user,item,time,price\nu,a,3,2\nu,a,2,1.234\n")
    files = [{"path": "clicks", "event": "view"}, {"path": "orders", "event": "buy"}]
    log = {"path": tmp_path, "files": files, "columns": COLUMNS | {"event": None}, "decimal": ","}
    table, _ = read(None, log=log, numbers="price")
    assert (table.item_ids.to_pylist(), table.numbers.tolist()) == (["a"], [[1234]])
    with pytest.raises(InputError, match="has no path, so its columns are the log's"):
        read(None, log=log, text="title")


def test_the_simulated_products_are_read_only_when_asked_for():
    assert read_items(DataSpec(simulate={})) is None
    table, _ = read_items(DataSpec(simulate={"users": 5, "items": 12}, items="simulated"))
    assert table.item_ids.to_pylist() == sorted(map(str, range(12)))
