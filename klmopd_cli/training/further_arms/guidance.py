"""Rollouts to the items that the teachers point at, for a student that cannot point.

A forward KL is about the target's own prefixes. Such a student seldom samples them, and so would
hardly be taught to finish the IDs of the very items that its lists should hold.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from klmopd_cli.models.recommender import Encoded
from klmopd_cli.training.rollouts import Guide

GUIDED_SHARE = 0.75  # the other rollouts are the student's, which shows it its own mistakes


def pointer_guide(
    teachers: Sequence[Encoded], weights: Tensor, noise: Tensor, catalogue: int
) -> Guide | None:
    """`weights` is `[teacher, query]`, and `noise` `[query]`. None if the teachers do not copy."""
    candidates = teachers[0].history.batch.candidates
    if candidates is None:
        return None
    query, item = candidates.request, candidates.item
    shares = torch.stack([each.mixture.candidates for each in teachers if each.mixture])
    is_used = (noise < GUIDED_SHARE)[query] & (item < catalogue)
    mass = (shares * weights.index_select(1, query)).sum(0)
    return Guide(query, item * is_used, mass * is_used)
