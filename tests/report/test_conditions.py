"""What a report says of how its results came about: tuning, protocol, held-out rows, cold items."""

import gzip
import shutil

import pytest
from matplotlib.figure import Figure

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.plots import plots
from klmopd_cli.report.reading.paths import read_experiment
from tests.report.folders import metrics_text, words, write_small, write_table

SCORES = {"kl-mopd": [0.3], "mopd": [0.2], "weight-average": [0.2], "joint-sft": [0.1]}


@pytest.mark.parametrize(
    ("trials", "note"),
    [
        ({"mopd": 8}, "Tuning trials: 8 for kl-mopd, mopd, joint-sft; 4 for the shared stages."),
        ({}, "more trials: 8 for kl-mopd, joint-sft; 0 for mopd; 4 for the shared stages."),
    ],
)
def test_the_trials_of_each_arm_are_named_and_unequal_ones_flagged(run, tmp_path, trials, note):
    tuning = {"trials": {"shared": 4, "kl-mopd": 8, "joint-sft": 8} | trials}
    folder = write_small(tmp_path / "shop", SCORES, tuning=tuning)
    assert note in words(run(folder).stderr)
    assert ("unequal tuning: shop" in run(folder, "--paper").stdout) == (not trials)


def test_trials_are_no_swept_setting(run, tmp_path):
    plain = write_small(tmp_path / "shop", SCORES, distill={"steps": 5})
    write_small(tmp_path / "tuned", SCORES, distill={"steps": 9}, tuning={"trials": {"mopd": 3}})
    assert "joint Recall@20 by distill.steps (" in words(run(tmp_path).stderr)
    assert "trials" not in run(plain).stderr


@pytest.mark.parametrize(("exclude", "word"), [(True, "excluded"), (False, "kept")])
def test_leave_one_out_is_named_with_its_rule_on_seen_items(run, tmp_path, exclude, word):
    sections = {"data": {"split": "leave-one-out"}, "evaluation": {"exclude_seen": exclude}}
    folder = write_small(tmp_path / "shop", SCORES, **sections)
    heading = f"leave-one-out, test targets, compact backbone, copying on, seen items {word}"
    assert heading in words(run(folder).stderr)
    assert f"Leave-one-out, with seen items {word}: shop." in run(folder, "--paper").stdout


def test_cold_recall_stands_beside_the_other_scores(run):
    rows = metrics_text({"mopd": [0.2]}) + "shop,0,mopd,joint,recall_cold,20,0.0125,test,f1\n"
    text = run("-", "--format", "markdown", stdin=rows).stdout
    assert "joint cold@20" in text and "| 0.0125 |" in words(text)


def test_held_out_loss_is_dashed_and_seeds_that_stop_apart_are_not_averaged(tmp_path):
    folder = write_small(tmp_path / "shop", {"joint-sft": [0.1, 0.1]})
    points = [(0, 5, "loss", 4), (0, 10, "loss", 2), (1, 5, "loss", 6)]
    points += [(0, 4, "held-out loss", 5), (1, 4, "held-out loss", 7)]
    write_table(folder, "curves", [(seed, "distill", "joint-sft", *p) for seed, *p in points])
    (plot,), axes = plots(View(read_experiment(folder))), Figure().subplots()
    plot.draw(axes)
    assert [(line.get_linestyle(), line.get_xydata().tolist()) for line in axes.lines] == [
        ("-", [[5, 4], [10, 2]]),
        ("-", [[5, 6]]),
        ("--", [[4, 6]]),
    ]


def test_compressed_user_groups_give_the_same_report_and_are_checked_too(run, full, tmp_path):
    folder = shutil.copytree(full, tmp_path / "shop")
    content = (folder / "user_groups.csv").read_bytes()
    (folder / "user_groups.csv").unlink()
    packed = folder / "user_groups.csv.gz"
    packed.write_bytes(gzip.compress(content))
    text = run(folder, "--format", "markdown").stdout
    assert text == run(full, "--format", "markdown").stdout and "95% over users" in text
    for damaged in (gzip.compress(content)[:-20], content, gzip.compress(content + b"\n")):
        packed.write_bytes(damaged)
        with pytest.raises(InputError, match=r"user_groups\.csv\.gz (is damaged|was edited)"):
            read_experiment(folder)
