"""One plain line for each question of the study, from the primary metric alone."""

from typing import NamedTuple

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.comparison import Pair, compare, standings, user_interval
from klmopd_cli.report.analysis.experiment import Experiment
from klmopd_cli.report.analysis.statistics import MOST_SEEDS, seeds_needed
from klmopd_cli.report.document import Verdict
from klmopd_cli.spec.systems import BASELINES, MAIN_ARMS, system


class Question(NamedTuple):
    text: str
    gain: str
    loss: str
    behind: str = ""  # said even of a lower mean that is not detectable


# By the arm that answers them. A gain is a result in favour of `kl-mopd`.
QUESTIONS = {
    "kl-mopd": Question(
        "Calibrated or equal weights?", "Calibrated weights are better", "Equal weights are better"
    ),
    "forward-kl": Question(
        "Reverse or forward KL?", "Reverse KL is better", "Forward KL is better"
    ),
    "dynamic-weights": Question(
        "Fixed or dynamic weights?", "Fixed weights are better", "Dynamic weights are better"
    ),
    "pre-averaged": Question(
        "Separate or pre-averaged teachers?",
        "Separate teachers are better",
        "Pre-averaged teachers are better",
    ),
}


def verdicts(experiment: Experiment) -> list[Verdict]:
    if experiment.primary is None:
        return [Verdict("Which arm is better?", "Not answered: there are no joint recall rows.")]
    pairs = compare(experiment, experiment.primary)
    lines = []
    for arm in [*QUESTIONS, *(arm for arm in experiment.arms if arm not in MAIN_ARMS)]:
        baseline = str(system(arm).compared_with)
        question = QUESTIONS.get(arm) or _either(arm, baseline)
        sign = -1 if baseline == "kl-mopd" else 1
        lines.append(_verdict(experiment, question, (arm, baseline), pairs.get(arm), sign))

    arm = (experiment.arms or ["kl-mopd"])[0]
    against = {pair.baseline: pair for pair in standings(experiment)}
    rule = next((rule for rule in BASELINES if rule in against), "a simple rule")
    questions = {
        "initial": Question(
            "Did distillation help?",
            "Distillation made the model better",
            "Distillation made the model worse",
            "Distillation made the model worse here",
        ),
        "joint-sft": _either(arm, "joint-sft"),
        rule: Question(
            f"{arm} or the best simple rule?",
            f"{arm} is better",
            "A simple rule beats the model",
            "A simple rule beats the model here",
        ),
    }
    lines += [_verdict(experiment, q, (arm, row), against.get(row)) for row, q in questions.items()]
    return lines


def cautions(experiment: Experiment) -> list[str]:
    """The other arms that fell below `initial` or a simple rule; `verdicts` covers the first."""
    below: dict[str, list[str]] = {}
    for arm in experiment.arms[1:]:
        for pair in standings(experiment, arm):
            if pair.test.difference < 0 and pair.baseline != "joint-sft":
                below.setdefault(pair.baseline, []).append(arm)
    return [
        f"On the mean, distillation left {', '.join(arms)} worse than initial."
        if row == "initial"
        else f"On the mean, the simple rule {row} beats {', '.join(arms)}."
        for row, arms in below.items()
    ]


def detectably_better(experiment: Experiment, arm: str, baseline: str | None) -> tuple[bool, str]:
    """Whether `arm` beats its baseline on the primary metric, and a line that says so."""
    name, other = experiment.name, baseline or system(arm).compared_with
    if arm not in experiment.arms:
        raise InputError(
            f"{name} has no arm {arm!r}; its arms are {', '.join(experiment.arms) or 'none'}. "
            "Run the arm, or choose other experiments with --experiment."
        )
    if other in (None, arm):
        raise InputError(f"{arm} has nothing to be compared with. Name a row with --baseline.")
    pair = (
        compare(experiment, experiment.primary, baseline).get(arm) if experiment.primary else None
    )
    if pair is None:
        raise InputError(
            f"{name} has no seed with joint recall for both {arm} and {other}. "
            f"Run {other} on the same seeds, or name another row with --baseline."
        )
    better = pair.detectable and pair.test.difference > 0
    outcome = "is detectably better" if better else "is not detectably better"
    return better, f"{name}: {arm} {outcome} ({_evidence(pair)})."


def p_text(p: float) -> str:
    return "<.001" if p < 0.001 else f"{p:.3f}"


def _either(arm: str, baseline: str) -> Question:
    return Question(f"{arm} or {baseline}?", f"{arm} is better", f"{baseline} is better")


def _verdict(
    experiment: Experiment,
    question: Question,
    rows: tuple[str, str],
    pair: Pair | None,
    sign: int = 1,
) -> Verdict:
    if pair is None:
        absent = [row for row in rows if row not in experiment.rows]
        cause = f"{' and '.join(absent)} {'was' if len(absent) == 1 else 'were'} not run"
        unpaired = f"{' and '.join(rows)} have no seed in common"
        return Verdict(question.text, f"Not answered: {cause if absent else unpaired}.")
    gain, evidence = sign * pair.test.difference, _evidence(pair)
    if pair.detectable:
        users = user_interval(experiment, pair)
        caveat = ", but within the noise over users" if users and users[0] <= 0 <= users[1] else ""
        answer = f"{question.gain if gain > 0 else question.loss} ({evidence}){caveat}."
        return Verdict(question.text, answer, "gain" if gain > 0 else "loss")
    if pair.test.seeds == 1:
        doubt, remedy = "one seed cannot tell", "; run --seeds 3 or more"
    elif pair.test.std == 0:
        doubt, remedy = "no difference on any seed", ""
    else:
        needed = seeds_needed(pair.test, pair.family)
        amount = f"about {needed}" if needed else f"over {MOST_SEEDS:,}"
        doubt, remedy = "no detectable difference", f"; it would take {amount} seeds"
    if question.behind and gain < 0:
        caveat = doubt if pair.test.seeds == 1 else "not detectably"
        answer = f"{question.behind}, though {caveat} ({evidence}){remedy}."
        return Verdict(question.text, answer, "behind")
    return Verdict(question.text, f"{doubt.capitalize()} ({evidence}){remedy}.")


def _evidence(pair: Pair) -> str:
    difference, level = pair.test.difference, pair.baseline_mean
    size = f"{difference / level:+.1%}" if level else f"{difference:+.4f}"
    test = f", Holm p {p_text(pair.p_holm)}" if pair.test.seeds > 1 else ""
    return f"{pair.row} {size} against {pair.baseline}{test}"
