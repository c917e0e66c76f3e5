import bz2
import gzip
import io
import json
import lzma
from datetime import UTC, datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.log_reader import read_histories, read_log, source_files
from klmopd_cli.ingest.values import ids_of
from klmopd_cli.spec.data import DataSpec
from tests.ingest.log_files import COLUMNS, HEADER, OBJECTIVES, read, rows_of, spec_for

PLAIN = HEADER + "a,x,1,view,\na,y,2,buy,2.5\n"
PLAIN_ROWS = [("a", "x", 1, "view", 1, 0), ("a", "y", 2, "buy", 0, 2.5)]
ODD_IDS = ["007", "7", "NA", "null", "1e5", "12345678901234567890"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "it's [a] log.csv"


def test_rows_are_left_out_by_reason_and_unselected_rows_stay(path):
    more = ",x,3,view,\na,,3,view,\na,x,3,buy,-4\na,x,4,cart,n/a\na,x,1,view,\n\n,,,,\n" + HEADER
    log, left_out = read(path, PLAIN + more)
    assert rows_of(log) == [PLAIN_ROWS[0], *PLAIN_ROWS, ("a", "x", 4, "cart", 0, 0)]
    assert left_out == {"no user": 1, "no item": 1, "no positive weight": 1, "repeated header": 1}


def test_each_factor_of_a_weight_is_floored_at_zero(path):
    objectives = {"all": {}, "product": {"weight": ["event", "price"]}}
    text = HEADER + "a,x,1,-2,-3\na,x,2,2,3\n"
    log, _ = read(path, text, objectives, columns={"user": "user", "item": "item", "time": "time"})
    assert (log.weight.tolist(), log.event_names) == ([[1, 0], [1, 2 * 3]], ("",))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (ODD_IDS, sorted(ODD_IDS)),
        (["007", "7", "0"], ["0", "007", "7"]),
        (["9", "10", "0"], ["0", "10", "9"]),
        (["17850.0", "2.0"], ["17850", "2"]),
        (["1000.0", "1000", "007", "7", "7.0"], ["007", "1000", "7"]),
        (["007.0", "1.10", "1.1", "1.00", "v1.0"], ["007.0", "1.00", "1.1", "1.10", "v1.0"]),
    ],
)
def test_ids_are_text(path, typed, expected):
    lines = [f"a,{item},1,{event},1\n" for item in typed for event in ("view", "buy")]
    assert read(path, HEADER + "".join(lines))[0].item_ids.to_pylist() == expected


def test_long_numbers_in_json_keep_their_digits(path):
    line = '{"user": {"id": 1}, "item": %d, "time": 1, "event": "%s", "price": 1}\n'
    columns = {"user": "user.id", "item": "item", "time": "time", "event": "event"}
    log, _ = read(path, line % (10**22, "view") + line % (10**22 + 1, "buy"), columns=columns)
    assert log.item_ids.to_pylist() == [str(10**22), str(10**22 + 1)]


def test_json_ids_stay_as_typed(path):
    line = '{"user": 1, "item": %s, "time": 1, "event": "%s", "price": 1}\n'
    items = {"1.10": "view", "1.1": "buy", "2.0": "buy", '"2"': "buy", '"\\ud83d"': "buy"}
    log, _ = read(path, "".join(line % pair for pair in items.items()))
    assert log.item_ids.to_pylist() == ["1.1", "1.10", "2", "\\ud83d"]


def test_python_values_are_the_ids_that_a_log_would_give():
    assert ids_of([1.0, 1, " 1", "007", 1.5], "only").to_pylist() == ["1", "1", "1", "007", "1.5"]


@pytest.mark.parametrize("kind", [pa.uuid(), pa.binary(16)])
def test_uuids_in_parquet_are_text(path, kind):
    text = "550e8400-e29b-41d4-a716-446655440000"
    table = pa.table(pd.read_csv(io.StringIO(PLAIN)))
    items = pa.array([bytes.fromhex(text.replace("-", ""))] * 2, kind)
    pyarrow.parquet.write_table(table.set_column(1, "item", items), path)
    assert read(path)[0].item_ids.to_pylist() == [text]


def test_a_workbook_has_rounded_a_number_of_sixteen_digits(tmp_path):
    rows = pd.read_csv(io.StringIO(PLAIN))
    rows.assign(item=4006381333931).to_excel(tmp_path / "log.xlsx")
    assert read(tmp_path / "log.xlsx")[0].item_ids.to_pylist() == ["4006381333931"]
    rows.assign(item=4006381333931000).to_excel(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match=r"row 2: the ID .* was rounded"):
        read(tmp_path / "log.xlsx")


SAVED_FORMS = {
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "title": 'Orders, May, 2024\n\n"Two\nlines",,,,\n' + PLAIN,
    "spaces and case": ' User ;ITEM; Time ;Event;Price\n a ; "x";1; VIEW ;\na;y ;2;Buy; 2,5\n',
    "two colons": PLAIN.replace(",", "::"),
    "spaces": "user item time event price\na x 1 view\na   y 2 buy 2.5\n",
    "one JSON list": pd.read_csv(io.StringIO(PLAIN)).to_json(orient="records", indent=2),
    "JSON with oddities in unused fields": (
        '{"user": "a", "item": "x", "time": 1, "event": "view", "title": "cut \\ud83d"}\n'
        '{"user": "a", "item": "y", "time": 2, "event": "buy", "price": 2.5, "id": 1, "ID": NaN}'
    ),
    "uneven rows": HEADER + "a,x,1,view\n \na,y,2,buy,2.5,,",
    "another encoding in an unused column": b"n," + PLAIN.encode().replace(b"\na", b"\n\xe9,a"),
    "gzip under any name": gzip.compress(PLAIN.encode()),
    "bzip2 at its best": bz2.compress(PLAIN.encode(), 9),
    "bzip2 at its fastest": bz2.compress(PLAIN.encode(), 1),
    "zstd": pa.compress(PLAIN.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(path, form):
    log, left_out = read(path, SAVED_FORMS[form])
    assert (rows_of(log), left_out) == (PLAIN_ROWS, {})


@pytest.mark.parametrize("stated", ["utf-8", "cp1252"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("item", ["CAFÉ-1", "5€", "naïve™"])
def test_one_accent_far_down_a_file_is_read_in_any_usual_encoding(path, item, encoding, stated):
    text = PLAIN + "a,x,1,view,\n" * 12_000 + f"a,{item},3,view,\n"
    log, _ = read(path, text.encode(encoding), encoding=stated)
    assert set(log.item_ids.to_pylist()) == {"x", "y", item}


@pytest.mark.parametrize(
    ("item", "encoding"), [("商品、", "shift_jis"), ("商品", "gbk"), ("товар", "cp1251")]
)
def test_any_other_encoding_is_read_once_it_is_named(path, item, encoding):
    with pytest.raises(InputError, match=r"data\.encoding"):
        read(path, PLAIN.replace("x", item).encode(encoding))
    assert read(path, encoding=encoding)[0].item_ids.to_pylist() == ["y", item]


def test_a_cut_character_in_an_unused_column_leaves_the_file_utf_8(path):
    content = b"title," + PLAIN.replace("x", "é").encode().replace(b"\na", b"\nCaf\xc3,a")
    assert read(path, content)[0].item_ids.to_pylist() == ["y", "é"]


NOON = datetime(2022, 4, 25, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "form", "hours"),
    [
        ("1650888000", None, 0),
        ("1650888000000", None, 0),
        ("1650888000000000000", None, 0),
        ("1650888000.0", None, 0),
        ("2022-04-25T12:00:00.000Z", None, 0),
        ("2022-04-25 14:00:00+02:00", None, 0),
        ("2022-04-25 12:00:00 UTC", None, 0),
        ("2022-04-25 08:30:00 GMT+08:00", None, -11.5),
        ("2022-04-25 08:30 UTC-3", None, -0.5),
        ("2022-04-25 08:30 (UTC+05:30)", None, -9),
        ("Mon Apr 25 2022 08:30:00 GMT+0800 (China Standard Time)", None, -11.5),
        ("4/25/2022 8:30 AM GMT-04:00", None, 0.5),
        ("2022042512", None, 0),
        ("2022/04/25 12:00", None, 0),
        ("20220425", None, -12),
        ("20220425120000", None, 0),
        ("4/25/2022 8:00", None, -4),
        ("25.04.2022 12:00", None, 0),
        ("4/25/22 1:00 PM", None, 1),
        ("25 Apr 2022", None, -12),
        ("1/5/2022 12:00", "day-first", 6 * 24),
        ("5/1/2022 12:00", "%m/%d/%Y %H:%M", 6 * 24),
        ("44676.5", "spreadsheet", 0),
    ],
)
def test_times(path, text, form, hours):
    log, _ = read(path, HEADER + f"a,x,{text},view,\na,x,{text},buy,1\n", time_format=form)
    assert log.time.tolist() == [(NOON + 3600 * hours) * 1e6] * 2


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["1.234,5", "2"], None, [1234.5, 2]),
        (["1,234.5", "1,000"], None, [1234.5, 1000]),
        (["1,234", "0,5"], None, [1.234, 0.5]),
        (["$3.50", "1 200 €", "TRUE", "1e-3", "(4)", "4-"], None, [3.5, 1200, 1, 0.001]),
        (["1,234"], ",", [1.234]),
    ],
)
def test_weights(path, cells, decimal, expected):
    lines = [f"a;x;{time};buy;{cell}\n" for time, cell in enumerate(cells, 1)]
    log, _ = read(
        path, HEADER.replace(",", ";") + "a;x;0;view;\n" + "".join(lines), decimal=decimal
    )
    assert log.weight[1:, 1].tolist() == expected


REFUSALS = [
    (PLAIN.replace("item", "itm"), "no column 'item'.*Did you mean 'itm'.*'user', 'itm'"),
    (PLAIN.replace("price", "cost"), r"no column 'price' \(objectives.sales.weight"),
    (PLAIN.replace("price", "item"), "2 columns named 'item'"),
    (PLAIN.replace("buy", "bought"), "no event 'buy'.*'bought', 'view'"),
    ("Title\n" + PLAIN + "\na,x,3,view\na,x,soon,view,\n", "row 7: cannot read 'soon' as a time"),
    (PLAIN + "a,x,,view,\n", "row 4: cannot read an empty cell as a time"),
    (PLAIN + "a,x,12:30,view,\n", "cannot read '12:30'"),
    (PLAIN + "a,x,now,view,\n", "cannot read 'now'"),
    (PLAIN + "a,x,1.65E+09,view,\n", "cannot read '1.65E"),
    (PLAIN + "a,x,12/1/2010 8:26,view,\n", "day-first or month-first.*data.time_format"),
    (PLAIN + "a,x,13/1/2010,view,\na,x,1/13/2010,view,\n", "row 5: cannot read '1/13/2010'"),
    (PLAIN + "a,x,3,buy,inf\n", "row 4: cannot read 'inf' as a number in column 'price'"),
    (PLAIN + "a,x,3,buy,1e40\n", "row 4: its weight"),
    (HEADER + 'a,x,1,view,\na,x,3,buy,"1,234"\n', "data.decimal"),
    (
        (HEADER + "a,x,1,view,\na,x,2,buy,950\na,x,3,buy,2.059\n").replace(",", "\t"),
        "'2.059'",
    ),
    (PLAIN + "a,x,3,buy,2,5\n", "row 4 has 6 cells"),
    (PLAIN + 'a,"x,3,view,\na,x,4,view,\n', "row 4: a quote opens"),
    (PLAIN + 'a,x,3,view,"\na,x,4,view,\n', "row 4: a quote opens"),
    (PLAIN + f"a,{'x' * 2000},3,view,\n", "row 4: the cell is over 1,024"),
    (PLAIN + "".join(f"a,x,3,e{n},\n" for n in range(1001)), "over 1,000 distinct"),
    (PLAIN.encode() + b"a,\x81,3,view,\n", "data.encoding"),
    (PLAIN + "a,4.00639E+12,3,view,\n", "row 4: the ID .* scientific notation"),
    (PLAIN + '"4,00639E+12",x,3,view,\n', "row 4: the ID .* 'user' was rounded"),
    (PLAIN + "a,1.2345678901234568e+17,3,view,\n", "row 4: the ID .* was rounded"),
    (PLAIN + "a,x,2022-04-25 08:30 PDT,view,\n", "row 4: cannot read '2022-04-25 08:30 PDT'"),
    (PLAIN + "a,x,9999-12-31,view,\n", "row 4: the time '9999-12-31' is a placeholder"),
    (HEADER + "a,x,25042022,view,\na,x,1052022,buy,1\n", "ends in its year"),
    (gzip.compress(PLAIN.encode())[:-12], "cannot read"),
    (PLAIN.encode() + b"export\x81\n", "not text in one encoding"),
    (b"PAR1 and no more", "cannot read"),
    (b"PK\x03\x04", "unpack it"),
    (lzma.compress(PLAIN.encode()), "unpack it"),
    ('{"user": 1}\n{"user":\n', "row 2: .* is not a JSON object"),
    ("", "has no rows"),
    (HEADER, "has no rows"),
    (HEADER + ",x,1,view,\n", r"every row .* \(no user: 1\)"),
]


@pytest.mark.parametrize(("content", "message"), REFUSALS, ids=[each[1] for each in REFUSALS])
def test_bad_input_names_its_place_and_cause(path, content, message):
    with pytest.raises(InputError, match=message):
        read(path, content)


def test_a_log_of_many_batches_keeps_its_row_numbers_and_one_reading_of_dates(path, monkeypatch):
    monkeypatch.setattr("klmopd_cli.ingest.delimited.BLOCK_BYTES", 256)
    text = HEADER + "a,x,1/2/1970,view\na,x,1/2/1970,buy,1\n" * 100 + "a,x,13/1/1970,view,\n"
    assert read(path, text)[0].time.tolist() == [12 * 86_400e6] + [31 * 86_400e6] * 200
    with pytest.raises(InputError, match="row 203: cannot read 'free'"):
        read(path, text + "a,x,1/2/1970,buy,free\n")


def test_parts_come_from_a_folder_a_glob_or_standard_input(tmp_path, monkeypatch):
    (tmp_path / "1.csv").write_text(HEADER + "a,x,1,view,\n")
    (tmp_path / "2.csv").write_text("price|event|time|item|user\n2.5|buy|2|y|a\n")
    (tmp_path / "_SUCCESS").write_text("done")
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(PLAIN.encode())))
    assert source_files(spec_for("-").data)[0].read_text() == PLAIN
    for parts in (tmp_path, tmp_path / "*.csv", "-"):
        assert rows_of(read(parts)[0]) == PLAIN_ROWS
    with pytest.raises(InputError, match="no file at"):
        read(tmp_path / "*.tsv")


def test_a_time_range_ignored_events_and_missing_marks_are_counted(path):
    text = PLAIN + "a,x,0,view,\na,x,3,view,\na,x,1,ping,\nNA,x,1,view,\n"
    log, left_out = read(path, text, start=1, end=3, ignore_events=["PING"], missing=["NA"])
    assert rows_of(log) == PLAIN_ROWS
    reasons = ["before data.start", "at or after data.end", "ignored event", "no user"]
    assert left_out == dict.fromkeys(reasons, 1)


@pytest.mark.parametrize(
    ("day", "stray", "reason"),
    [
        ("20220425", "99991231", "at or after data.end"),
        ("2022-04-25", "9999-12-31 23:59:59", "at or after data.end"),
        ("4/25/2022", "12/31/9999", "at or after data.end"),
        ("2022-04-25", "0001-01-01", "placeholder time"),
    ],
)
def test_a_placeholder_date_is_named_or_left_out_and_changes_no_other(path, day, stray, reason):
    text = HEADER + f"a,x,{day},view,\na,x,{stray},view,\na,y,{day},buy,1\n"
    with pytest.raises(InputError, match=r"row 3: the time .* is a placeholder"):
        read(path, text)
    spec = spec_for(path, end="2025-01-01")
    arguments = spec.data, spec.objectives
    for log, left_out in (read_log(*arguments), read_histories(path, *arguments)):
        assert (log.time.tolist(), left_out) == ([(NOON - 12 * 3600) * 1e6] * 2, {reason: 1})


def test_a_zero_among_dates_of_eight_digits_is_named(path):
    with pytest.raises(InputError, match="row 3: cannot read '0' as a time"):
        read(path, HEADER + "a,x,20220425,view,\na,x,0,view,\na,x,20220426,buy,1\n")


@pytest.mark.parametrize("order", [["100", "9", "9", "20.5"], ["13:00", "8:05", "8:05", "9:00:01"]])
def test_a_second_column_breaks_ties(path, order):
    rows = zip("wxyz", ("view", "view", "buy", "view"), order, strict=True)
    text = "user,item,time,event,price,step\nb,x,7,view,,5\n"
    text += "".join(f"a,{item},7,{event},1,{step}\n" for item, event, step in rows)
    log, _ = read(path, text, columns=COLUMNS | {"order": "step"})
    assert [row[1] for row in rows_of(log)] == [*"xyzw", "x"]
    assert log.history_length.tolist() == [0, 0, 2, 3, 0]


def test_histories_can_tell_of_users_whose_rows_were_all_left_out():
    spec = spec_for("gone.csv")
    rows = {"user": [1.0, 2.0, 3.0, None], "item": ["x", "x", None, "x"], "price": [-1, 1, 1, 1]}
    frame = pd.DataFrame(rows).assign(time=1, event="buy")
    for size, seen, kept in ((4, ["1", "2", "3"], ["2"]), (1, ["1"], [])):
        users = []
        log, _ = read_histories(frame[:size], spec.data, spec.objectives, users)
        assert (pa.concat_arrays(users).to_pylist(), log.user_ids.to_pylist()) == (seen, kept)
        assert len(log) == len(kept)


def test_a_sample_of_users_is_whole_nested_and_blind_to_other_users(path):
    def users(count, share):
        lines = "".join(f"{user},x,1,view,\n{user},x,2,buy,1\n" for user in range(count))
        log, left_out = read(path, HEADER + lines, sample_users=share)
        assert len(log) == 2 * len(log.user_ids) == 2 * count - left_out["user not in the sample"]
        return {*map(int, log.user_ids.to_pylist())}

    assert 150 < len(users(1000, 0.2)) < 250
    assert users(1000, 0.2) < users(1000, 0.5)
    assert users(500, 0.2) == users(1000, 0.2) & {*range(500)}


def test_histories_follow_the_row_rules_but_not_the_sample_or_the_range(path):
    spec = spec_for("gone.csv", sample_users=1e-9, end=0, ignore_events=["ping"])
    path.write_text(HEADER + "7,x,1,view,\n7,y,2,buy,0\n7,z,3,ping,\n")
    frame = pd.DataFrame({"user": [7.0, None], "item": "x", "time": 1, "event": "view"})
    for source in (str(path), frame):
        log, _ = read_histories(source, spec.data, spec.objectives)
        assert rows_of(log) == [("7", "x", 1, "view", 1, 0)]
    with pytest.raises(InputError, match="has no rows"):
        read_histories(frame[:0], spec.data, spec.objectives)
    with pytest.raises(InputError, match="Store IDs as text"):
        read_histories(frame.assign(user=1e19), spec.data, spec.objectives)


def test_files_with_their_own_columns_and_events_form_one_log(tmp_path):
    texts = {"view": "u,i,t\na,x,1\n", "cart": "u,i,t\n", "buy": "u,i,t,price\na,y,2,2.5\n"}
    columns = {"user": "u", "item": "i", "time": "t"}
    data = DataSpec.model_validate(
        [{"path": tmp_path / event, "event": event, "columns": columns} for event in texts]
    )
    for event, text in texts.items():
        (tmp_path / event).write_text(text)
    objectives = spec_for("unused", OBJECTIVES).objectives
    assert rows_of(read_log(data, objectives)[0]) == PLAIN_ROWS
    assert rows_of(read_histories(tmp_path, data, objectives)[0]) == PLAIN_ROWS
    (tmp_path / "today").write_text(texts["buy"])
    assert rows_of(read_histories(tmp_path / "today", data, objectives)[0]) == PLAIN_ROWS[1:]
    (tmp_path / "today").write_text(texts["view"])
    with pytest.raises(InputError, match="both view and cart"):
        read_histories(tmp_path / "today", data, objectives)


def test_a_workbook_with_two_logs_needs_its_sheet_named(tmp_path):
    with pd.ExcelWriter(tmp_path / "log.xlsx") as book:
        for sheet in ("2010", "2011"):
            pd.read_csv(io.StringIO(PLAIN)).to_excel(book, sheet_name=sheet, startrow=2)
    with pytest.raises(InputError, match=r"data\.sheet"):
        read(tmp_path / "log.xlsx")
    assert rows_of(read(tmp_path / "log.xlsx", sheet="2011")[0]) == PLAIN_ROWS


WRITERS = {
    "csv": lambda rows, path: rows.to_csv(path, index=False),
    "csv.gz": lambda rows, path: rows.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "tsv": lambda rows, path: rows.to_csv(path, sep="\t", lineterminator="\r\n"),
    "txt": lambda rows, path: rows.to_csv(path, sep="|", quoting=1),
    "parquet": lambda rows, path: rows.to_parquet(path),
    "xlsx": lambda rows, path: rows.to_excel(path, index=False),
    "jsonl": lambda rows, path: path.write_text(
        "\n".join(json.dumps(row, default=str) for row in rows.to_dict("records"))
    ),
}
CLOCKS = [lambda t: t, lambda t: t * 1000, lambda t: pd.to_datetime(t, unit="s")]
IDS = st.sampled_from(ODD_IDS) | st.text("ab1é,;|\"' \n", min_size=1).map(str.strip).filter(bool)
TIMES = st.integers(10**9, 10**9 + 3) | st.integers(10**9, 2 * 10**9)
ROWS = st.tuples(IDS, IDS, TIMES, st.sampled_from(["view", "buy", "cart"]), st.integers(-9, 10**6))


@pytest.mark.parametrize("suffix", WRITERS)
@settings(derandomize=True, max_examples=15, deadline=None, database=None)
@given(rows=st.lists(ROWS, max_size=12), clock=st.sampled_from(CLOCKS))
def test_any_log_in_any_form_and_order_reads_back_the_same(tmp_path_factory, suffix, rows, clock):
    rows = [*rows, ("a", "b", 10**9, "view", 0), ("a", "b", 10**9, "buy", 1)]
    frame = pd.DataFrame(rows, columns=HEADER.strip().split(","))
    path = tmp_path_factory.getbasetemp() / f"generated.{suffix}"
    WRITERS[suffix](frame.assign(time=clock(frame.time), price=frame.price / 100), path)
    expected = [
        (user, item, time, event, event == "view", cents / 100 * (event == "buy"))
        for user, item, time, event, cents in rows
        if event != "buy" or cents > 0
    ]
    assert rows_of(read(path)[0]) == sorted(expected, key=lambda row: (row[0], row[2], *row[1:]))
