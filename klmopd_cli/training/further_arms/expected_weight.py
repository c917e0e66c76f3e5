"""How much each objective stands to gain from a request, given its history."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.data.ragged import pieces
from klmopd_cli.data.randomness import random_stream
from klmopd_cli.engine import distributed
from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Gradient, Learner, adam, differentiate
from klmopd_cli.engine.loop import optimise
from klmopd_cli.engine.transfer import to_device
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.training.context import TrainContext
from klmopd_cli.training.further_arms.baskets import Baskets

HEAD_REQUESTS = 65_536
HEAD_WIDTH = 32
HEAD_STEPS = 300
HEAD_BATCH = 512
HEAD_LEARNING_RATE = 3e-3


def fit_expected_weight(teachers: Sequence[Recommender], context: TrainContext) -> nn.Module:
    """A head from the teachers' summaries to log(E[weight_j | history] / E[weight_j]).

    A Poisson loss has that conditional mean as its optimum. Every process fits the same head.
    """
    batcher, prior = replace(context.batcher, max_copies=0), context.factory.prior
    stream = random_stream(context.seed, "demand", 0)
    chosen = np.sort(stream.permutation(len(context.middle_requests))[:HEAD_REQUESTS])
    summaries = []
    with torch.no_grad():
        for part in pieces(chosen, context.max_queries):
            batch = batcher.for_rollouts(context.middle_requests[part], mask_seed=0)
            batch = to_device(batch, context.device)
            summaries.append(
                torch.cat([t.encode(prior, batch).history.summary for t in teachers], 1)
            )
    inputs = torch.cat(summaries).float()
    worth = torch.from_numpy(Baskets(context).worth()[chosen]).to(context.device)
    torch.manual_seed(int(stream.integers(2**62)))
    head = nn.Sequential(
        nn.Linear(inputs.shape[1], HEAD_WIDTH), nn.ReLU(), nn.Linear(HEAD_WIDTH, len(teachers))
    ).to(context.device)
    batches = torch.from_numpy(stream.integers(len(chosen), size=(HEAD_STEPS, HEAD_BATCH)))

    def gradients_of(some: Tensor) -> tuple[Gradient]:
        loss = nn.functional.poisson_nll_loss(head(inputs[some]), worth[some])
        return (differentiate(head, loss),)

    checkpointer = Checkpointer("the head for expected weights")
    learner = Learner(head, adam(head, HEAD_LEARNING_RATE), HEAD_STEPS, checkpointer)
    with distributed.alone():
        optimise([learner], lambda step: batches[step], gradients_of)
    return head.requires_grad_(False)
