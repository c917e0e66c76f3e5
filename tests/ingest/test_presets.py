"""Presets, and the specs that `init` proposes."""

import gzip
import json
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd
import pytest

from klmopd_cli.data.facts import describe
from klmopd_cli.data.split import split_log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.init.proposal import propose_spec
from klmopd_cli.ingest.log_reader import read_histories, read_log
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.presets import PRESETS
from tests.ingest.log_files import rows_of

REAL = Path(__file__).parents[3] / "shared" / "data"
T = 1_511_600_000
ISO = datetime.fromtimestamp(T, UTC).strftime("%Y-%m-%dT%H:%M:%S.250Z")
OTTO = [{"aid": 5, "ts": T * 1000, "type": kind} for kind in ("clicks", "carts", "orders")]
TENCENT = [{"item_id": 5, "action_type": kind, "timestamp": T} for kind in (0, 1, 2, None)]
PUBLISHED = {  # files, the rows that they hold, and the rows left out
    "taobao": (
        {"a.csv": f"1,5,9,pv,{T}\r\n1,5,9,buy,{T}\r\n1,5,9,pv,-7\r\n1,5,9,pv,2122867355\r\n"},
        [(T, "buy", 0, 1), (T, "pv", 1, 0)],
        {"before data.start": 1, "at or after data.end": 1},
    ),
    "yoochoose": (
        {
            "yoochoose-clicks.dat": f"1,{ISO},5,S\n",
            "yoochoose-buys.dat": f"1,{ISO},5,300,2\n1,{ISO},5,0,0\n",
        },
        [(T + 0.25, "buy", 0, 600), (T + 0.25, "click", 1, 0)],
        {"no positive weight": 1},
    ),
    "tencentgr": (
        {"part-0.parquet": pd.DataFrame({"user_id": [2, 1, 3], "seq": [None, TENCENT, []]})},
        [(T, "1", 1, 0), (T, "2", 1, 1)],
        {"ignored event": 2, "no item": 2},
    ),
    "retailrocket": (
        {
            "events.csv": "timestamp,visitorid,event,itemid,transactionid\n"
            f"{T}000,1,view,5,\n{T}000,1,transaction,5,17\n"
        },
        [(T, "transaction", 0, 1), (T, "view", 1, 0)],
        {},
    ),
    "otto": (
        {"train.jsonl": json.dumps({"session": 1, "events": OTTO})},
        [(T, "carts", 0, 1), (T, "clicks", 1, 0), (T, "orders", 0, 1)],
        {},
    ),
    "kuairand": (
        {
            "log.csv": "user_id,video_id,date,time_ms,is_click,long_view,play_time_ms\n"
            f"1,5,20220425,{T}000,1,1,900\n1,5,20220425,{T}000,0,0,20\n"
        },
        [(T, "", 1, 900)],
        {"no positive weight": 1},
    ),
    "recbole": (
        {"a.inter": f"user_id:token\titem_id:token\trating:float\ttimestamp:float\n1\t5\t4\t{T}.5"},
        [(T + 0.5, "", 1, 4)],
        {},
    ),
}


@pytest.fixture
def propose(tmp_path):
    def propose(files):
        folder = tmp_path / "log: #1"
        if isinstance(files, dict):
            folder.mkdir()
            for name, content in files.items():
                if isinstance(content, str):
                    (folder / name).write_bytes(content.encode())
                else:
                    content.to_parquet(folder / name)
        text = propose_spec(str(folder if isinstance(files, dict) else files))
        (tmp_path / "spec.yaml").write_text(text, encoding="utf-8")
        return load_spec(str(tmp_path / "spec.yaml")), text

    return propose


@pytest.mark.parametrize("preset", PUBLISHED)
def test_a_public_format_is_recognised_and_read(propose, preset):
    files, rows, left_out = PUBLISHED[preset]
    spec, _ = propose(files)
    assert spec.data.preset == preset
    log, counts = read_log(spec.data, spec.objectives)
    assert (rows_of(log), counts) == ([("1", "5", *row) for row in rows], left_out)
    assert set(rows_of(read_histories(spec.data.path, spec.data, spec.objectives)[0])) >= {
        *rows_of(log)
    }


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "a.csv": "Order ID;SKU;Customer: #;When;What;Unit Price\n"
                f"1;5;1;{T};View;\n2;5;1;{T};Buy;2,5"
            },
            [("buy", 0, 2.5), ("view", 1, 0)],
        ),
        ({"a.csv": f"user,item,time,rating\n1,5,{T},4\nNA,5,{T},4\n"}, [("", 1, 4)]),
        (
            {
                "clicks.csv": f"user,item,ts\n1,5,{T}\n",
                "orders.csv": f"buyer,sku,date,total\n1,5,{T},9",
            },
            [("clicks", 1, 0), ("orders", 0, 9)],
        ),
    ],
)
def test_columns_and_objectives_are_guessed_and_marked(propose, files, expected):
    spec, text = propose(files)
    assert rows_of(read_log(spec.data, spec.objectives)[0]) == [("1", "5", T, *e) for e in expected]
    assert "  # guess: 1 distinct: 5\n" in text


@pytest.mark.parametrize("preset", ["one-file", "two-files"])
def test_a_new_preset_needs_only_its_entry(propose, monkeypatch, preset):
    columns = {"user": "card", "item": "plu", "time": "at"}
    parts = [{"path": f"{e}s.csv*", "columns": columns, "event": e} for e in ("look", "sale")]
    forms = {"two-files": {"files": parts}, "one-file": {"columns": columns | {"event": "act"}}}
    objectives = {"click": {"events": ["look"]}, "sale": {"events": ["sale"]}}
    for name, data in forms.items():
        entry = {"data": data | {"start": "2001-01-01"}, "objectives": objectives}
        monkeypatch.setitem(PRESETS, name, entry)
    files = {
        "one-file": {"a.csv": f"card,plu,at,act\n1,5,{T},look\n1,5,{T},sale\n"},
        "two-files": dict.fromkeys(("looks.csv", "sales.csv"), f"card,plu,at\n1,5,{T}\n"),
    }
    spec, _ = propose(files[preset])
    assert spec.data.preset == preset
    rows = rows_of(read_log(spec.data, spec.objectives)[0])
    assert rows == [("1", "5", T, "look", 1, 0), ("1", "5", T, "sale", 0, 1)]


def test_a_file_beside_its_compressed_copy_is_read_once(propose):
    files, rows, _ = PUBLISHED["yoochoose"]
    spec, _ = propose(files)
    for name, text in files.items():
        (spec.data.path / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
    assert rows_of(read_log(spec.data, spec.objectives)[0]) == [("1", "5", *row) for row in rows]


def test_an_inter_file_with_other_columns_gets_a_spec_of_its_own(propose):
    header = "session_id:token\titem_id:token\ttimestamp:float\tlabel:float\n"
    spec, _ = propose({"a.inter": f"{header}1\t5\t{T}\t1\n1\t5\t{T}\t0\n"})
    assert read_log(spec.data, spec.objectives)[0].weight.tolist() == [[1, 0], [1, 1]]
    keys = {"preset": "recbole", "path": spec.data.path, "columns": {"user": "session_id"}}
    preset = Spec.model_validate({"name": "preset", "data": keys})
    with pytest.raises(InputError, match=r"no column 'rating'.*recbole preset; `klmopd init"):
        read_log(preset.data, preset.objectives)
    assert len(read_log(preset.data, spec.objectives)[0]) == 2


def test_a_proposal_says_what_is_left_to_settle(propose):
    _, text = propose({"a.csv": "user,item,date,price\n1,5,1/2/2020,3\n"})
    assert "TO SETTLE FIRST" in text
    assert "data.time_format" in text


@pytest.mark.parametrize(
    ("text", "message"),
    [("", "no rows"), ("a,b\nx,y\n", "looks like the time")],
)
def test_a_file_that_cannot_support_a_study_is_refused(propose, text, message):
    with pytest.raises(InputError, match=message):
        propose({"a.csv": text})


@pytest.mark.skipif(not REAL.is_dir(), reason="the real logs are not in ../shared/data")
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("taobao.csv.gz", [357_412, 35_603, 33_280]),
        ("online-retail.csv.gz", [397_924, 35_486, 1_557]),
        ("kuairand.csv.gz", [101_150, 9_492, 9_374]),
        ("samples/UserBehavior.csv", [30_958 - 15]),
        ("samples/otto-train.jsonl", [862]),
    ],
)
def test_the_proposal_for_a_real_log_gives_the_independent_counts(propose, name, expected):
    spec, _ = propose(REAL / name)
    log, left_out = read_log(spec.data, spec.objectives)
    facts = dict(describe(split_log(log, spec), left_out, spec))
    assert [facts[key] for key in ("rows kept", "scored rows", "requests")][
        : len(expected)
    ] == expected
