"""The table for a paper, and the tables that say why systems differ."""

from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.console import Console

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.diagnostics import teachers_table
from klmopd_cli.report.content.summary import report_blocks
from klmopd_cli.report.content.trade_off import trade_off_plots
from klmopd_cli.report.reading.paths import read_experiment
from klmopd_cli.report.render.page import write_page
from klmopd_cli.report.render.terminal import Screen
from tests.report.folders import metrics_text, write_small, write_table
from tests.report.test_verdicts import HIGH, LOW, experiment

TWO_LOGS = metrics_text(
    {"kl-mopd": HIGH, "mopd": LOW, "joint-sft": LOW, "recent": [0.3] * 3}, "films"
) + metrics_text({"kl-mopd": [0.2, 0.3], "mopd": [0.3, 0.1], "popular": [0.1] * 2}, "shop")


def test_the_paper_table_has_methods_by_data_sets_with_the_best_and_the_significant_marked(run):
    lines = run("-", "--paper", stdin=TWO_LOGS).stdout.splitlines()
    assert [line for line in lines if line.startswith("| ") and ":--" not in line] == [
        "| method | films | shop |",
        "| kl-mopd | ↑†0.2010 ± 0.0010 | **0.2500 ± 0.0707** |",
        "| mopd | 0.1010 ± 0.0010 | 0.2000 ± 0.1414 |",
        "| joint-sft | 0.1010 ± 0.0010 |  |",
        "| popular |  | 0.1000 ± 0.0000 |",
        "| recent | **‡0.3000 ± 0.0000** |  |",
        "| seeds | 3 | 2 |",
    ]
    assert lines[-1].endswith("Tested over seeds alone: films, shop.")


def test_teachers_of_different_objectives_share_one_row_of_the_paper_table(run):
    text = metrics_text({"mopd": [0.5], "teacher-a": [0.1], "teacher-b": [0.2]}, "films")
    text += metrics_text({"mopd": [0.5], "teacher-c": [0.3]}, "shop")
    table = run("-", "--paper", stdin=text).stdout
    assert "| best teacher | 0.2000 | 0.3000 |" in table and "teacher-" not in table


def test_the_latex_paper_table_has_a_label_and_ends_the_whole_report(run):
    alone = run("-", "--paper", "--format", "latex", stdin=TWO_LOGS).stdout
    assert alone.count(r"\begin{table}") == alone.count(r"\label{tab:klmopd}") == 1
    assert r"recent & \textbf{$\ddagger$0.3000 $\pm$ 0.0000} &  \\" in alone
    assert run("-", "--format", "latex", stdin=TWO_LOGS).stdout.endswith(alone)
    with pytest.raises(InputError, match="--paper prints a table"):
        run("-", "--paper", "--format", "csv", stdin=TWO_LOGS)


def test_slices_are_averaged_over_seeds_for_the_systems_of_the_bottom_line(run, tmp_path):
    scores = {"kl-mopd": HIGH, "mopd": LOW, "recent": LOW, "popular": [0.01] * 3}
    folder = write_small(tmp_path / "shop", scores)
    rows = [
        (seed, name, "joint", quantity, value)
        for name, level in zip(scores, (0.1, 0.2, 0.3, 0.4), strict=True)
        for seed in range(3)
        for quantity, value in {
            "recall/history/51+": level + seed / 100,
            "share/history/51+": 0.25,
            "recall/popularity/cold": 0,
            "share/popularity/cold": 0.02,
            "coverage": level,
            "repeat_slots": 2 * level,
        }.items()
    ]
    write_table(folder, "diagnostics", rows)
    assert (
        "| slice | share | kl-mopd | recent |\n| :-- | --: | --: | --: |\n"
        "| history of 51+ | 25.0% | 0.1100 | **0.3100** |\n"
        "| cold items | 2.0% | 0.0000 | 0.0000 |\n"
        "| catalogue coverage |  | 10.0% | 30.0% |\n"
        "| slots that repeat |  | 20.0% | 60.0% |\n"
    ) in run(folder, "--format", "markdown").stdout
    chosen = run(folder, "--format", "markdown", "--arm", "mopd").stdout
    assert "| history of 51+ | 25.0% | 0.2100 |" in chosen


def test_each_teacher_is_shown_on_the_other_objectives():
    click = {"initial": [0.2], "teacher-click": [0.3], "teacher-buy": [0.1]}
    buy = {"initial": [0.4], "teacher-click": [0.1], "teacher-buy": [0.5]}
    table = teachers_table(View(experiment({"initial": [0.3]}, click=click, buy=buy)))
    assert table.groups == [
        [["teacher-buy", "-50.0%", "+25.0%"], ["teacher-click", "+50.0%", "-75.0%"]]
    ]


def test_example_lists_appear_only_when_given_and_stay_text(full, tmp_path):
    items = ", ".join(f"<i>sku-{n}" for n in range(20))
    lists = [("u7", "2024-05-01", name, items) for name in ("history", "targets", "kl-mopd")]
    plain = View(read_experiment(full), filters={"objective": ["joint"], "arm": ["recent"]})
    view = replace(plain, examples=pd.DataFrame(lists, columns=["user", "time", "system", "items"]))
    console = Console(width=80, record=True)
    console.print(Screen(report_blocks(plain)))
    assert "Lists for" not in console.export_text()
    console.print(Screen(report_blocks(view)))
    text = console.export_text()
    assert "Lists for user u7 at 2024-05-01" in text and text.count("<i>sku-19") == 2
    write_page([view], tmp_path / "page.html")
    assert "&lt;i&gt;sku-19" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_every_point_of_the_trade_off_is_labelled_and_has_both_error_bars(full):
    study = read_experiment(full)
    plot, axes = next(trade_off_plots(View(study))), Figure().subplots()
    plot.draw(axes)
    assert sorted(label.get_text() for label in axes.texts) == sorted(study.systems)
    bars = [lines.get_segments()[0] for point in axes.containers for lines in point.lines[2]]
    assert len(bars) == 2 * len(study.systems) and all((a != b).any() for a, b in bars)
    assert "kl-mopd" in "".join(ElementTree.fromstring(plot.render("svg")).itertext())
