"""The docs agree with the files that they speak of."""

import re
from functools import cache
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

from klmopd_cli.report.analysis.comparison import comparisons
from klmopd_cli.report.reading.paths import read_paths
from klmopd_cli.spec.systems import MAIN_ARMS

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
def scores(experiment, metric="recall"):
    """Joint figures at 20: `[seed, arm]`."""
    rows = pd.read_csv(REFERENCE / experiment / "metrics.csv")
    rows = rows[(rows["objective"] == "joint") & (rows["metric"] == metric) & (rows["k"] == 20)]
    return rows.pivot(index="seed", columns="arm", values="value")


@cache
def detectable(experiment):
    (study,) = read_paths([REFERENCE / experiment])
    return {pair for pair, line in comparisons(study).items() if line.detectable}


def change(experiment, row):
    arm, baseline = row.split(" against ")
    means = scores(experiment).mean()
    ratio = means[arm] / means[baseline] - 1
    if (arm, baseline) in detectable(experiment):
        return f"{'↑' if ratio > 0 else '↓'}{ratio:+.1%}"
    return f"{ratio:+.1%}"


def interval(experiment, row):
    arm, baseline = (scores(experiment)[name] for name in row.split(" against "))
    ends = stats.ttest_rel(arm, baseline).confidence_interval()
    return " to ".join(f"{end / baseline.mean():+.1%}" for end in ends)


# By a table's first heading: the cell for an experiment and a row.
FIGURES = {
    "Joint Recall@20": lambda experiment, arm: f"{scores(experiment)[arm].mean():.4f}",
    "New-item recall@20": lambda name, arm: f"{scores(name, 'recall_new')[arm].mean():.4f}",
    "Change": change,
    "95% interval over seeds": interval,
}


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_the_figures_are_those_of_the_reference_results(page):
    checked = 0
    for (title, *logs), rows in tables(ROOT / page):
        figure = FIGURES.get(title.removesuffix(", no copying"))
        suffix = "+model.copy_history=false" if title.endswith(", no copying") else ""
        for row, *cells in rows if figure else ():
            assert cells == [figure(log + suffix, row) for log in logs], (title, row)
            checked += len(cells)
    assert checked >= 12


def test_the_reference_study_is_whole():
    logs = ("taobao", "online-retail", "kuairand", "simulated-shop")
    every = (*MAIN_ARMS, "weight-average", "posterior-mixture", "smopd-style", "trust-mopd-style")
    wanted = {log + suffix: every for log in logs for suffix in ("", "+model.copy_history=false")}
    wanted |= dict.fromkeys(("kuairand-small-tiger", "kuairand-reg4rec-style"), MAIN_ARMS)
    assert {path.parent.name for path in REFERENCE.glob("*/metrics.csv")} == set(wanted)
    for experiment, arms in wanted.items():
        assert scores(experiment)[list(arms)].count().tolist() == [5] * len(arms), experiment


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
