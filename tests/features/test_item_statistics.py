from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from klmopd_cli.data.split import Role
from klmopd_cli.features.counting import measure_items
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.features.item_statistics import capped
from tests import tiny
from tests.tiny import HOUR, Row, quick

PAST = [row for row in tiny.ROWS if row.hour < tiny.TEST]


def measured(rows):
    past = Histories(tiny.log_of(rows), tiny.shop().factory.item_index)
    return measure_items(past, with_neighbours=True)


def read_at(statistics, hour):
    snapshot = statistics.snapshot_before(np.array([hour * HOUR]))[0]
    tables = {name: table for name, table in vars(statistics).items() if name != "link_row"}
    return {name: torch.tensor(table[snapshot]) for name, table in tables.items()}


def test_no_statistic_that_a_row_reads_depends_on_items_at_or_after_its_time():
    original = measured(PAST)
    cuts = [cut // HOUR for cut in original.cuts[:-1].tolist()]
    for hour in [*cuts, cuts[2] - 1, cuts[-1] + 1]:
        changed = measured([row._replace(item="i00") if row.hour >= hour else row for row in PAST])
        assert_close(read_at(changed, hour), read_at(original, hour), rtol=0, atol=0)
        assert not np.array_equal(changed.rates[-1], original.rates[-1])


def test_a_training_batch_is_the_same_whatever_its_target():
    shop = tiny.shop()
    histories, rows = shop.context.past, sorted(PAST)
    for target in shop.context.rows(Role.FINE_TUNING)[::6]:
        later = [r._replace(item="i00") if r.hour >= rows[target].hour else r for r in rows]
        other = Histories(tiny.log_of(later), histories.item_index)
        factory = replace(shop.factory, statistics=measured(later))
        before, after = (
            batcher.for_targets(np.array([target]), mask_seed=1)._replace(targets=None)
            for batcher in (shop.context.batcher, factory.batcher(other))
        )
        assert_close(after, before, rtol=0, atol=0)


def test_serving_reads_every_earlier_row():
    original, last = measured(PAST), max(PAST, key=lambda row: row.hour)
    changed = measured([row._replace(item="i19") if row == last else row for row in PAST])
    assert changed.latest().rates[0, 19].sum() > original.latest().rates[0, 19].sum()
    assert_close(read_at(original.latest(), tiny.TEST), read_at(original, tiny.TEST))


def test_of_two_items_with_equal_counts_the_later_one_is_trending():
    items = ["i01"] * 20 + ["i02"] * 20
    statistics = measured([Row(f"u{hour % 5}", hour, item) for hour, item in enumerate(items)])
    assert statistics.trending[-1, :2].tolist() == [2, 1]
    assert (statistics.rates[-1, 2] > statistics.rates[-1, 1]).all()


def test_neighbours_are_the_items_of_the_same_users():
    visits = [(user, step) for user in range(12) for step in range(2)]
    rows = [Row(f"u{u:02}", 2 * u + step, f"i{u % 3 + 3 * step:02}") for u, step in visits]
    statistics = measured(rows)
    for item, partner in enumerate([3, 4, 5, 0, 1, 2]):
        place = -1, statistics.link_row[item]
        assert statistics.neighbours[place][statistics.affinity[place] > 0].tolist() == [partner]


@pytest.mark.parametrize(("repeats", "avoidance"), [(0, 1), (3, 1 / 2), (6, 0), (10, 0)])
def test_avoidance_falls_to_zero_as_repeats_reach_three_rows_in_ten(repeats, avoidance):
    rows = [Row(f"u{user}", user, "i00") for user in range(10)]
    rows += [Row(f"u{user}", 20 + user, "i00" if user < repeats else "i01") for user in range(10)]
    assert measured(rows).seen_penalty[-1] == pytest.approx(avoidance)


@pytest.mark.parametrize("size", [20, 5000])
def test_one_huge_weight_is_cut_and_the_others_are_kept(size):
    usual = [0.0, 1.0, 2.0, 3.0] * size
    assert capped(np.array([*usual, 1e12])).tolist() == [*usual, 3.0]


@quick
@given(st.lists(st.text(max_size=3), max_size=4))
def test_a_few_ids_are_found_at_their_place_in_a_large_catalogue(wanted):
    catalogue = sorted({*map(str, range(200)), "é", "\U0001f600", "\uffff", *wanted[:2]})
    item_index = ItemIndex(pa.array(catalogue), (), np.ones(1))
    expected = [catalogue.index(text) if text in catalogue else -1 for text in wanted]
    assert item_index.find(pa.array(wanted, pa.string())).tolist() == expected
