"""A blend of a user's own items, similar items and trending ones.

    score = a * log(1 + sum of weight * signal) + sum of exponent * log(factor)

The signals are an item's frequencies in the history and its similarities to it. The factors are
its trends, whether it is the user's own, and whether it is yet to get its first row.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

from klmopd_cli.baselines.candidates import Candidates, Retriever
from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.requests import Sample
from klmopd_cli.data.ragged import run_heads
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_statistics import TRENDING_RATE

REQUESTS = 30_000  # sampled from the middle window
MIN_REQUESTS = 200  # fewer say too little, so the parameters stay at their prior
SNAPSHOTS = 2  # in the middle window: each is then about as stale as the last is in the test window
EXAMPLES = 7_000  # requests with a target among their candidates; it bounds the cost
ITERATIONS = 60  # of L-BFGS; the lists hardly change after that
FARTHEST = 20  # deviations from the prior, so that no trial step overflows

# A normal prior, as a mean and a deviation for each parameter. Trends at several half-lives are
# nearly alike, and would get large exponents of opposite sign without it.
PRIOR, DEVIATION = np.array(
    [
        (1, 0.15),  # a
        *((log_weight, 2) for log_weight in (4, 4, 2)),  # the frequencies
        *((log_weight, 2) for log_weight in (5, 3, 2, 2, 1)),  # the similarities
        *((exponent, 0.15) for exponent in (0, 0.25, 0, 0, 0.25)),  # the trends
        (0, 2),  # being the user's own
        (0, 0.15),  # the trend of an own item
        (0, 1),  # having content and no rows
    ]
).T


@dataclass(frozen=True)
class ItemKnn:
    retriever: Retriever
    parameters: np.ndarray

    def top_k(
        self, histories: Histories, ends: np.ndarray, k: int, exclude_seen: bool
    ) -> np.ndarray:
        batches = self.retriever.batches(histories, ends, k, exclude_seen)
        return np.concatenate([each.lists(self.score(each), k) for each in batches])

    def score(self, candidates: Candidates) -> np.ndarray:
        return _blend(self.parameters, *_terms(candidates))[0]


def fit(rows: TrainingRows) -> ItemKnn:
    sample = Sample.of(rows, REQUESTS)
    return fit_on(rows, sample, list(examples(rows, sample)))


def fit_on(rows: TrainingRows, sample: Sample, examples: list[Candidates]) -> ItemKnn:
    return ItemKnn(Retriever(rows, -1), _most_probable(sample, examples) if examples else PRIOR)


def examples(rows: TrainingRows, sample: Sample) -> Iterator[Candidates]:
    """Candidates from snapshots that lack their requests' rows, and so hold no target."""
    histories = sample.requests.histories
    ends = random_stream(0, "baseline examples", 0).permutation(sample.requests.ends)
    if len(ends) < MIN_REQUESTS:
        return
    latest = rows.statistics.snapshot_for(histories, ends)
    possible = np.unique(latest)
    # An earlier snapshot can serve later requests, but one that lacks a group serves that alone.
    parts = len(possible) if rows.statistics.by_user else min(SNAPSHOTS, len(possible))
    for snapshots in np.array_split(possible, parts):
        retriever, room = Retriever(rows, snapshots[0]), EXAMPLES // max(parts, SNAPSHOTS)
        served = ends[np.isin(latest, snapshots)]
        for found in retriever.batches(histories, served, rows.cutoff, rows.exclude_seen):
            # No order of its candidates helps a request that has no target among them.
            useful = np.unique(found.request[found.weight_in(sample) > 0])[:room]
            if len(useful):
                yield found.take(np.isin(found.request, useful))
            room -= len(useful)
            if not room:
                break


def _most_probable(sample: Sample, examples: list[Candidates]) -> np.ndarray:
    """Fits a softmax over each request's candidates to the joint weight that they earned."""
    signals, factors = map(np.hstack, zip(*map(_terms, examples), strict=True))
    starts = np.flatnonzero(np.concatenate([run_heads(each.request) for each in examples]))
    sizes = np.diff(starts, append=signals.shape[1])
    earned = np.concatenate([each.weight_in(sample) for each in examples])
    earned *= len(starts) / earned.sum()  # so that an average request counts as one observation
    of_request = np.repeat(np.add.reduceat(earned, starts), sizes)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        score, total = _blend(parameters, signals, factors)
        score = score.astype(float) - np.repeat(np.maximum.reduceat(score, starts), sizes)
        score -= np.repeat(np.log(np.add.reduceat(np.exp(score), starts)), sizes)
        slope = (of_request * np.exp(score) - earned).astype(np.float32)  # of the loss, by score
        weights = np.exp(parameters[1 : 1 + len(signals)])
        by_weight = parameters[0] * weights * (signals @ (slope / total))
        gradient = np.hstack([np.log(total) @ slope, by_weight, factors @ slope])
        distance = (parameters - PRIOR) / DEVIATION
        loss = distance @ distance / 2 - earned @ score
        return loss / len(starts), (gradient + distance / DEVIATION) / len(starts)

    bounds = np.column_stack([PRIOR - FARTHEST * DEVIATION, PRIOR + FARTHEST * DEVIATION])
    with threadpool_limits(1):  # more threads would round the sums in another way
        options = {"maxiter": ITERATIONS}
        return minimize(loss_and_gradient, PRIOR, jac=True, bounds=bounds, options=options).x


def _terms(candidates: Candidates) -> tuple[np.ndarray, np.ndarray]:
    """`[signal, candidate]`, and the logs of `[factor, candidate]`."""
    is_own, trend = candidates.row >= 0, candidates.trend.T
    signals = np.array([*candidates.frequency.T, *candidates.similarity.T])
    is_launching = candidates.retriever.is_launching.take(candidates.item, mode="clip") & ~is_own
    return signals, np.array([*trend, is_own, is_own * trend[TRENDING_RATE], is_launching])


def _blend(
    parameters: np.ndarray, signals: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The score, and the sum that it takes the log of."""
    scale, log_weights, exponents = np.split(parameters.astype(np.float32), [1, 1 + len(signals)])
    # Unlike a matrix product, `einsum` never uses threads.
    total = 1 + np.einsum("s,sc->c", np.exp(log_weights), signals)
    return scale * np.log(total) + np.einsum("f,fc->c", exponents, factors), total
