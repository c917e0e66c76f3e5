"""How far a model is from each teacher, on that model's own rollouts."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.distill.calibration import discrepancy_sums
from klmopd_cli.distill.divergence import logit_shift
from klmopd_cli.engine import prefetch
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.sums import Term, distributed_sum
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.rollouts import sample_ids

MAX_BATCH = 1024  # so that on a GPU, too, several workers build the batches


def measure_discrepancies(
    models: Sequence[Recommender],
    teachers: Sequence[Recommender],
    context: TrainContext,
    requests: int,
    checkpointers: Sequence[Checkpointer],
    teaching: TrainContext | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """For each model, its `discrepancy_sums` in float64, and each teacher's mean `logit_shift`.

    For the initial student, this is the calibration. `teaching` is the teachers' context, if it
    is not the models'.
    """
    teaching = teaching or context
    prior, teachers_prior = context.factory.prior, teaching.factory.prior
    sides = [context] if teaching.factory is context.factory else [context, teaching]
    batchers = [side.batcher for side in sides]
    size = min(context.micro_batch_size, MAX_BATCH)
    stream, mask_seed = context.step_randomness("calibrate", 0)
    # Histories are drawn one by one, not user by user, so the standard errors hold.
    pool = context.middle_requests
    rows = np.sort(stream.choice(pool, requests, replace=requests > len(pool)))
    noise = torch.from_numpy(stream.random((requests, prior.trie.levels), dtype=np.float32))
    # Apple's GPUs have no float64, so there only the KL itself is taken in it, on the CPU.
    is_apple = context.device.type == "mps"
    dtype, device = (torch.float32, "cpu") if is_apple else (torch.float64, context.device)

    def batch_of(index: int) -> tuple[tuple[Batch, ...], Tensor]:
        span = slice(index * size, (index + 1) * size)
        batches = (each.pad([each.for_rollouts(rows[span], mask_seed)])[0] for each in batchers)
        return tuple(batches), noise[span]

    @torch.no_grad()
    def sums_of(inputs: tuple[tuple[Batch, ...], Tensor]) -> Tensor:
        batches, noise = inputs
        encodings, sums = [teacher.encode(teachers_prior, batches[-1]) for teacher in teachers], []
        for model in models:
            encoded = model.encode(prior, batches[0])
            ids = sample_ids(model, prior, encoded, noise).ids
            their_ids = ids.read_in(teachers_prior, batches[-1])
            readers = zip(teachers, encodings, strict=True)
            taught = [m.next_token_log_probs(e, their_ids, dtype) for m, e in readers]
            log_probs = torch.stack([model.next_token_log_probs(encoded, ids, dtype), *taught])
            log_probs = log_probs.to(device).double()
            own, theirs = log_probs[0], log_probs[1:]
            shift = logit_shift(theirs, own).sum(1)
            sums.append(torch.cat([discrepancy_sums(own, theirs), shift[None]]))
        return torch.stack(sums)

    def terms_of(indices: Sequence[int]) -> Iterator[Term]:
        for sums in prefetch.in_any_order(sums_of, batch_of, indices, context.device):
            yield slice(None), sums

    zero = torch.zeros(4, len(teachers), prior.trie.levels, dtype=torch.float64)
    totals = distributed_sum(zero, terms_of, -(-requests // size), checkpointers)
    return [(sums[:3], sums[3].mean(1) / requests) for sums in totals]
