"""Which point a search tries next. No torch."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from klmopd_cli.pipeline.tuning.settings import Point
from klmopd_cli.spec.tuning import Range

RANDOM_TRIALS = 8  # with fewer values, the sampler's model would mostly fit their noise


def next_point(ranges: Mapping[str, Range], earlier: Sequence[tuple[Point, float | None]]) -> Point:
    """It depends on these arguments alone, so a search that is run again takes the same path.

    The random points are the same in every search over the same ranges. So no arm is luckier than
    another, and arms with equal steps can train together.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    number, distributions = len(earlier), {key: _distribution(r) for key, r in ranges.items()}
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed=number)
    if number >= RANDOM_TRIALS:
        sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=number)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    own = {key: 1.0 for key, each in ranges.items() if each.times}
    for point, value in earlier:
        with suppress(ValueError):  # the spec's own settings need not be a point of the ranges
            study.add_trial(
                optuna.create_trial(
                    params=point or own, distributions=distributions, value=value or 0.0
                )
            )
    return study.ask(distributions).params


def _distribution(range_: Range) -> BaseDistribution:
    if ends := range_.times or range_.between:
        return FloatDistribution(*ends, log=ends[0] > 0)
    return CategoricalDistribution(range_.among or ())
