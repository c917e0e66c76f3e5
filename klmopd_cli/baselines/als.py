"""Implicit-feedback ALS (Hu, Koren and Volinsky, 2008), from the library `implicit`.

A request's vector is solved from its own history, so it knows the user's newest rows as the
other systems do.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

from klmopd_cli.baselines.candidates import OWN, frequencies
from klmopd_cli.baselines.fitting import TrainingRows
from klmopd_cli.baselines.requests import joint_weight, of_some_users
from klmopd_cli.baselines.vectors import ByDotProduct, Vocabulary, held_out
from klmopd_cli.data.ragged import count_lower, rank_in_run
from klmopd_cli.errors import InputError
from klmopd_cli.features.candidates import history_items
from klmopd_cli.features.counting import ROW_AGE
from klmopd_cli.features.histories import Histories

try:
    from implicit.cpu.als import AlternatingLeastSquares
except ImportError:
    raise InputError(
        "the baseline als needs the library implicit: pip install 'klmopd[als]'"
    ) from None

MAX_ROWS = 5_000_000  # past this, a sample of their users
ITERATIONS = 10  # ALS has mostly converged by then


class Settings(NamedTuple):
    half_life: float = 0.5  # of a training row, in shares of the log's rows
    factors: int = 64
    regularisation: float = 30
    confidence: float = 10  # Hu's alpha
    frequency: int = 1  # which of `frequencies` describes a request's history


# Tried one setting after another, each with the best of those before it.
CHOICES: dict[str, tuple[Any, ...]] = {
    "frequency": (0, 2),
    "half_life": (0.1, np.inf),
    "factors": (16, 192),
    "regularisation": (3, 150),
    "confidence": (3, 40),
}


def fit(rows: TrainingRows) -> ByDotProduct:
    vocabulary, (is_earlier, sample) = Vocabulary(rows), held_out(rows)

    @cache
    def quality(settings: Settings) -> float:
        return sample.quality(_trained(rows, vocabulary, is_earlier, settings), rows)

    best = Settings()
    for name, values in CHOICES.items():
        best = max([best, *(best._replace(**{name: value}) for value in values)], key=quality)
    return _trained(rows, vocabulary, np.ones_like(is_earlier), best)


def _trained(
    rows: TrainingRows, vocabulary: Vocabulary, is_usable: np.ndarray, settings: Settings
) -> ByDotProduct:
    log = rows.past.log

    def confidences(
        owner: np.ndarray, item: np.ndarray, amount: np.ndarray, owners: int
    ) -> sparse.csr_matrix:
        place = vocabulary.find(item)
        cells = owner[place >= 0], place[place >= 0]
        matrix = sparse.csr_matrix((amount[place >= 0], cells), (owners, len(vocabulary)), "f")
        matrix.data = 1 + settings.confidence * np.log1p(matrix.data)
        return matrix

    def encode(histories: Histories, ends: np.ndarray) -> np.ndarray:
        own = history_items(histories, ends, OWN)
        amount = frequencies(histories, own.row, ends[own.request])[:, settings.frequency]
        matrix = confidences(own.request, histories.item[own.row], amount, len(ends))
        return model.recalculate_user(np.arange(len(ends)), matrix)

    used = of_some_users(log, is_usable, MAX_ROWS)
    users, user = np.unique(log.user[used], return_inverse=True)
    amount = (1 + joint_weight(log.weight[used], rows.importance)) / 2
    amount *= 0.5 ** (_ages(rows, used) / settings.half_life)
    with threadpool_limits(1):
        model = AlternatingLeastSquares(
            settings.factors,
            settings.regularisation,
            iterations=ITERATIONS,
            num_threads=1,
            random_state=0,
        )
        model.fit(confidences(user, rows.past.item[used], amount, len(users)), show_progress=False)
    return ByDotProduct(vocabulary, model.item_factors, encode)


def _ages(rows: TrainingRows, used: np.ndarray) -> np.ndarray:
    """In shares of the log, as the item statistics measure them."""
    log = rows.past.log
    if rows.statistics.by_user:
        return rank_in_run(log.user[used[::-1]])[::-1] * ROW_AGE
    return count_lower(-log.time[used]) / len(used)
