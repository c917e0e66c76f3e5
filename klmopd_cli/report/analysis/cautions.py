"""What a reader should know beside the verdicts. These notes rest on means, not on tests."""

from collections.abc import Iterable, Iterator

from klmopd_cli.report.analysis.comparison import best_baseline, obstacle, relative_change
from klmopd_cli.report.analysis.experiment import INITIAL, JOINT, TUNING, Experiment
from klmopd_cli.report.document import counted, decimals
from klmopd_cli.spec.systems import JOINT_SFT, Kind, system

FAR_WORSE = 0.75  # of `initial`'s recall. Any teacher gives up a little on the other objectives


def cautions(experiment: Experiment) -> Iterator[str]:
    settings = experiment.metadata.settings
    is_recent = "diagnostics" in experiment.frames or "evaluation.exclude_seen" in settings
    if settings and not is_recent:
        yield (
            "These results are from klmopd 0.2.1 or earlier, whose baselines were simple rules "
            f"and whose {JOINT_SFT} had a smaller budget. Gains over them flatter the model."
        )
    if experiment.trials:
        yield _tuning(experiment)
    if obstacle(experiment) is None:
        yield from _shortfalls(experiment)
    by_user = experiment.diagnostic("by_user")
    unanswered = experiment.diagnostic("requests_without_list")
    for name in experiment.baselines:
        if by_user.get(name):
            yield (
                f"{name} has a handicap: one list answers all of a user's requests, while the "
                "other systems read the history up to each request."
            )
        if count := round(unanswered.get(name, 0)):
            yield f"{name} has no list for {counted(count, 'request')}, scored as misses."


def _shortfalls(experiment: Experiment) -> Iterator[str]:
    baseline = best_baseline(experiment)
    if baseline and (behind := _arms_below(experiment, baseline, JOINT)):
        yield f"Below the best baseline, {baseline}, on the mean: {_listed(experiment, behind)}."
    for objective in experiment.objectives or [JOINT]:
        if behind := _arms_below(experiment, INITIAL, objective):
            note = f"Below {INITIAL} on {objective}: {_listed(experiment, behind)}."
            yield note + _veto(experiment, objective, behind)


def _arms_below(experiment: Experiment, other: str, objective: str) -> dict[str, float]:
    changes = {arm: relative_change(experiment, (arm, other), objective) for arm in experiment.arms}
    return {arm: change for arm, change in changes.items() if change < 0}


def _listed(experiment: Experiment, below: dict[str, float]) -> str:
    if len(below) == len(experiment.arms) > 2:
        return f"every arm ({max(below.values()):+.1%} to {min(below.values()):+.1%})"
    return ", ".join(f"{arm} ({change:+.1%})" for arm, change in below.items())


def _veto(experiment: Experiment, objective: str, behind: Iterable[str]) -> str:
    """A sum of reverse KLs follows the teachers' geometric mean, which one teacher can zero."""
    means = experiment.mean_recalls(objective)
    arms = [arm for arm in behind if system(arm).vetoable]
    teachers = [name for name in means if system(name).kind is Kind.TEACHER]
    weakest = min(teachers, key=means.__getitem__, default=None)
    if not arms or weakest is None or means[weakest] > FAR_WORSE * means[INITIAL]:
        return ""
    digits = decimals(means[INITIAL])
    return (
        f" There {weakest} scores {means[weakest]:.{digits}f} to {INITIAL}'s "
        f"{means[INITIAL]:.{digits}f}, and under reverse KL one teacher can veto an item: the "
        f"likely cause for {', '.join(arms)}."
    )


def _tuning(experiment: Experiment) -> str:
    by_count: dict[int, list[str]] = {}
    for name, count in experiment.trials.items():
        by_count.setdefault(count, []).append(name)
    counts = [f"{n} for {', '.join(by_count[n])}" for n in sorted(by_count, reverse=True)]
    shared = experiment.metadata.settings.get(f"{TUNING}.trials.shared") or 0
    trials = "; ".join([*counts, f"{shared} for the shared stages"])
    if len(counts) == 1:
        return f"Tuning trials: {trials}."
    return f"Unequal tuning, which favours the arms with more trials: {trials}."
