"""Random numbers that depend on their arguments alone, so any step can be repeated on its own."""

from zlib import crc32

import numpy as np


def random_stream(seed: int, stage: str, step: int) -> np.random.Generator:
    return np.random.default_rng([seed, crc32(stage.encode()), step])


def hash_to_unit(values: np.ndarray, seed: int) -> np.ndarray:
    """For each value, a number in [0, 1) that looks random."""
    mixed = values.astype(np.uint64) + np.uint64(seed)
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93, 0xD6E8FEB86659FD93):
        mixed *= np.uint64(multiplier)
        mixed ^= mixed >> np.uint64(32)
    return (mixed >> np.uint64(11)) / 2.0**53
