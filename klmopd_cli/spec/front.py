"""The training shares of `ablate --front`: the first objective against the rest."""

from collections.abc import Iterable

import numpy as np

SHARES = (0.1, 0.3, 0.5, 0.7, 0.9)


def first_and_rest(importance: Iterable[float]) -> np.ndarray:
    """`[2, objective]`: all weight on the first objective, and all on the rest, by importance."""
    _, *rest = importance
    return np.array([[1.0] + [0.0] * len(rest), [0.0] + [each / sum(rest) for each in rest]])
