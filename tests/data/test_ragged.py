from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.batching.sampler import EpochSampler
from klmopd_cli.data import ragged
from klmopd_cli.data.randomness import hash_to_unit, random_stream
from tests.tiny import quick

PAIRS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=30)


def columns(pairs):
    return np.array(pairs, dtype=int).reshape(-1, 2).T


@quick
@given(PAIRS)
def test_spread_lists_every_entry_of_every_range(ranges):
    expected = [(g, start + i) for g, (start, length) in enumerate(ranges) for i in range(length)]
    assert list(zip(*ragged.spread(*columns(ranges)), strict=True)) == expected


@quick
@given(PAIRS)
def test_a_run_ends_where_any_column_changes(pairs):
    ranks = [rank for _, run in groupby(pairs) for rank, _ in enumerate(run)]
    first, second = columns(pairs)
    heads = ragged.run_heads(first, second)
    assert heads.tolist() == [rank == 0 for rank in ranks]
    assert ragged.run_starts(heads).tolist() == [index - rank for index, rank in enumerate(ranks)]
    assert ragged.rank_in_run(first * 4 + second).tolist() == ranks


@quick
@given(st.lists(st.integers(0, 3), max_size=40), st.sampled_from([0, 30, 56, 57, 58, 61]))
def test_stable_order_keeps_ties_in_place_for_keys_of_any_size(small, shift):
    keys = [key << shift for key in small]
    expected = sorted(range(len(keys)), key=keys.__getitem__)
    assert ragged.stable_order(np.array(keys, dtype=np.int64)).tolist() == expected


@quick
@given(PAIRS, st.integers(0, 4))
def test_best_per_group_takes_the_highest_scores_and_earlier_entries_win_ties(pairs, count):
    group, score = columns(pairs)
    ranked = sorted(range(len(pairs)), key=lambda index: -score[index])
    expected = [i for g in range(4) for i in [i for i in ranked if group[i] == g][:count]]
    assert ragged.best_per_group(group, score * 0.3, count).tolist() == expected


def test_scramble_is_uniform_and_depends_on_the_value_and_salt_alone():
    values = np.arange(20_000)
    mixed = hash_to_unit(values, 2**62 - 1)
    assert np.histogram(mixed, 4, (0, 1))[0] == pytest.approx([5000] * 4, abs=250)
    assert (hash_to_unit(values[::-7], 2**62 - 1) == mixed[::-7]).all()
    assert abs(np.corrcoef(mixed, hash_to_unit(values, 5))[0, 1]) < 0.03


@quick
@given(st.lists(st.booleans(), max_size=20), st.integers(1, 5), st.integers(1, 30))
def test_a_shuffle_takes_every_row_once_before_any_row_again(heads, longest_run, count):
    heads = np.array([True, *heads])
    shuffle, times = EpochSampler(heads, longest_run, 0, "stage"), np.zeros(len(heads), dtype=int)
    for step in range(12):
        taken = shuffle.take(step, count).tolist()
        assert len(taken) == count and taken == sorted(taken)
        np.add.at(times, taken, 1)
        assert times.max() - times.min() <= 1


def test_a_shuffle_keeps_runs_together_and_reorders_them_for_each_pass():
    shuffle = EpochSampler(np.arange(60) % 6 == 0, 3, 0, "stage")
    steps = [shuffle.take(step, 3).tolist() for step in range(40)]
    assert sorted(steps[:20]) == sorted(steps[20:]) == np.arange(60).reshape(20, 3).tolist()
    assert steps[:20] != steps[20:]


def test_a_steps_rows_do_not_depend_on_the_steps_taken_before():
    used, fresh = (EpochSampler(np.ones(50, dtype=bool), 4, 0, "stage") for _ in range(2))
    forwards = [used.take(step, 7).tolist() for step in range(20)]
    assert [fresh.take(step, 7).tolist() for step in reversed(range(20))] == forwards[::-1]


def test_seed_stage_and_step_each_give_another_stream():
    keys = [(0, "a", 0), (1, "a", 0), (0, "b", 0), (0, "a", 1), (0, "a", 0)]
    draws = [random_stream(*key).random() for key in keys]
    assert len(set(draws)) == 4 and draws[0] == draws[-1]
