"""The docs agree with the files that they speak of."""

import re
from functools import cache
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from klmopd_cli.report.analysis.comparison import comparisons
from klmopd_cli.report.analysis.fronts import line_of
from klmopd_cli.report.reading.paths import read_experiment
from klmopd_cli.spec.systems import ARMS, MAIN_ARMS

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "results" / "reference"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tables(page):
    for block in re.findall(r"(?:^\|.*\n)+", page.read_text(encoding="utf-8"), re.M):
        header, _, *rows = (
            [cell.replace("`", "").strip(" *") for cell in line.strip("|").split("|")]
            for line in block.splitlines()
        )
        yield header, rows


@cache
def rows_of(experiment, table):
    return pd.read_csv(REFERENCE / experiment / f"{table}.csv")


def scores(experiment, metric="recall", k=20):
    """Joint figures: `[seed, arm]`."""
    rows = rows_of(experiment, "metrics")
    rows = rows[(rows["objective"] == "joint") & (rows["metric"] == metric) & (rows["k"] == k)]
    return rows.pivot(index="seed", columns="arm", values="value")


def hypervolumes(experiment):
    """`[seed, arm]`: the union of the rectangles under a front's points, by vertical strips."""
    rows = rows_of(experiment, "front").query("metric == 'recall' and k == 20")
    rows = rows[rows["objective"] != "joint"]
    points = rows.pivot(index=["seed", "arm", "share"], columns="objective", values="value")

    def area(front):
        x, y = front.to_numpy().T
        return sum(
            (right - left) * y[x >= right].max() for left, right in pairwise([0, *sorted(x)])
        )

    return points.groupby(["seed", "arm"]).apply(area).unstack()


@cache
def study(experiment):
    return read_experiment(REFERENCE / experiment)


@cache
def lines(experiment):
    return comparisons(study(experiment))


def mean(metric, k):
    def cell(experiment, arm):
        means = scores(experiment, metric, k).mean()
        return f"{means[arm]:.4f}" if arm in means else ""

    return cell


def difference(table, arm, rival, line):
    ours, theirs = table[arm], table[rival]
    ratio = ours.mean() / theirs.mean() - 1
    return f"{('↑' if ratio > 0 else '↓') if line.detectable else ''}{ratio:+.1%}"


def change(experiment, row):
    pair = tuple(row.split(" against "))
    if not {*pair} <= {*scores(experiment)}:
        return ""
    # A pair that the summary lacks is tested as by `--require-better ARM --baseline RIVAL`.
    line = lines(experiment).get(pair) or comparisons(study(experiment), pair[1], [pair])[pair]
    return difference(scores(experiment), *pair, line)


def change_of_front(experiment, row):
    pair = tuple(row.split(" against "))
    return difference(hypervolumes(experiment), *pair, lines(experiment)[line_of(pair)])


def interval(experiment, row):
    arm, baseline = (scores(experiment)[name] for name in row.split(" against "))
    ends = stats.ttest_rel(arm, baseline).confidence_interval()
    return " to ".join(f"{end / baseline.mean():+.1%}" for end in ends)


def recall_and_ndcg(experiment, arm):
    return " / ".join(mean(metric, 10)(experiment, arm) for metric in ("recall", "ndcg"))


# By a table's first heading: the cell for an experiment and a row.
FIGURES = {
    "Joint Recall@20": mean("recall", 20),
    "New-item recall@20": mean("recall_new", 20),
    "Recall@10 / NDCG@10": recall_and_ndcg,
    "Change": change,
    "Change in hypervolume": change_of_front,
    "95% interval over seeds": interval,
}


@pytest.mark.parametrize("page", ["README.md", "docs/results.md", "docs/benchmarks.md"])
def test_the_figures_are_those_of_the_reference_results(page):
    checked = 0
    for (title, *experiments), rows in tables(ROOT / page):
        for row, *cells in rows if title in FIGURES else ():
            assert cells == [FIGURES[title](each, row) for each in experiments], (title, row)
            checked += len(cells)
    assert checked >= 12


def test_the_reference_study_is_whole():
    pair, ours = ("kl-mopd", "mopd", "joint-sft"), "posterior-mixture"
    usual = (*MAIN_ARMS, "constant-weights", ours, "joint-sft")
    five_seeds = {
        "taobao": (*ARMS, "joint-sft"),
        **dict.fromkeys(("simulated-shop", "tmall-sale"), usual),
        **dict.fromkeys(("online-retail", "kuairand"), (*usual, "als", "sasrec")),
        **dict.fromkeys(("taobao-plain-student", "online-retail-plain-student"), (*pair, ours)),
        "kuairand-tuned": pair,
    }
    three_seeds = ("amazon-beauty", "amazon-sports")
    folders = {path.parent.name for path in REFERENCE.glob("*/metrics.csv")}
    assert folders == {*five_seeds, *three_seeds}
    for experiment, arms in five_seeds.items():
        assert set(scores(experiment)[list(arms)].count()) == {5}, experiment
    for experiment in three_seeds:
        assert scores(experiment, k=10)["joint-sft"].count() == 3
    for experiment in ("simulated-shop", "taobao"):
        assert hypervolumes(experiment).count().to_dict() == dict.fromkeys(pair, 3)
    assert sum(path.stat().st_size for path in REFERENCE.rglob("*.*")) < 8e6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
