import pytest

from klmopd_cli.data.log_warnings import log_warnings
from klmopd_cli.data.split import split_log
from tests.ingest.log_files import HEADER, read, spec_for

START = 1_700_000_000


def sound_row(n):
    event = "buy" if n % 4 == 0 else "view"
    return {"user": n % 51, "item": n % 31, "time": START + n, "event": event, "price": 1 + n % 3}


@pytest.fixture
def warnings(tmp_path):
    """Of 2,000 rows, the last 200 are the test window, and 50 of those are purchases."""

    def warnings(change=lambda n: {}, left_out=None, final=False):
        rows = [(sound_row(n) | change(n)).values() for n in range(2000)]
        text = HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)
        spec = spec_for("log.csv")
        split = split_log(read(tmp_path / "log.csv", text)[0], spec, final)
        return log_warnings(split, left_out or {}, spec)

    return warnings


@pytest.mark.parametrize("final", [False, True])
def test_a_sound_log_has_none(warnings, final):
    assert warnings(left_out={"no user": 1999, "user not in the sample": 10**6}, final=final) == []


def test_most_rows_left_out(warnings):
    (warning,) = warnings(left_out={"no user": 2000, "no item": 1000})
    assert "3,000 of 5,000 (no user: 2,000, no item: 1,000)" in warning


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda n: {"user": "guest"} if n % 5 == 1 else {}, "'guest', has 20% of the rows"),
        (lambda n: {"price": 951 if n == 1900 else 1}, "sales has 96% of its weight"),  # 960/1000
        (lambda n: {"event": "buy"} if n >= 1800 and n % 2 else {}, "sales has 75% of its rows"),
        (lambda n: {"item": "new"} if n >= 1840 else {}, "80% of its rows have items outside"),
        (lambda n: {"event": "View."} if n == 7 else {}, "'view.'. If it means 'view'"),
        (lambda n: {"time": 0} if n == 7 else {}, "1970-01-01 00:00:00 lies far"),
        (lambda n: {"time": "2099-01-01"} if n == 7 else {}, "leave it out with data.end"),
        (lambda n: {"event": "cart"} if n > 1800 and n % 4 == 0 else {}, "sales rests on 1 of"),
    ],
)
def test_each_doubt_has_its_warning(warnings, change, expected):
    (warning,) = warnings(change)
    assert expected in warning


def test_a_final_model_is_warned_of_weight_in_the_rows_that_it_learns_from(warnings):
    (warning,) = warnings(lambda n: {"price": 10**6} if n == 1900 else {}, final=True)
    assert "100% of its weight in the middle window" in warning
