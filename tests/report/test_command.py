import csv
import io
import json
import subprocess
import sys

import pytest
from rich.console import Console

from klmopd_cli.errors import InputError
from klmopd_cli.report.reading.paths import read_experiment
from klmopd_cli.report.render.terminal import summary
from klmopd_cli.spec.systems import ARMS, MAIN_ARMS
from tests.report.folders import metrics_text, words, write_small

FLAT = [0.1, 0.1, 0.1]
SCORES = {
    "kl-mopd": [0.11, 0.12, 0.13],
    "mopd": FLAT,
    "forward-kl": [0.11, 0.11, 0.11],
    "my_loss.py:f": [0.13, 0.14, 0.15],
    "initial": [0.05, 0.06, 0.07],
}


def rows(result):
    return {row["arm"]: row for row in csv.DictReader(io.StringIO(result.stdout))}


def p_of(t):
    return 1 - t / (2 + t**2) ** 0.5  # two-sided, at two degrees of freedom


def test_piped_output_is_csv_with_each_arm_against_its_own_baseline(run):
    result = run("-", stdin=metrics_text(SCORES))
    assert result.stdout.splitlines()[0] == (
        "experiment,arm,objective,metric,k,seeds,mean,std,"
        "baseline,difference,ci_low,ci_high,p_value,p_holm"
    )
    table = rows(result)
    assert {arm: row["baseline"] for arm, row in table.items()} == {
        "kl-mopd": "mopd",
        "mopd": "",
        "forward-kl": "kl-mopd",
        "my_loss.py:f": "mopd",
        "initial": "",
    }
    figures = [
        float(table["kl-mopd"][key]) for key in ("seeds", "mean", "std", "difference", "p_holm")
    ]
    assert figures == pytest.approx([3, 0.12, 0.01, 0.02, 2 * p_of(2 * 3**0.5)])
    assert "Calibrated or equal weights?" in result.stderr
    assert run("-", "--quiet", stdin=metrics_text(SCORES)).stderr == ""


def test_a_named_baseline_compares_every_system_but_corrects_only_the_arms(run):
    table = rows(run("-", "--baseline", "mopd", stdin=metrics_text(SCORES)))
    assert float(table["initial"]["p_value"]) == pytest.approx(p_of(4 * 3**0.5))
    assert (table["initial"]["p_holm"], table["mopd"]["difference"]) == ("", "")
    assert table["forward-kl"]["baseline"] == "mopd"


def test_only_shared_seeds_are_paired_and_a_missing_baseline_stays_blank(run):
    scores = {"kl-mopd": [0.9, 0.3], "forward-kl": [None, 0.2, 0.7]}
    own, forward = json.loads(run("-", "--format", "json", stdin=metrics_text(scores)).stdout)
    assert (own["baseline"], own["difference"], own["seeds"]) == (None, None, 2)
    assert (forward["difference"], forward["ci_low"]) == (pytest.approx(-0.1), None)


def test_filters_change_no_test_and_no_verdict(run, full):
    whole = run(full)
    part = run(full, "--arm", "forward-kl", "--objective", "click", "--metric", "ndcg", "-k", "10")
    _, row = part.stdout.splitlines()
    assert row.startswith("shop,forward-kl,click,ndcg,10,") and row in whole.stdout.splitlines()
    assert part.stderr == whole.stderr


@pytest.mark.parametrize(
    "option", ["--experiment", "--arm", "--objective", "--metric", "--k", "--baseline"]
)
def test_an_unknown_name_is_refused_with_the_choices(run, option):
    with pytest.raises(InputError, match=f"{option} 7: .*Choose from"):
        run("-", option, "7", stdin=metrics_text(SCORES))


def test_the_exit_code_says_whether_an_arm_is_detectably_better(run):
    def code(values, *options):
        text = metrics_text({"kl-mopd": values, "mopd": FLAT})
        return run("-", "--require-better", "kl-mopd", *options, stdin=text).exit_code

    assert code([0.2, 0.21, 0.22]) == 0
    assert [code([0.11, 0.12, 0.13]), code([0.01, 0.011, 0.012]), code([0.9])] == [3, 3, 3]
    with pytest.raises(InputError, match="nothing to be compared with"):
        code(FLAT, "--baseline", "kl-mopd")
    with pytest.raises(InputError, match="Run mopd"):
        run("-", "--require-better", "kl-mopd", stdin=metrics_text({"kl-mopd": FLAT}))


def test_every_table_fits_80_columns_whole(run, full):
    text = run("--out", full.parent, "--format", "table").stdout
    assert max(map(len, text.splitlines())) <= 80
    assert "…" not in text and "continued" not in text
    assert all(text.count(f"\n{arm}  ") >= 2 for arm in ARMS)
    assert "events.csv, test window, compact backbone, copying on, 3 seeds" in text
    assert "Final KL to each teacher" in text and "95% over users" in text


def test_the_summary_after_training_opens_with_the_bottom_line_and_is_short(full):
    console = Console(width=80, record=True)
    console.print(summary(read_experiment(full).only(arms=MAIN_ARMS)))
    lines = console.export_text().splitlines()
    assert lines[3].startswith("kl-mopd has the best mean") and len(lines) <= 50


def test_a_table_too_wide_for_the_terminal_continues_below(run, full):
    text = run(full, "--format", "table", "--metric", "recall", "--metric", "ndcg").stdout
    assert "Scores, continued" in text and max(map(len, text.splitlines())) <= 80


def test_piped_rows_of_the_default_are_labelled_as_simulated(run):
    text = metrics_text(SCORES, name="simulated-shop+distill.steps=5")
    assert "simulated data, test window" in run("-", "--format", "table", stdin=text).stdout


def test_rows_without_the_primary_metric_get_no_verdict(run):
    text = metrics_text(SCORES).replace("recall", "ndcg")
    assert "no joint recall rows" in words(run("-", "--format", "table", stdin=text).stdout)


def test_siblings_are_compared_by_the_setting_that_differs(run, tmp_path):
    for steps, value in ((100, 0.3), (50, 0.2)):
        folder = tmp_path / f"shop+distill.steps={steps}"
        write_small(folder, {"kl-mopd": [value]}, distill={"steps": steps})
    text = run(tmp_path, "--format", "markdown").stdout
    assert "| distill.steps | seeds | kl-mopd |" in text
    assert "| 50 | 1 | 0.2000 |\n| 100 | 1 | **0.3000** |" in text
    assert "test window: unfit for choosing settings" in text


@pytest.mark.parametrize(
    "change",
    [
        {"digest": "d2"},
        {"window": "validation"},
        {"importance": {"click": 2, "buy": 1}},
        {"evaluation": {"window": "test", "exclude_seen": True}},
    ],
)
def test_different_data_windows_importances_or_candidates_are_never_ranked(run, tmp_path, change):
    write_small(tmp_path / "shop", SCORES)
    write_small(tmp_path / "shop+x=1", SCORES, **change)
    text = run(tmp_path, "--format", "table").stdout
    assert "Not ranked: shop" in text and "Sweep" not in text


@pytest.mark.parametrize(
    ("earlier", "ranked"), [(None, False), ({"distill": 1}, False), ({"distill": 2}, True)]
)
def test_a_releases_gain_is_never_shown_as_that_of_a_setting(run, tmp_path, earlier, ranked):
    write_small(tmp_path / "shop+distill.steps=10", SCORES, maths=earlier, distill={"steps": 10})
    write_small(
        tmp_path / "shop+distill.steps=11", SCORES, maths={"distill": 2}, distill={"steps": 11}
    )
    text = run(tmp_path, "--format", "table").stdout
    assert ("by distill.steps" in text, "Not ranked" in text) == (ranked, not ranked)


@pytest.mark.parametrize(("popular", "ranked"), [(0.05, True), (0.06, False)])
def test_piped_siblings_share_a_table_only_where_the_baselines_agree(run, popular, ranked):
    text = metrics_text({"kl-mopd": [0.2], "popular": [0.05]}, "shop", "validation")
    text += metrics_text({"kl-mopd": [0.3], "popular": [popular]}, "shop+x=1", "validation", "f2")
    said = words(run("-", stdin=text).stderr)
    assert ("Sweep: shop" in said) == ranked and "unfit" not in said
    assert ("None is marked best" in said) == ranked


def test_a_summary_loads_neither_torch_nor_matplotlib_and_help_loads_no_pandas(full):
    script = f"""
import sys
from pathlib import Path
from klmopd_cli.cli import output, report_command
assert not {{"pandas", "numpy"}} & set(sys.modules)
report_command.report([Path({str(full)!r})], format=report_command.ReportFormat.table)
assert not {{"torch", "matplotlib", "scipy.stats"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
