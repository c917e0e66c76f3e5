"""Hypervolumes against areas worked out by hand, and the verdicts on fronts."""

import numpy as np
import pytest
from hypothesis import given, strategies

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.comparison import comparisons
from klmopd_cli.report.analysis.fronts import beyond, hypervolume, hypervolumes
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.front_plots import front_plots
from klmopd_cli.report.reading.paths import read_experiment
from tests.report.folders import words, write_manifest, write_table
from tests.tiny import quick

SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)
STAIRS = np.array([[0.1, 0.5], [0.2, 0.4], [0.3, 0.3], [0.4, 0.2], [0.5, 0.1]])  # an area of 0.15
GROUPS, WEIGHT = 20, 100
EVEN, ONE_GROUP = np.ones(GROUPS), np.eye(GROUPS)[0] * GROUPS


def write_fronts(folder, scales, importance=None, stairs=STAIRS, spread=EVEN):
    """Each system's front is `stairs` times its scale for the seed.

    `spread` says which groups of users hold the hits beyond those of `stairs`.
    """
    importance = importance or {"buy": 1, "click": 1}
    rows = {"metrics": [], "front": [], "front_groups": []}
    for arm, seeds in scales.items():
        for seed, scale in enumerate(seeds):
            for share, point in zip(SHARES, stairs, strict=True):
                recalls = dict(zip(importance, point * scale, strict=True))
                recalls["joint"] = np.average(point * scale, weights=[*importance.values()])
                for name, value in recalls.items():
                    rows["front"].append((seed, arm, share, name, "recall", 20, value))
                    if share == 0.5:
                        rows["metrics"].append((seed, arm, name, "recall", 20, value, "test", "f1"))
                for name, value in zip(importance, point, strict=True):
                    hits = enumerate(WEIGHT * value * (1 + (scale - 1) * spread))
                    rows["front_groups"] += [(seed, arm, share, name, *h, WEIGHT) for h in hits]
    folder.mkdir()
    for stem, its_rows in rows.items():
        write_table(folder, stem, its_rows)
    write_manifest(folder, importance=importance)
    return folder


@quick
@given(strategies.lists(strategies.tuples(*[strategies.integers(0, 6)] * 2), min_size=1))
def test_the_hypervolume_counts_the_unit_squares_under_any_point(points):
    squares = {(i, j) for x, y in points for i in range(x) for j in range(y)}
    assert hypervolume(np.array(points)) == len(squares)


@pytest.mark.parametrize(
    ("point", "gap"),
    [((2, 2), 0), ((3, 3), 0.5), ((1, 1), -0.5), ((2.5, 1.5), 0), ((6, 0.5), 1), ((0, 3.3), 0.1)],
)
def test_a_point_is_measured_along_its_ray_to_the_lines_between_the_best_points(point, gap):
    front = np.array([[1, 3], [1.5, 1.5], [3, 1]])
    assert beyond(np.array(point), front) == pytest.approx(gap)


def test_the_summary_says_which_front_lies_above(run, tmp_path):
    scales = {"kl-mopd": [1.1] * 3, "mopd": [1] * 3, "joint-sft": [1.21] * 3, "forward-kl": [1] * 3}
    folder = write_fronts(tmp_path / "shop", scales)
    text = words(run(folder, "--format", "table").stdout)
    assert "kl-mopd lies above the front of mopd: kl-mopd's hypervolume is +21.0% against" in text
    assert "At its own trade-off, kl-mopd is +10.0% from that front" in text
    assert "kl-mopd lies below the front of joint-sft: kl-mopd's hypervolume is -17.4%" in text
    assert " mopd 0.1500 ± 0.0000 0.3000 0.3000" in text
    plots = list(front_plots(View(read_experiment(folder))))
    assert [plot.title for plot in plots] == [
        "Fronts of kl-mopd, mopd, joint-sft",
        "Fronts of kl-mopd, forward-kl",
    ]
    assert b"buy Recall@20" in plots[0].render("svg")


def test_a_larger_front_on_every_seed_must_also_hold_over_users(run, tmp_path):
    folder = write_fronts(
        tmp_path / "shop", {"kl-mopd": [1.1] * 3, "mopd": [1] * 3}, spread=ONE_GROUP
    )
    line = comparisons(read_experiment(folder))["kl-mopd's hypervolume", "mopd's"]
    # Without the lucky group the fronts are equal. Without another, the scale is 1 + 0.1 * 20 / 19.
    gain = 0.15 * ((1 + 2 / 19) ** 2 - 1)
    assert line.by_users.error == pytest.approx(gain * 19 / 20)
    assert line.p_seeds < 0.001 and not line.detectable

    (folder / "front_groups.csv").unlink()
    text = words(run(folder).stderr)
    assert "against mopd's (95% interval +21.0% to +21.0%, Holm p <.001; no interval over" in text


def test_holm_covers_the_fronts_with_the_other_lines(tmp_path):
    folder = write_fronts(tmp_path / "shop", {"kl-mopd": [1.2, 1.3, 1.4], "mopd": [1] * 3})
    t = 3 * 3**0.5  # of the main models, whose p is the smaller
    line = comparisons(read_experiment(folder))["kl-mopd", "mopd"]
    assert line.p_seeds == pytest.approx(2 * (1 - t / (2 + t**2) ** 0.5))


def test_further_objectives_share_an_axis_and_an_unfinished_front_is_left_out(tmp_path):
    # The rest score 0.75 * 1.2 y + 0.25 * 0.4 y = y.
    stairs = STAIRS[:, [0, 1, 1]] * [1, 1.2, 0.4]
    folder = write_fronts(tmp_path / "shop", {"mopd": [1, 1]}, {"a": 5, "b": 3, "c": 1}, stairs)
    lines = (folder / "front.csv").read_text().splitlines(keepends=True)
    (folder / "front.csv").write_text("".join(n for n in lines if ",1,mopd,0.9," not in n))
    assert hypervolumes(read_experiment(folder)) == {"mopd": {0: pytest.approx(0.15)}}


def test_front_csv_is_not_taken_for_a_metrics_file(run, tmp_path):
    with pytest.raises(InputError, match="rows of a front"):
        run(write_fronts(tmp_path / "shop", {"mopd": [1]}) / "front.csv")
