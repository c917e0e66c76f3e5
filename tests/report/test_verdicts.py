import re
from pathlib import Path

import pytest

from klmopd_cli.report.analysis.cautions import cautions
from klmopd_cli.report.analysis.comparison import comparisons
from klmopd_cli.report.analysis.experiment import Experiment, Measure
from klmopd_cli.report.analysis.verdicts import bottom_line
from klmopd_cli.report.analysis.view import View
from klmopd_cli.report.content.tables import ablation_table
from klmopd_cli.report.reading.paths import read_experiment
from tests.pipeline.make_fixture import FIXTURES
from tests.report.folders import metrics_text, words, write_small, write_table, write_users

LOW, HIGH = [0.100, 0.101, 0.102], [0.200, 0.202, 0.201]
REFERENCE = Path(__file__).parents[2] / "results" / "reference"


def experiment(joint, **objectives):
    scores = {
        Measure(objective, "recall", 20): {name: dict(enumerate(v)) for name, v in each.items()}
        for objective, each in {"joint": joint, **objectives}.items()
    }
    return Experiment("shop", "test", scores)


def sentences(joint):
    study = experiment(joint)
    return [verdict.text for verdict in bottom_line(study, comparisons(study))]


def ablations(joint, **objectives):
    return ablation_table(View(experiment(joint, **objectives))).groups[0]


def test_the_bottom_line_is_three_sentences_on_the_best_system_and_the_two_rivals():
    scores = {"kl-mopd": [0.11, 0.12, 0.13], "joint-sft": [0.1] * 3, "popular": [0.01] * 3}
    # Against joint-sft: 0.02 ± 4.303 * 0.01 / √3, so t = 3.46. Against recent, t = 12.1.
    assert sentences(scores | {"recent": [0.05] * 3}) == [
        "kl-mopd has the best mean joint Recall@20, 0.1200; next is joint-sft, with 0.1000.",
        "No detectable difference from plain fine-tuning: kl-mopd is +20.0% against joint-sft "
        "(within 44.9% either way, Holm p 0.074; no interval over users).",
        "The model beats the best baseline: kl-mopd is +140.0% against recent "
        "(95% interval +90.3% to +189.7%, Holm p 0.013; no interval over users).",
    ]


@pytest.mark.parametrize(
    ("other", "if_ahead", "if_behind"),
    [
        ("joint-sft", "Distillation helped", "Plain fine-tuning beats distillation"),
        ("recent", "The model beats the best baseline", "The best baseline beats the model"),
    ],
)
def test_the_bottom_line_names_the_winner(other, if_ahead, if_behind):
    assert if_ahead in " ".join(sentences({"kl-mopd": HIGH, other: LOW}))
    assert if_behind in " ".join(sentences({"kl-mopd": LOW, other: HIGH}))


def test_a_gain_over_initial_is_not_called_a_gain_from_distillation():
    _, helped, _ = sentences({"kl-mopd": HIGH, "joint-sft": HIGH, "initial": LOW})
    assert helped.startswith("No detectable difference") and "within 0.0%" in helped
    _, helped, _ = sentences({"kl-mopd": HIGH, "initial": LOW})
    assert helped.endswith("distillation helped: no seed has both kl-mopd and joint-sft.")


def test_the_first_arm_is_judged_and_not_the_best_one():
    best, _, worth = sentences({"mopd": LOW, "forward-kl": HIGH, "recent": [0.15] * 3})
    assert best.startswith("forward-kl") and "baseline beats the model: mopd" in worth


def test_without_an_arm_joint_sft_is_judged():
    _, worth = sentences({"joint-sft": HIGH, "recent": LOW})
    assert worth.startswith("The model beats the best baseline: joint-sft")


def test_one_seed_gives_a_change_and_no_verdict():
    scores = {"kl-mopd": [0.2], "mopd": [0.1], "popular": [0.1], "recent": [0.4]}
    assert sentences(scores)[2].startswith(
        "One seed cannot tell whether the model beats the best baseline: "
        "kl-mopd is -50.0% against recent (run --seeds 3"
    )
    assert ablations(scores) == [["Calibrated or equal weights?", "cannot tell", "+100.0%"]]


@pytest.mark.parametrize(
    ("other", "if_kl_mopd_wins", "if_it_loses"),
    [
        ("mopd", "calibrated", "equal"),
        ("forward-kl", "reverse", "forward"),
        ("dynamic-weights", "fixed", "dynamic"),
        ("pre-averaged", "separate", "pre-averaged"),
    ],
)
def test_each_ablation_names_the_winner(other, if_kl_mopd_wins, if_it_loses):
    assert ablations({"kl-mopd": HIGH, other: LOW})[0][1] == if_kl_mopd_wins
    assert ablations({"kl-mopd": LOW, other: HIGH})[0][1] == if_it_loses


def test_an_ablation_shows_a_bound_and_what_each_objective_gains_or_loses():
    (row,) = ablations(
        {"kl-mopd": [0.199, 0.2, 0.201], "mopd": [0.2] * 3},
        click={"kl-mopd": [0.11] * 3, "mopd": [0.1] * 3},
        buy={"kl-mopd": [0.29] * 3, "mopd": [0.3] * 3},
    )
    # 4.303 * 0.001 / √3 / 0.2 = 1.24%, and a bound is rounded up.
    assert row == ["Calibrated or equal weights?", "within 1.3%", "+0.0%", "+10.0%", "-3.3%"]


def test_holm_covers_the_ablations_and_the_bottom_line_together():
    flat = [0.1] * 3
    scores = {"kl-mopd": [0.12, 0.13, 0.14], "mopd": flat, "joint-sft": flat, "recent": flat}
    t = 3 * 3**0.5
    alone = 1 - t / (2 + t**2) ** 0.5  # 0.035
    lines = comparisons(experiment(scores)).values()
    assert [line.p_value for line in lines] == pytest.approx([3 * alone] * 3)
    assert not any(line.detectable for line in lines)


def test_arms_below_a_baseline_or_below_initial_on_an_objective_are_named_with_the_veto():
    buy = {"kl-mopd": [0.09], "mopd": [0.11], "initial": [0.1], "teacher-click": [0.04]}
    click = {"kl-mopd": [0.3], "mopd": [0.3], "initial": [0.2], "teacher-buy": [0.1]}
    study = experiment({"kl-mopd": [0.18], "mopd": [0.21], "recent": [0.2]}, click=click, buy=buy)
    assert list(cautions(study)) == [
        "Below the best baseline, recent, on the mean: kl-mopd (-10.0%).",
        "Below initial on buy: kl-mopd (-10.0%). There teacher-click scores 0.0400 to initial's "
        "0.1000, and under reverse KL one teacher can veto an item: the likely cause for kl-mopd.",
    ]


@pytest.mark.parametrize(
    ("arm", "teacher", "is_veto"),
    [
        ("mopd", 0.07, True),
        ("constant-weights", 0.07, True),
        ("mopd", 0.09, False),
        *((arm, 0.01, False) for arm in ("forward-kl", "pre-averaged", "posterior-mixture")),
    ],
)
def test_the_veto_needs_a_sum_of_reverse_kls_and_a_far_worse_teacher(arm, teacher, is_veto):
    buy = {arm: [0.09], "initial": [0.1], "teacher-click": [teacher], "teacher-buy": [0.2]}
    (note,) = cautions(experiment({arm: [0.2]}, buy=buy))
    assert note.startswith(f"Below initial on buy: {arm}") and ("veto" in note) == is_veto


@pytest.mark.parametrize(("gains", "code"), [([1] * 20, 0), ([20] + [0] * 19, 3)])
def test_a_gain_on_every_seed_must_also_hold_over_users(run, tmp_path, gains, code):
    scores = {"kl-mopd": [0.2, 0.2], "mopd": [0.15, 0.15]}
    folder = write_small(tmp_path / "shop", scores, importance={"click": 1})
    hits = {"kl-mopd": [3 + gain for gain in gains], "mopd": [3] * 20}
    write_users(folder, 2, click=(hits, [20] * 20))
    result = run(folder, "--require-better", "kl-mopd")
    assert result.exit_code == code and ("↑" in result.stderr) == (code == 0)


@pytest.mark.parametrize("weight", [[1] + [0] * 19, [1000] + [1] * 19, [0] * 20])
def test_an_objective_that_rests_on_one_user_is_too_thin_to_judge(run, tmp_path, weight):
    scores = {"kl-mopd": HIGH, "mopd": LOW, "recent": [0.6] * 3}
    folder = write_small(tmp_path / "shop", scores, importance={"click": 1, "rare": 1})
    click = {"kl-mopd": [4] * 20, "mopd": [2] * 20, "recent": [2] * 20}
    rare = {"kl-mopd": [0] * 20, "mopd": [0] * 20, "recent": weight}
    write_users(folder, 3, click=(click, [10] * 20), rare=(rare, weight))
    result = run(folder, "--format", "table", "--require-better", "kl-mopd")
    assert "Too thin to judge: the scored weight of rare" in words(result.stdout)
    assert (
        not re.search("beats|Below|↑|within|95% over users", result.stdout)
        and result.exit_code == 3
    )


def test_a_thin_objective_of_no_importance_does_not_stop_a_verdict(run, tmp_path):
    scores = {"kl-mopd": HIGH, "mopd": LOW}
    folder = write_small(tmp_path / "shop", scores, importance={"click": 1, "rare": 0})
    click = {"kl-mopd": [2] * 20, "mopd": [1] * 20}
    write_users(folder, 3, click=(click, [10] * 20), rare=({"kl-mopd": [1], "mopd": [0]}, [1]))
    assert run(folder, "--require-better", "kl-mopd").exit_code == 0


def test_the_exit_code_and_the_printed_verdict_rest_on_one_test(run):
    # Against recent, p = 0.035: enough alone, and not beside the summary's other lines.
    scores = {"kl-mopd": [0.12, 0.13, 0.14], "joint-sft": [0.14, 0.12, 0.13], "recent": [0.1] * 3}
    options = ("--baseline", "recent", "--require-better", "kl-mopd")
    result = run("-", *options, stdin=metrics_text(scores))
    assert "No detectable difference from the best baseline" in result.stderr
    assert result.exit_code == 3


@pytest.mark.parametrize("rival", ["recent", "joint-sft", "production"])
def test_an_arm_that_any_baseline_beats_is_not_better(run, rival):
    def code(level):
        scores = {"kl-mopd": HIGH, "forward-kl": [0.3, 0.301, 0.302], rival: [level] * 3}
        return run("-", "--require-better", "forward-kl", stdin=metrics_text(scores)).exit_code

    assert (code(0.301), code(0.4)) == (0, 3)


@pytest.mark.parametrize(("recent", "code"), [(LOW, 0), ([0.201, 0.2, 0.202], 3)])
def test_joint_sft_must_beat_the_best_baseline(run, recent, code):
    scores = {"joint-sft": HIGH, "popular": [0.01] * 3, "recent": recent}
    result = run("-", "--require-better", "joint-sft", stdin=metrics_text(scores))
    assert result.exit_code == code and "against recent" in result.stderr.splitlines()[-1]
    assert "istillation" not in result.stderr


def test_for_a_plain_student_on_taobao_a_gain_over_mopd_is_not_enough(run):
    result = run(REFERENCE / "taobao-plain-student", "--require-better", "posterior-mixture")
    assert result.exit_code == 3
    assert "posterior-mixture beats mopd, but recent beats it" in result.stderr
    assert "or earlier" not in result.stderr


def test_results_of_a_release_with_weaker_rivals_say_so(run):
    result = run(FIXTURES / "format-2" / "results", "--format", "table")
    assert "from klmopd 0.2.1 or earlier" in words(result.stdout)


def test_a_cutoff_that_covers_the_catalogue_is_named_instead_of_asking_for_seeds(run, tmp_path):
    scores = {"kl-mopd": [1.0], "mopd": [1.0], "recent": [1.0]}
    stored = words(run(write_small(tmp_path / "shop", scores, catalogue=10)).stderr)
    piped = words(run("-", stdin=metrics_text(scores)).stderr)
    assert "K = 20 covers the catalogue of 10 items" in stored
    assert "K = 20 covers the catalogue" in piped and "--seeds" not in stored + piped


@pytest.mark.parametrize(
    ("name", "values", "is_baseline"),
    [
        ("production", [0.3, 0.3], True),
        ("production", [0.3], False),
        ("production", [0.3, 0.31], False),
        ("loss.py:f", [0.3, 0.3], False),
    ],
)
def test_a_piped_unknown_name_is_a_baseline_if_no_seed_moves_it(name, values, is_baseline):
    study = experiment({"mopd": [0.1, 0.1], name: values})
    assert (study.baselines, name in study.arms) == (([name], False) if is_baseline else ([], True))


def test_in_a_folder_only_marked_lists_are_a_baseline_and_their_handicaps_are_noted(tmp_path):
    scores = {"kl-mopd": HIGH, "nightly": [0.15] * 3, "unmarked": [0.3] * 3, "recent": LOW}
    folder = write_small(tmp_path / "shop", scores)
    marks = {"external": 1, "by_user": 1, "requests_without_list": 12}
    rows = [(seed, "nightly", "joint", *mark) for seed in range(3) for mark in marks.items()]
    write_table(folder, "diagnostics", rows)
    study = read_experiment(folder)
    assert (study.arms, study.baselines) == (["kl-mopd", "unmarked"], ["recent", "nightly"])
    assert study.only([0], ["kl-mopd"]).systems == ["kl-mopd", "recent", "nightly"]
    assert "+34.0% against nightly" in bottom_line(study, comparisons(study))[2].text
    handicap, unanswered = cautions(study)
    assert "one list answers all" in handicap and "no list for 12 requests" in unanswered
