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
from klmopd_cli.features.item_statistics import BY_SNAPSHOT, capped
from tests import tiny
from tests.tiny import HOUR, Row, quick

PAST = [row for row in tiny.ROWS if row.hour < tiny.TEST]
EVERY_ITEM = [Row("z", tiny.TEST, f"i{number:02}") for number in range(20)]  # fixes the catalogue


def measured(rows, by_user=False):
    past = Histories(tiny.log_of(rows), tiny.shop().factory.item_index)
    return measure_items(past, with_neighbours=True, by_user=by_user)


def read_at(statistics, hour):
    snapshot = np.count_nonzero(statistics.cuts <= hour * HOUR) - 1
    return {name: torch.tensor(getattr(statistics, name)[snapshot]) for name in BY_SNAPSHOT}


def test_no_statistic_that_a_row_reads_depends_on_items_at_or_after_its_time():
    original = measured(PAST + EVERY_ITEM)
    cuts = [cut // HOUR for cut in original.cuts.tolist() if cut < (tiny.TEST - 2) * HOUR]
    for hour in [*cuts, cuts[2] - 1, cuts[-1] + 1]:
        later = [row._replace(item="i00") if row.hour >= hour else row for row in PAST]
        changed = measured(later + EVERY_ITEM)
        assert_close(read_at(changed, hour), read_at(original, hour), rtol=0, atol=0)
        assert not np.array_equal(changed.rates[-1], original.rates[-1])


def test_a_training_batch_is_the_same_whatever_its_target():
    shop = tiny.shop()
    histories, rows = shop.context.past, sorted(PAST)
    for target in shop.context.rows(Role.FINE_TUNING)[::6]:
        later = [r._replace(item="i00") if r.hour >= rows[target].hour else r for r in rows]
        other = Histories(tiny.log_of(later), histories.item_index)
        one, two = (
            replace(shop.factory, statistics=measured(r + EVERY_ITEM)) for r in (rows, later)
        )
        before, after = (
            batcher.for_targets(np.array([target]), mask_seed=1)._replace(targets=None)
            for batcher in (one.batcher(histories), two.batcher(other))
        )
        assert_close(after, before, rtol=0, atol=0)


def test_under_leave_one_out_no_statistic_that_a_row_reads_depends_on_its_user_s_items():
    original, past = measured(PAST, by_user=True), tiny.shop().context.past
    for user in ("u03", "u07"):
        rows = np.flatnonzero([row.user == user for row in sorted(PAST)])
        (snapshot,) = set(original.snapshot_for(past, rows))
        assert not original.rows_of(past, snapshot)[rows].any()
        changed = measured([r._replace(item="i00") if r.user == user else r for r in PAST], True)
        for name in BY_SNAPSHOT:
            assert np.array_equal(*(getattr(each, name)[snapshot] for each in (original, changed)))
        assert not np.array_equal(changed.rates[-1], original.rates[-1])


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
        # Four users had the pair an hour apart, so its strength is 4 * (1 / 4 + 1 / 2).
        undecayed = measured(rows, by_user=True)
        assert undecayed.affinity[place][0] == pytest.approx(3 / (3 + 5) ** 0.5, abs=1e-3)
        assert undecayed.forward_affinity[place][0] == undecayed.affinity[place][0] * (item < 3)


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
    catalogue = [*dict.fromkeys([*map(str, range(200)), "\U0001f600", "é", "\uffff", *wanted[:2]])]
    item_index = ItemIndex(pa.array(catalogue), (), np.ones(1))
    expected = [catalogue.index(text) if text in catalogue else -1 for text in wanted]
    assert item_index.find(pa.array(wanted, pa.string())).tolist() == expected
