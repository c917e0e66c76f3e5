import numpy as np
import pytest

from klmopd_cli.report.analysis.experiment import Experiment, Measure
from klmopd_cli.report.analysis.verdicts import cautions, verdicts
from klmopd_cli.spec.systems import ARMS, BASELINES, MAIN_ARMS

LOW, HIGH = [0.100, 0.101, 0.102], [0.200, 0.202, 0.201]


def experiment(scores):
    rows = {row: dict(enumerate(values)) for row, values in scores.items()}
    return Experiment("shop", "test", {Measure("joint", "recall", 20): rows})


def answers(scores):
    return {verdict.question: verdict.answer for verdict in verdicts(experiment(scores))}


@pytest.mark.parametrize(
    ("other", "question", "if_ahead", "if_behind"),
    [
        ("mopd", "Calibrated or equal weights?", "Calibrated weights are", "Equal weights are"),
        ("forward-kl", "Reverse or forward KL?", "Reverse KL is", "Forward KL is"),
        ("dynamic-weights", "Fixed or dynamic weights?", "Fixed weights", "Dynamic weights"),
        ("pre-averaged", "Separate or pre-averaged teachers?", "Separate", "Pre-averaged"),
        ("joint-sft", "kl-mopd or joint-sft?", "kl-mopd is better", "joint-sft is better"),
        ("recent", "kl-mopd or the best simple rule?", "kl-mopd is", "A simple rule beats"),
        (
            "initial",
            "Did distillation help?",
            "Distillation made the model better",
            "Distillation made the model worse",
        ),
    ],
)
def test_each_question_names_the_winner(other, question, if_ahead, if_behind):
    assert answers({"kl-mopd": HIGH, other: LOW})[question].startswith(if_ahead)
    assert answers({"kl-mopd": LOW, other: HIGH})[question].startswith(if_behind)


def test_an_undetectable_difference_says_how_many_seeds_it_would_take():
    answer = answers({"kl-mopd": [0.11, 0.12, 0.13], "mopd": [0.1] * 3})
    # An effect of two standard deviations takes five seeds, by the usual power tables.
    assert answer["Calibrated or equal weights?"] == (
        "No detectable difference (kl-mopd +20.0% against mopd, Holm p 0.074); "
        "it would take about 5 seeds."
    )


def test_questions_that_cannot_be_answered_say_why():
    answer = answers({"kl-mopd": [0.2], "mopd": [0.1], "popular": [0.1], "recent": [0.4]})
    assert answer["Calibrated or equal weights?"].startswith("One seed cannot tell")
    assert answer["Reverse or forward KL?"] == "Not answered: forward-kl was not run."
    assert answer["kl-mopd or the best simple rule?"].startswith(
        "A simple rule beats the model here, though one seed cannot tell "
        "(kl-mopd -50.0% against recent)"
    )


def test_identical_arms_show_no_difference():
    answer = answers({"kl-mopd": LOW, "mopd": LOW})["Calibrated or equal weights?"]
    assert answer.startswith("No difference on any seed")


def test_other_arms_that_fall_behind_are_named():
    scores = {"kl-mopd": HIGH, "mopd": LOW, "initial": [0.15] * 3, "recent": [0.16] * 3}
    assert cautions(experiment(scores)) == [
        "On the mean, distillation left mopd worse than initial.",
        "On the mean, the simple rule recent beats mopd.",
    ]


def test_without_kl_mopd_the_arm_that_was_run_is_judged():
    assert answers({"mopd": HIGH, "recent": LOW})["mopd or the best simple rule?"].startswith(
        "mopd is better"
    )


@pytest.mark.parametrize(("arms", "seeds"), [(MAIN_ARMS[:2], 5), (MAIN_ARMS, 3), (ARMS, 5)])
def test_with_no_true_difference_any_line_claims_a_gain_at_most_5_percent_of_the_time(
    arms, seeds, monkeypatch
):
    monkeypatch.setattr(
        "klmopd_cli.report.analysis.verdicts.seeds_needed", lambda *_: None
    )  # for speed
    rng, trials, claims = np.random.default_rng(0), 2500, 0
    for _ in range(trials):
        luck = rng.normal(0.15, 0.002, seeds)  # what the models of one seed share
        scores = {
            row: (luck + rng.normal(0, 0.001, seeds)).tolist()
            for row in (*arms, "initial", "joint-sft")
        }
        lines = verdicts(experiment(scores | dict.fromkeys(BASELINES, (0.15,) * seeds)))
        claims += any(line.outcome == "gain" for line in lines)
    assert 0.02 < claims / trials <= 0.05
