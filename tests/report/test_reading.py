import gzip
import json
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.comparison import comparisons
from klmopd_cli.report.reading.metrics_file import parse_metrics
from klmopd_cli.report.reading.paths import read_experiment, read_paths, read_results
from tests.report.folders import COLUMNS, HEADER, metrics_text, write_small, write_users

SCORES = {"kl-mopd": [0.11, 0.12, 0.13], "mopd": [0.1, 0.1, 0.1]}
TEXT = metrics_text(SCORES)


def read(folder, content):
    path = folder / "saved.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_paths([path])


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        "\n" + TEXT + ",,,,,,,,\n\n",
        TEXT + "\ufeff" + TEXT,
        metrics_text({"mopd": SCORES["mopd"]}) + TEXT,
        TEXT.replace(",window,fingerprint", "").replace(",test,f1", ""),
    ],
    ids=["bom-crlf", "blank-rows", "joined-files", "joined-commands", "seven-columns"],
)
def test_files_as_people_save_them_read_the_same(tmp_path, content):
    (experiment,) = read(tmp_path, content)
    assert experiment.scores == {
        ("joint", "recall", 20): {
            "kl-mopd": {0: 0.11, 1: 0.12, 2: 0.13},
            "mopd": {0: 0.1, 1: 0.1, 2: 0.1},
        }
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace(",", ";"), "line 1: .*semicolons"),
        (TEXT.replace(",", "\t"), "tabs"),
        (TEXT.encode("utf-16"), "UTF-8"),
        (gzip.compress(TEXT.encode(), mtime=0), "UTF-8"),
        (COLUMNS["calibration"] + "\n", "header lacks arm"),
        (TEXT[:-12], "line 7: .*cut short"),
        (TEXT.replace("0.12", "nan"), "line 3: value"),
        (TEXT.replace("0.12", '"0,12"'), "line 3: value"),
        (TEXT.replace("shop,1", "shop,one"), "line 3: seed"),
        (TEXT.replace(",mopd,", ",,"), "line 5: arm is blank"),
        (TEXT + metrics_text({"mopd": [0.2]}), "contradict.*line 5.*line 9"),
        (HEADER, "No rows"),
        ("", "No rows"),
    ],
    ids=range(13),
)
def test_a_bad_file_is_refused_by_place_and_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.integers(0, len(TEXT)), st.integers(0, 9), st.binary(max_size=6))
def test_a_damaged_file_is_read_or_refused_but_never_crashes(start, length, noise):
    content = TEXT.encode()
    try:
        scores = list(parse_metrics(content[:start] + noise + content[start + length :], "file"))
    except InputError as error:
        assert str(error).startswith("file")
    else:
        assert all(0 <= score.value <= 1 for score in scores)


def test_namesakes_with_other_fingerprints_or_windows_are_never_pooled(tmp_path):
    other = {"kl-mopd": [None, None, None, 0.5]}
    settings = read(tmp_path, TEXT + metrics_text(other, fingerprint="f2"))
    assert [(e.name, e.seeds) for e in settings] == [("shop@f1", [0, 1, 2]), ("shop@f2", [3])]
    windows = read(tmp_path, TEXT + metrics_text(other, window="validation"))
    assert [e.name for e in windows] == ["shop@test", "shop@validation"]


def test_names_that_look_like_numbers_or_gaps_stay_text(tmp_path):
    (experiment,) = read(tmp_path, metrics_text({"NA": [0.1], "007": [0.2]}, name="1e5"))
    assert (experiment.name, experiment.systems) == ("1e5", ["007", "NA"])


def test_a_bare_report_leaves_out_the_reference_study_and_the_store(tmp_path):
    write_small(tmp_path / "reference" / "taobao", SCORES)
    write_small(tmp_path / ".store", SCORES)
    with pytest.raises(InputError, match=r"klmopd report .*reference"):
        read_results(tmp_path)
    write_small(tmp_path / "shop", SCORES)
    assert [e.name for e in read_results(tmp_path)] == ["shop"]
    assert [e.name for e in read_paths([tmp_path / "reference"])] == ["taobao"]


def test_missing_results_name_the_command_to_run(tmp_path):
    (tmp_path / "calibration.csv").touch()
    with pytest.raises(InputError, match=r"calibrated, but no arm.*klmopd train"):
        read_paths([tmp_path])
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        read_paths([tmp_path / "absent"])


@pytest.mark.parametrize("name", ["metrics.csv", "curves.csv"])
def test_an_edited_file_is_refused_in_place_and_read_elsewhere(full, tmp_path, name):
    folder = shutil.copytree(full, tmp_path / "shop")
    (folder / name).write_bytes((folder / name).read_bytes().replace(b"0.1", b"0.3", 1))
    with pytest.raises(InputError, match=rf"{name} was edited or saved from a spreadsheet.*ablate"):
        read_experiment(folder)
    assert read_paths([shutil.copy(folder / "metrics.csv", tmp_path / "copy.csv")])


def test_a_checkout_with_windows_line_endings_is_not_an_edit(full, tmp_path):
    folder = shutil.copytree(full, tmp_path / "shop")
    (folder / "metrics.csv").write_bytes(
        (full / "metrics.csv").read_bytes().replace(b"\n", b"\r\n")
    )
    assert read_experiment(folder).scores == read_experiment(full).scores


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("experiment.json", json.dumps({"format": 999}), "Upgrade klmopd"),
        ("experiment.json", "[]", "experiment.json is damaged"),
        ("checksums.json", '{"metrics', "checksums.json is damaged"),
        ("timings.csv", "seed;stage\n0;read\n", "timings.csv is damaged"),
    ],
)
def test_a_newer_or_damaged_side_file_is_named(tmp_path, name, content, message):
    folder = write_small(tmp_path / "shop", SCORES)
    (folder / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_experiment(folder)


def test_narrowing_keeps_the_other_systems_and_averages_the_chosen_seeds(full):
    experiment = read_experiment(full).only(seeds=[1, 2], arms=["kl-mopd"])
    assert (experiment.seeds, experiment.arms) == ([1, 2], ["kl-mopd"])
    assert {"initial", "teacher-click", "joint-sft", "recent"} < set(experiment.systems)
    assert experiment.final("kl/click")["kl-mopd"] == pytest.approx((0.11 + 0.12) / 2)


def test_the_noise_over_users_is_weighed_by_importance(tmp_path):
    scores = {"kl-mopd": [0.3, 0.3], "mopd": [0.1, 0.1]}
    folder = write_small(tmp_path / "shop", scores, importance={"click": 3, "null": 1})
    click = {"kl-mopd": [2] * 10, "mopd": [0] * 10}
    null = {"kl-mopd": [0, 4] * 5, "mopd": [0] * 10}
    write_users(folder, 2, click=(click, [10] * 10), null=(null, [10] * 10))
    line = comparisons(read_experiment(folder))["kl-mopd", "mopd"]
    # Only `null` varies: ten recalls 0.2 from their mean, at a quarter of the importance.
    assert line.by_users == pytest.approx((0.2, 0.2 / 9**0.5 / 4, 9))
