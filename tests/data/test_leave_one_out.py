import random
from collections import Counter

import pytest
from hypothesis import given

from klmopd_cli.data.facts import describe
from klmopd_cli.data.filtering import without_rare
from klmopd_cli.data.log_warnings import log_warnings
from klmopd_cli.data.split import Split, split_log
from klmopd_cli.errors import InputError
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.spec.data import DataSpec
from klmopd_cli.spec.loading import validate_spec
from tests.ingest.log_files import rows_of
from tests.tiny import Row, log_of, logs, quick, spec_of

LETTERS = "PFTH"  # pretraining, fine-tuning, test, history only


def roles_of(hours, **options):
    rows = [Row("u", hour, f"i{number}") for number, hour in enumerate(hours)]
    return "".join(LETTERS[role] for role in Split.leaving_one_out(log_of(rows), **options).role)


@pytest.mark.parametrize(
    ("hours", "test", "validation", "final"),
    [
        ([1], "P", "P", "P"),
        ([1, 2], "PF", "PF", "PF"),
        ([1, 2, 3], "PHT", "PT", "PPF"),
        ([1, 2, 3, 4], "PFHT", "PFT", "PPPF"),
        ([1, 2, 3, 4, 5], "PPFHT", "PPFT", "PPPPF"),
        ([1, 2, 2, 3, 3, 4, 4], "PFFHHTT", "PFFTT", "PPPPPFF"),
        ([1, 1, 2, 2], "PPFF", "PPFF", "PPFF"),
    ],
)
def test_the_roles_of_one_users_rows(hours, test, validation, final):
    assert roles_of(hours) == test
    assert roles_of(hours, validating=True) == validation
    assert roles_of(hours, validating=True, final=True) == final


@quick
@given(logs("abcd", "wxyz", []))
def test_each_user_trains_on_all_but_their_last_two_times(rows):
    hours = {row.user: sorted({r.hour for r in rows if r.user == row.user}) for row in rows}
    kept = [row for row in rows if len(hours[row.user]) < 3 or row.hour < hours[row.user][-2]]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("klmopd_cli.data.log.BLOCK_ROWS", 4)
        for validating in (False, True):
            split = Split.leaving_one_out(log_of(rows), validating=validating)
            assert rows_of(split.past) == rows_of(log_of(kept))
            assert split.catalogue.to_pylist() == sorted({row.item for row in rows})


@pytest.fixture
def split_of(tmp_path):
    def split_of(sequences, window="test", **data):
        lines = [" ".join(map(str, [user, *items])) for user, items in enumerate(sequences)]
        (tmp_path / "log").write_text("\n".join(lines))
        data |= {"preset": "sequences", "path": tmp_path / "log"}
        spec = validate_spec({"name": "s", "data": data, "evaluation": {"window": window}}, "")
        return split_log(read_log(spec.data, spec.objectives)[0], spec), spec

    return split_of


@pytest.mark.parametrize("min_item_count", [1, 3])
def test_the_held_out_targets_change_nothing_that_training_sees(split_of, min_item_count):
    chance = random.Random(0)
    pasts = [chance.choices(range(30), k=chance.randint(1, 8)) for _ in range(25)]
    targets, seen, logs_made = [*range(50)], set(), set()
    for window in ("test", "validation") * 3:
        chance.shuffle(targets)
        sequences = [past + targets[2 * user : 2 * user + 2] for user, past in enumerate(pasts)]
        split, _ = split_of(sequences, window, min_item_count=min_item_count)
        roles, catalogue = split.role[split.is_training].tobytes(), split.catalogue.to_pylist()
        seen.add((split.past.digest(), roles, split.cuts, *catalogue))
        logs_made.add(split.log.digest())
    counts = Counter(item for past in pasts for item in past)
    expected = range(50) if min_item_count == 1 else [i for i in counts if counts[i] >= 3]
    assert (len(seen), len(logs_made), {*map(int, catalogue)}) == (1, 6, {*expected})


@quick
@given(logs("abcdefg", "tuvwxyz", []))
def test_the_core_is_what_is_left_after_removing_one_row_at_a_time(rows):
    def is_rare(row):
        return (
            sum(r.user == row.user for r in kept) < 3 or sum(r.item == row.item for r in kept) < 2
        )

    kept, data = list(rows), DataSpec(simulate={}, k_core=2, min_user_count=3)
    while rare := next(filter(is_rare, kept), None):
        kept.remove(rare)
    if not kept:
        with pytest.raises(InputError, match="leaves none"):
            without_rare(log_of(rows), data)
        return
    log, left_out = without_rare(log_of(rows), data)
    assert (rows_of(log), sum(left_out.values())) == (rows_of(log_of(kept)), len(rows) - len(kept))


def test_filtering_here_equals_filtering_the_file_first(split_of):
    clean = [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1]]
    # Without 7 and 8 the last user has one row, and without that user 6 has one row.
    split, spec = split_of(
        [[1, 6, 2, 3, 4, 5], clean[1], [7, 6, 8], [9]], k_core=2, min_user_count=2
    )
    assert split.log.digest() == split_of(clean)[0].log.digest()
    facts = dict(describe(split, {}, spec))
    reasons = "user below data.min_user_count", "outside data.k_core"
    assert [facts[f"rows left out: {reason}"] for reason in reasons] == [1, 4]
    assert (facts["rows read"], facts["rows kept"]) == (15, 10)


def test_the_facts_and_warnings_have_no_dates(split_of):
    long = [[0, 1, 2, 3, user % 2 * 9] for user in range(20)]
    split, spec = split_of(long + [[1, 2]] * 21)
    facts, (warning,) = dict(describe(split, {}, spec)), log_warnings(split, {}, spec)
    assert "1970" not in str(facts)
    assert facts["users with too few rows to be scored"] == 21
    assert facts["validation targets, which are history only"] == facts["requests"] == 20
    assert facts["share of test targets whose item has no training row"] == 1 / 2
    assert facts["share of test targets outside the catalogue"] == 0
    assert warning.startswith("21 of the 41 users are not scored")


def test_targets_that_tie_in_time_are_warned_of():
    rows = [Row(f"u{u}", min(hour, 5), f"i{hour}") for u in range(20) for hour in range(7)]
    spec = spec_of(data={"simulate": {}, "split": "leave-one-out"})
    (warning,) = log_warnings(split_log(log_of(rows), spec), {}, spec)
    assert "20 of the 20 scored users end in several rows of one time" in warning


def test_a_log_of_short_users_is_refused(split_of):
    with pytest.raises(InputError, match="needs users with 3 rows or more"):
        split_of([[1, 2], [2, 3]])
