"""Which files of a folder are the log."""

import gzip

import pandas as pd
import pytest

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.log_reader import read_histories, source_files
from tests.ingest.log_files import HEADER, read, rows_of, spec_for

FIRST, SECOND = HEADER + "a,x,1,view,\n", HEADER + "a,y,2,buy,2.5\n"
ROWS = [("a", "x", 1, "view", 1, 0), ("a", "y", 2, "buy", 0, 2.5)]


def write(folder, files):
    for name, content in {"day1.csv": FIRST, "day2.csv": SECOND, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


@pytest.mark.parametrize(
    "others",
    [
        {"category_tree.csv": "categoryid,parentid\n1,2\n"},
        {"shop.item": "item:token\ttitle:token_seq\nx\tA film\n", "shop.user": "user\tage\na\t3\n"},
        {"item_properties.csv": "time,item,property,value\n1,x,colour,red\n"},
        {"results/shop/experiment.json": "{}", "results/shop/copy.csv": FIRST},
        {"logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "all.zip": b"PK\x03\x04"},
        {"day1.csv.gz": gzip.compress(FIRST.encode()), "day2 (1).csv": SECOND},
    ],
)
def test_other_tables_results_and_copies_are_not_parts(tmp_path, others):
    write(tmp_path, others)
    spec = spec_for(tmp_path)
    assert len(source_files(spec.data)) == 2
    assert rows_of(read(tmp_path)[0]) == ROWS
    assert rows_of(read_histories(tmp_path, spec.data, spec.objectives)[0]) == ROWS


@pytest.mark.parametrize(
    ("others", "message"),
    [
        ({"may.csv": FIRST.replace("user", "customer")}, "may.csv has no column 'user'"),
        ({"may.csv": "a,x,3,view,\n"}, "may.csv has no column"),
        ({"day3.csv": "Access denied\n"}, "day3.csv has no column"),
        ({"may.csv": gzip.compress(FIRST.encode())[:-12]}, "cannot read .*may.csv"),
        ({"day1.csv.gz": gzip.compress(SECOND.encode())}, "two copies of one file, but differ"),
    ],
)
def test_a_faulty_part_is_refused_and_never_passed_over(tmp_path, others, message):
    write(tmp_path, others)
    with pytest.raises(InputError, match=message):
        read(tmp_path)


def test_a_second_download_with_other_rows_is_a_part(tmp_path):
    write(tmp_path, {"day2 (1).csv": HEADER + "a,z,3,view,\n"})
    assert len(read(tmp_path)[0]) == 3


def test_columns_come_from_the_names_of_partitions(tmp_path):
    rows = {"user": "a", "item": ["x", "y"], "event": ["view", "buy"], "price": [None, 2.5]}
    times = ["1970-01-01 00:00:01", "1970-01-01 00:00:02"]
    pd.DataFrame(rows).assign(time=times).to_parquet(tmp_path, partition_cols=["time", "event"])
    assert rows_of(read(tmp_path)[0]) == ROWS
