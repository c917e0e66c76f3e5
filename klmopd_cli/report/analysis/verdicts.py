"""The bottom line in words, and the condition of `--require-better`."""

import math
from typing import NamedTuple

import numpy as np

from klmopd_cli.errors import InputError
from klmopd_cli.report.analysis.comparison import (
    Comparison,
    Pair,
    best_baseline,
    comparisons,
    lead,
    obstacle,
)
from klmopd_cli.report.analysis.experiment import Experiment
from klmopd_cli.report.analysis.fronts import beyond, front_pairs, line_of, main_point, on_axes
from klmopd_cli.report.document import Verdict, decimals
from klmopd_cli.spec.systems import JOINT_SFT, system


class Wording(NamedTuple):
    gain: str
    loss: str
    undetectable: str
    question: str


DID_IT_HELP = Wording(
    "Distillation helped",
    "Plain fine-tuning beats distillation",
    "No detectable difference from plain fine-tuning",
    "whether distillation helped",
)
IS_IT_WORTH_IT = Wording(
    "The model beats the best baseline",
    "The best baseline beats the model",
    "No detectable difference from the best baseline",
    "whether the model beats the best baseline",
)


def bottom_line(experiment: Experiment, lines: dict[Pair, Comparison]) -> list[Verdict]:
    """The best system, the model against its two rivals, and any fronts against each other."""
    if reason := obstacle(experiment):
        return [Verdict(reason, "caution")]
    model, baseline = lead(experiment), best_baseline(experiment)
    verdicts = [_best_system(experiment)]
    if model != JOINT_SFT:
        verdicts.append(_verdict(DID_IT_HELP, lines.get((model, JOINT_SFT)), model, JOINT_SFT))
    line = lines.get((model, baseline)) if baseline else None
    verdicts.append(_verdict(IS_IT_WORTH_IT, line, model, baseline or "a baseline"))
    fronts = [(pair, lines.get(line_of(pair))) for pair in front_pairs(experiment)]
    return verdicts + [_front_verdict(experiment, *pair, line) for pair, line in fronts if line]


def check_better(experiment: Experiment, arm: str, baseline: str | None) -> tuple[bool, str]:
    """Whether the arm's printed verdict is a gain and no baseline beats it, and why."""
    name, other = experiment.name, baseline or system(arm).compared_with
    if arm == JOINT_SFT and arm in experiment.systems:
        other = baseline or best_baseline(experiment)
    elif arm not in experiment.arms:
        raise InputError(
            f"{name} has no arm {arm!r}; its arms are {', '.join(experiment.arms) or 'none'}. "
            "Run the arm, or choose other experiments with --experiment."
        )
    if other is None or other == arm:
        raise InputError(f"{arm} has nothing to be compared with. Name a system with --baseline.")
    line = comparisons(experiment, baseline, [(arm, other)]).get((arm, other))
    if line is None:
        raise InputError(
            f"{name} has no seed with joint recall for both {arm} and {other}. "
            f"Run {other} on the same seeds, or name another system with --baseline."
        )
    if reason := obstacle(experiment):
        return False, f"{name}: {arm} is not detectably better. {reason}"
    if not (line.detectable and line.difference > 0):
        return False, f"{name}: {arm} is not detectably better: {evidence(line)}."
    for rival in (*experiment.baselines, JOINT_SFT):
        loss = comparisons(experiment, baseline, [(arm, rival)]).get((arm, rival))
        if loss and loss.detectable and loss.difference < 0:
            return False, f"{name}: {arm} beats {other}, but {rival} beats it: {evidence(loss)}."
    return True, f"{name}: {arm} is detectably better: {evidence(line)}."


def evidence(line: Comparison) -> str:
    """The size of a difference, and how sure it is."""
    if not line.judged:
        facts = ["run --seeds 3 or more"]
    elif line.detectable:
        low, high = (change_text(line, line.difference + m) for m in (-line.margin, line.margin))
        facts = [f"95% interval {low} to {high}, Holm p {p_text(line.p_value)}"]
    else:
        facts = [f"{bound_text(line)} either way, Holm p {p_text(line.p_value)}"]
    if line.by_users is None:
        facts.append("no interval over users")
    change = change_text(line, line.difference)
    return f"{line.system} is {change} against {line.against} ({'; '.join(facts)})"


def change_text(line: Comparison, amount: float) -> str:
    return f"{amount / line.level:+.1%}" if line.level else f"{amount:+.4f}"


def bound_text(line: Comparison) -> str:
    """The far end of the 95% interval, rounded up so that it stays a bound."""
    bound = abs(line.difference) + line.margin
    if not line.level:
        return f"within {math.ceil(bound * 10_000) / 10_000:.4f}"
    return f"within {math.ceil(bound / line.level * 1000) / 1000:.1%}"


def p_text(p: float) -> str:
    return "<.001" if p < 0.001 else f"{p:.3f}"


def _best_system(experiment: Experiment) -> Verdict:
    means = experiment.mean_recalls()
    best, *others = sorted(means, key=lambda name: -means[name])
    digits = decimals(means[best])
    text = f"{best} has the best mean {experiment.primary}, {means[best]:.{digits}f}"
    if not others:
        return Verdict(f"{text}.")
    if means[others[0]] == means[best]:
        return Verdict(f"{text}, tied with {others[0]}.")
    return Verdict(f"{text}; next is {others[0]}, with {means[others[0]]:.{digits}f}.")


def _front_verdict(experiment: Experiment, arm: str, rival: str, line: Comparison) -> Verdict:
    """Would the rival have done as well by leaning towards one objective?"""
    wording = Wording(
        f"{arm} lies above the front of {rival}",
        f"{arm} lies below the front of {rival}",
        f"No detectable difference between the fronts of {arm} and {rival}",
        f"whether {arm} lies above the front of {rival}",
    )
    verdict = _verdict(wording, line, arm, rival)
    front = np.mean([experiment.fronts[rival][seed] for seed in line.seeds], axis=0)
    gap = beyond(main_point(experiment, arm, line.seeds), on_axes(experiment, front))
    if math.isnan(gap):
        return verdict
    text = f"{verdict.text} At its own trade-off, {arm} is {gap:+.1%} from that front, untested."
    return Verdict(text, verdict.outcome)


def _verdict(wording: Wording, line: Comparison | None, model: str, rival: str) -> Verdict:
    if line is None:
        return Verdict(f"Not known {wording.question}: no seed has both {model} and {rival}.")
    if line.detectable and line.difference > 0:
        return Verdict(f"{wording.gain}: {evidence(line)}.", "gain")
    if line.detectable:
        return Verdict(f"{wording.loss}: {evidence(line)}.", "loss")
    opening = wording.undetectable if line.judged else f"One seed cannot tell {wording.question}"
    return Verdict(f"{opening}: {evidence(line)}.", "caution" if line.difference < 0 else "open")
