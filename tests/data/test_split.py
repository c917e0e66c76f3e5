import numpy as np
import pytest

from klmopd_cli.data.facts import describe
from klmopd_cli.data.split import split_log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.training import EvaluationSpec
from tests.ingest.log_files import HEADER, read, rows_of, spec_for

BOTH = {"all": {}, "sales": {"weight": ["price"]}}
DATES = ["1970-01-01T00:01:00", "1970-01-01 01:01:20+01:00"]  # 60 and 80 seconds


@pytest.fixture
def split(tmp_path):
    def split(rows, objectives=BOTH, window="test", final=False, **data):
        text = HEADER + "".join(",".join(map(str, row)) + "\n" for row in rows)
        log, _ = read(tmp_path / "log.csv", text, objectives, **data)
        spec = spec_for("log.csv", objectives, **data)
        spec = spec.model_copy(update={"evaluation": EvaluationSpec(window=window)})
        return split_log(log, spec, final)

    return split


def at(times):
    return [(f"u{n % 2}", f"i{n % 5}", time, "buy", 1) for n, time in enumerate(times)]


@pytest.mark.parametrize(
    ("times", "options", "expected"),
    [
        (range(100), {}, (70, 90, 100, 90)),
        (range(19), {}, (19 * 70 // 100, 19 * 90 // 100, 19, 17)),
        (range(100), {"split": [0.57, 0.13, 0.3]}, (57, 70, 100, 70)),
        (range(100), {"window": "validation"}, (63, 81, 90, 81)),
        (range(90), {"final": True, "window": "validation"}, (70, 90, 90, 90)),
        ([1] * 5 + [2] * 5 + [5] * 10 + [9] * 10, {}, (5, 9, 30, 20)),  # the cuts coincide
        (range(100), {"split": DATES}, (60, 80, 100, 80)),
        (range(100), {"split": DATES, "window": "validation"}, (48, 64, 80, 64)),
        (range(100), {"split": DATES, "final": True}, (75, 100, 100, 100)),
        (range(70), {"split": DATES, "final": True}, (60, 70, 70, 70)),
    ],
)
def test_the_cuts_and_the_sizes_of_log_and_past(split, times, options, expected):
    made = split(at(times), **options)
    cuts = [-(-cut // 10**6) for cut in made.cuts]
    assert (*cuts, len(made.log), len(made.past)) == expected


def test_the_past_is_the_same_whatever_the_test_window_holds(split):
    other = [("a", "a", 90, "add", 1), *[("u0", "b", time, "add", 7) for time in range(91, 100)]]
    first, second = split(at(range(100))), split(at(range(90)) + other)
    assert first.log.digest() != second.log.digest()
    assert first.past.digest() == second.past.digest()
    assert rows_of(second.past) == sorted(
        ((*row, 1) for row in at(range(90))), key=lambda r: (r[0], r[2])
    )


def test_histories_and_selections_match_a_plain_count_across_blocks(split, monkeypatch):
    for module in ("data.log", "ingest.ordering"):
        monkeypatch.setattr(f"klmopd_cli.{module}.BLOCK_ROWS", 16)
    random = np.random.default_rng(0)
    log = split([(*row, "buy", 1) for row in random.integers(1, [20, 90, 12], (200, 3))]).log
    rows = rows_of(log)
    assert rows == sorted(rows, key=lambda row: (row[0], row[2], row[1]))
    earlier = [sum(each[0] == row[0] and each[2] < row[2] for each in rows) for row in rows]
    assert log.history_length.tolist() == earlier
    mask = random.random(200) < 0.1
    chosen = [row for row, marked in zip(rows, mask, strict=True) if marked]
    assert rows_of(log.select(mask)) == chosen
    assert log.select(mask).user_ids.to_pylist() == sorted({row[0] for row in chosen})


def test_a_minimum_count_shrinks_only_the_catalogue(split):
    rows = [("u0", "rare", time, "buy", 1) for time in (-1, 200, 201)] + at(range(97))
    whole, shrunk = split(rows), split(rows, min_item_count=2)
    assert (shrunk.cuts[1], shrunk.past.digest()) == (whole.cuts[1], whole.past.digest())
    assert shrunk.in_catalogue.tolist() == [True] * 5 + [False]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (at([1]), "too small to split"),
        (at([1, 1, 2, 2]), "too small to split"),
        ([(n, n, n, "buy", 1) for n in range(20)], "pretraining window .* has a history"),
        ([(n // 2, n, n // 2, "buy", 1) for n in range(40)], "has one time.*data.columns.order"),
        ([("a", "x", n, "buy", 1) for n in range(20)], "two items"),
        ([(*row[:4], int(row[2] < 70)) for row in at(range(100))], "sales has no rows .* middle"),
        (at(range(90)) + [(n, "x", 99, "buy", 1) for n in range(10)], "all has no rows .* test"),
    ],
)
def test_what_is_too_small_is_named(split, rows, message):
    with pytest.raises(InputError, match=message):
        split(rows)


def test_dates_outside_the_log_are_refused_with_its_span(split):
    with pytest.raises(InputError, match=r"no row in the test window.* to 1970-01-01 00:01:09"):
        split(at(range(70)), split=DATES)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([80, 20], "give three shares"),
        (["2023", "2024"], "give three shares"),
        ("last", "or leave-one-out"),
        (DATES[::-1], "must be before"),
        (["2024-01-01", "1/2/2024"], "valid datetime"),
    ],
)
def test_a_split_of_no_known_kind_is_refused(value, message):
    with pytest.raises(ValueError, match=message):
        spec_for("log.csv", split=value)


def test_no_cut_falls_among_rows_that_only_a_second_column_orders(split):
    rows = [(f"s{n // 4}", f"i{n % 5}", 100 * (n // 12), n % 4, 1) for n in range(120)]
    columns = {"user": "user", "item": "item", "time": "time", "order": "event"}
    made = split(rows, columns=columns, split=[65, 20, 15])
    assert made.cuts == (600e6, 800e6)


def test_facts(split):
    basket = [("u0", "new", 500, "buy", 81)] + [("u0", "i0", 500, "buy", 1)] * 18
    made = split([*at(range(180)), *basket, ("stranger", "i0", 501, "buy", 1)])
    facts = dict(describe(made, {"no user": 3}, spec_for("log.csv", BOTH)))
    assert (facts["rows read"], facts["rows left out: no user"], facts["rows kept"]) == (
        203,
        3,
        200,
    )
    assert (facts["middle window: rows"], facts["scored rows"], facts["requests"]) == (40, 19, 1)
    assert facts["middle window: from (UTC)"] == "1970-01-01 00:02:20"
    assert facts["share of test targets outside the catalogue"] == 1 / 19
    assert facts["sales: share of scored weight in its 10 largest rows"] == (81 + 9) / (81 + 18)


def test_the_simulated_shop_is_repeatable_and_its_revenue_sits_in_dearer_items():
    def simulated(*overrides):
        spec = load_spec(None, overrides)
        return read_log(spec.data, spec.objectives)[0]

    log = simulated()
    assert log.digest() == simulated().digest() != simulated("data.simulate.seed=1").digest()
    assert 45_000 < len(log) < 65_000
    prices = simulated("objectives.click.weight=price").weight[:, 0]
    revenue = log.weight[:, 1]
    assert np.median(revenue[revenue > 0]) > 1.3 * np.median(prices[prices > 0])
