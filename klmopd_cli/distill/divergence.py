"""KL-MOPD's three equations, on log-probabilities and without checks.

d[j, t]     = E over prefixes from p0 of  KL(p0 || q_j) at position t
alpha[j, t] = d[j, t] / sum_k d[k, t]
loss        = E over prefixes from p of  sum_t sum_j alpha[j, t] * KL(p || q_j)
"""

import torch
from torch import Tensor


def kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    """KL(p || q) over the last axis, as a sum of terms `q - p - p * log(q / p)`.

    No such term is negative, so a true value of 1e-10 survives rounding. `q` must be positive
    wherever `p` is.
    """
    log_ratio = torch.where(log_p.isneginf(), 2.0, log_q - log_p)
    p, near = log_p.exp(), log_ratio.clamp(max=1)
    # `expm1` keeps the digits of a small ratio, but would overflow on a large one.
    excess = torch.where(log_ratio < 1, p * near.expm1(), log_q.exp() - p)
    return (excess - p * log_ratio).sum(-1)


def teacher_weights(discrepancy: Tensor) -> Tensor:
    """Each teacher's share of a position. `[teacher, ...]`; zeros where all discrepancies are."""
    total = discrepancy.sum(0)
    return discrepancy / torch.where(total > 0, total, 1.0)


def weighted_sum(divergence: Tensor, weights: Tensor) -> Tensor:
    """`[teacher, request, position]` and `[teacher, position]` to one loss per request."""
    return (weights[:, None].to(divergence) * divergence).sum((0, 2))


def mixture(log_probs: Tensor, weights: Tensor) -> Tensor:
    """The log of the teachers' mean probability. `weights` is `[teacher, request, position]`."""
    return (log_probs + weights.to(log_probs).log()[..., None]).logsumexp(0)


def logit_shift(log_q: Tensor, log_initial: Tensor) -> Tensor:
    """How far a teacher has moved from the initial student: the norm of the centred log-ratio."""
    shift = log_q - log_initial
    return (shift - shift.mean(-1, keepdim=True)).norm(dim=-1)
