"""`init` is right, or it asks."""

import json
import random
import re
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.cli.main import run
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.init.events import is_purchase
from klmopd_cli.ingest.init.proposal import propose_spec
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.spec.loading import load_spec
from tests.ingest.exports import ASKED, ITEMS, RIGHT, ROWS, USERS


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, record, **options):
    records = [record(row) for row in ROWS]
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".jsonl"):
        Path(name).write_text("\n".join(map(json.dumps, records)))
    else:
        options.setdefault("sep", "\t" if name.endswith(".tsv") else ",")
        pd.DataFrame(records).to_csv(name, index=False, **options)
    return name


def proposed(log, *overrides):
    Path("spec.yaml").write_text(propose_spec(log, overrides), encoding="utf-8")
    return load_spec("spec.yaml")


def sizes(spec):
    log, _ = read_log(spec.data, spec.objectives)
    return len(log), len(log.user_ids), len(log.item_ids)


@pytest.mark.parametrize("name", RIGHT)
def test_an_export_gets_its_columns_and_weights(name):
    record, columns, weights = RIGHT[name]
    spec = proposed(save(name, record))
    assert spec.data.columns.required == columns
    assert sizes(spec) == (len(ROWS), USERS, ITEMS)
    sums = read_log(spec.data, spec.objectives)[0].weight.sum(0)
    expected = {name: sum(map(weight, ROWS)) for name, weight in weights.items()}
    assert dict(zip(spec.objectives, sums, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("name", ASKED)
def test_weak_evidence_lists_the_candidates_and_the_spec_is_refused(name):
    record, key, candidates = ASKED[name]
    with pytest.raises(InputError, match=f"{key}: .*one of {re.escape(str(candidates))}"):
        proposed(save(name, record))


@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(name=st.sampled_from(["shopify.csv", "ga4-flat.csv", "magento.csv"]), chance=st.randoms())
def test_the_order_of_the_columns_decides_nothing(tmp_path_factory, name, chance):
    record, columns, _ = RIGHT[name]
    names = chance.sample([*record(ROWS[0])], len(record(ROWS[0])))
    text = propose_spec(save(str(tmp_path_factory.getbasetemp() / name), record, columns=names))
    assert tuple(re.findall(r'^    (?:user|item|time): "?(.*?)"?  #', text, re.M)) == columns


def test_a_guess_shows_its_values_and_their_count():
    text = propose_spec(save("log.csv", RIGHT["movielens.csv"][0]))
    assert "user: userId  # guess: 25 distinct: 0, 7, 14\n" in text


@pytest.mark.parametrize("separator", ["\t", "::", " "])
def test_movielens_is_known_without_a_header_and_the_user_is_told(separator):
    cells = [(r.user, r.item, r.stars, r.unix - 820_000_000) for r in ROWS]
    Path("log").write_text("".join(separator.join(map(str, row)) + "\n" for row in cells))
    assert sizes(proposed("log")) == (len(ROWS), USERS, ITEMS)
    remarks = []
    propose_spec("log", warn=remarks.append)
    assert "user is taken to be column1" in remarks[0]


def ratings(users, items, sitting):
    """(user, item, stars, time) in time order. A user rates `sitting` items in a row."""
    chance = random.Random(0)
    raters = [chance.randrange(users) for _ in range(1200 // sitting)]
    return [
        (raters[n // sitting], chance.randrange(items), chance.randint(1, 5), 880_000_000 + 60 * n)
        for n in range(1200)
    ]


def user_column(rows):
    Path("log").write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return re.search(r"  user: (\S+)", propose_spec("log"))[1]


@pytest.mark.parametrize(("users", "items"), [(25, 40), (40, 25), (200, 30), (30, 200)])
def test_sittings_show_which_unnamed_column_is_the_user(users, items):
    rows = ratings(users, items, sitting=4)
    swapped = [(item, user, stars, time) for user, item, stars, time in rows]
    assert user_column(rows) == user_column(sorted(rows)) == "column1"
    assert user_column(swapped) == user_column(sorted(swapped)) == "{choose:"


def test_without_sittings_only_a_log_with_the_proportions_of_movielens_is_taken():
    assert user_column(ratings(25, 40, sitting=1)) == "column1"
    assert user_column(sorted(ratings(25, 40, sitting=1))) == "{choose:"
    assert user_column(ratings(30, 200, sitting=1)) == "{choose:"


@pytest.mark.parametrize(("separator", "prefix"), [(",", "B0"), (",", ""), ("\t", "")])
def test_without_a_header_check_refuses_until_the_user_has_chosen(capsys, separator, prefix):
    def record(r):
        return [f"{prefix}{r.item}", r.user, r.stars, r.unix]

    assert run(["init", save("log.csv", record, header=False, sep=separator)]) == 0
    out, err = capsys.readouterr()
    assert "TO SETTLE FIRST: data.columns.user" in err
    Path("spec.yaml").write_text(out)
    assert run(["check", "spec.yaml"]) == 2
    assert "Choose one of ['column1', 'column2']" in capsys.readouterr().err
    chosen = ["data.columns.user=column2", "data.columns.item=column1"]
    assert sizes(load_spec("spec.yaml", chosen)) == (len(ROWS), USERS, ITEMS)
    assert sizes(proposed("log.csv", chosen[0])) == (len(ROWS), USERS, ITEMS)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_the_encoding_is_found_and_written(encoding):
    def record(r):
        item = "CAFÉ" if r.n == 200 else r.item
        return {"user_id": r.user, "item_id": item, "timestamp": r.time(), "price": r.price}

    spec = proposed(save("log.tsv", record, encoding=encoding))
    assert (spec.data.encoding, spec.data.columns.item) == (encoding, "item_id")


def test_set_steers_the_reading_and_is_written_into_the_spec(capsys):
    def record(r):
        return {"客": r.user, "品、": r.item, "time": r.time(), "price": r.price}

    keys = ["data.encoding=shift_jis", "data.columns.user=客", "data.columns.item=品、"]
    keys += ["distill.steps=7", "objectives.revenue.importance=2"]
    save("log.csv", record, encoding="shift_jis")
    assert run(["init", "log.csv", *(f"--set={key}" for key in keys)]) == 0
    Path("spec.yaml").write_text(capsys.readouterr().out, encoding="utf-8")
    spec = load_spec("spec.yaml")
    assert sizes(spec) == (len(ROWS), USERS, ITEMS)
    revenue = spec.objectives["revenue"]
    assert (spec.distill.steps, revenue.importance, revenue.weight) == (7, 2, ("price",))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("data.encodng=cp1252", "the nearest is encoding"),
        ("data.encoding=klingon", "not an encoding"),
        ("data.columns.user=who", "no column 'who'"),
        ("data.preset=absent", "no preset 'absent'"),
        ("data.split=[1]", "data.split"),
    ],
)
def test_a_bad_set_is_refused(override, message):
    with pytest.raises(InputError, match=message):
        propose_spec(save("log.csv", RIGHT["movielens.csv"][0]), [override])


def test_only_a_finished_purchase_is_one():
    bought = ["purchase", "buy", "Order Completed", "placed_order", "checkout_completed", "orders"]
    others = ["begin_checkout", "order_failed", "checkout", "view_order", "purchase_intent"]
    assert [event for event in bought + others if is_purchase(event)] == bought


def test_an_offset_within_a_session_breaks_ties_and_is_no_weight():
    def record(r):
        day = ROWS[r.n // 6 * 6].time("%Y-%m-%d")
        cells = r.n // 6, "NA" if r.user % 4 else r.user, r.item, 997 * r.n % 5000, day
        names = ("session_id", "user_id", "item_id", "timeframe", "eventdate")
        return dict(zip(names, cells, strict=True))

    text = propose_spec(save("log.csv", record, sep=";"))
    assert "order: timeframe  # guess (each session_id has one time" in text
    assert "offers one objective" in text
    spec = proposed("log.csv", "objectives.again={}")
    assert [each.weight for each in spec.objectives.values()] == [(), ()]
    assert read_log(spec.data, spec.objectives)[0].history_length.tolist() == [*range(6)] * 50


def test_rounded_ids_keep_their_role_so_that_the_cause_is_named():
    def record(r):
        return {"user": r.user, "item": "4.00639E+12", "time": r.unix, "price": r.price}

    assert "rounded to scientific notation" in propose_spec(save("log.csv", record))


def test_a_placeholder_for_guests_is_listed_as_missing():
    def record(r):
        user = 0 if r.n % 3 == 0 else 1 + r.user
        return {"customer_id": user, "sku": 1 + r.item, "time": r.unix, "price": r.price}

    assert sizes(proposed(save("log.csv", record))) == (200, USERS, ITEMS)


def test_an_orders_total_on_each_of_its_lines_is_not_taken_for_revenue():
    def record(r):
        return {"user": r.user, "sku": r.item, "time": r.unix, "qty": 1, "total": 9 + r.n // 2}

    assert list(proposed(save("log.csv", record)).objectives) == ["interaction", "units"]


def test_in_a_folder_the_log_is_found_and_check_names_the_other_tables(capsys):
    save("shop/ratings.csv", RIGHT["movielens.csv"][0])
    save("shop/category_tree.csv", lambda r: {"categoryid": r.n, "parentid": r.stars})
    save("shop/movies.csv", lambda r: {"movieId": r.n, "title": "A film " * 20})
    assert sizes(proposed("shop")) == (len(ROWS), USERS, ITEMS)
    assert run(["check", "spec.yaml"]) == 0
    assert "category_tree.csv, movies.csv" in capsys.readouterr().out
    save("shop/tags.csv", lambda r: {"userId": 1, "movieId": 1, "tag": "a", "timestamp": r.unix})
    with pytest.raises(InputError, match=r"several tables could be the log: ratings\.csv, tags"):
        propose_spec("shop")


def test_tables_without_headers_are_told_from_the_log_and_from_a_faulty_part():
    save("m/ratings.tsv", lambda r: [r.user, r.item, r.stars, r.unix], header=False)
    save("m/movies.tsv", lambda r: [r.n, "A film (1995)", "Drama"], header=False)
    save("m/users.tsv", lambda r: [r.n, "F", 1, 10, 48067], header=False)
    spec = proposed("m")
    assert sizes(spec) == (len(ROWS), USERS, ITEMS)
    save("m/more.tsv", lambda r: [r.user, r.item, r.stars, r.unix, "web"], header=False)
    with pytest.raises(InputError, match=r"more\.tsv has 5 columns"):
        sizes(spec)


def test_a_cell_cannot_write_keys_into_the_spec():
    def record(r):
        item = f"{r.item}\nseeds: 9\x1b[2J\u2028seeds: 9"
        return {"user": r.user, "item": item, "time": r.unix, "price": r.price}

    assert proposed(save("log.csv", record)).seeds == 1


def test_check_warns_on_stderr_even_when_quiet(capsys):
    def record(r):
        user = r.user if r.n % 3 == 0 else ""
        return {"user": user, "item": r.item, "time": r.unix, "price": r.price}

    proposed(save("log.csv", record))
    assert run(["check", "spec.yaml", "--quiet"]) == 0
    assert "most rows are left out: 200 of 300" in capsys.readouterr().err


def test_json_fields_may_change_their_kind_from_line_to_line():
    def record(r):
        odd = [None, {"size": "L"}, ["a"], True, "text", [{"k": 1}, "v"]][r.n % 6]
        keys = {"user": r.user, "item": r.item, "time": r.unix, "clicked": r.bought}
        return keys | {"style": odd, "note": {"by": odd} if r.n % 2 else None}

    spec = proposed(save("log.jsonl", record))
    assert sizes(spec) == (len(ROWS), USERS, ITEMS)
    clicks = read_log(spec.data, spec.objectives)[0].weight[:, 0]
    assert clicks.sum() == sum(row.bought for row in ROWS)
