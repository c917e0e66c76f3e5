"""The same work for any number of processes. Run as a module, it saves its results to a file."""

import sys
from contextlib import suppress

import torch
from torch import nn

from klmopd_cli.engine import distributed
from klmopd_cli.engine.learner import Learner, adam, differentiate
from klmopd_cli.engine.sums import distributed_sum
from klmopd_cli.training.arms import DISTILLING_ARMS
from klmopd_cli.training.calibrate import measure_discrepancies
from tests import tiny
from tests.tiny import QUIET

SHARDS = ("unequal", "empty")
TASKS = (*DISTILLING_ARMS, "supervised", "calibration", "ranks")


def result(task, shards):
    """With two processes, `empty` leaves one of them nothing to do."""
    shop, unequal = tiny.shop(), shards == "unequal"
    if distributed.world_size() > 1 and unequal:
        shop = shop.with_context(max_queries=12)
    if task == "calibration":
        teachers = [shop.model(1), shop.model(2)]
        return measure_discrepancies([shop.model()], teachers, shop.context, 29, [QUIET])
    if task == "ranks":
        size = 10 if unequal else 100
        return torch.tensor(shop.ranks(shop.model(), 9, size))
    return shop.first_step(DISTILLING_ARMS.get(task), batch_size=29 if unequal else 1)


def unclipped_gradient():
    """Of a loss to which process `r` adds `(r + 1) / 8` of the weight."""
    model, gradients = nn.Linear(1, 1, bias=False), []
    optimiser = adam(model, 0.1)
    optimiser.register_step_pre_hook(lambda *_: gradients.append(model.weight.grad.item()))
    loss = model.weight.sum() * (distributed.rank() + 1) / 8
    Learner(model, optimiser, 1, QUIET).update(differentiate(model, loss))
    return gradients[0]


def times_each_job_was_done_across_a_stop():
    def terms_of(jobs):
        return ((slice(job, job + 1), torch.ones(1, 1)) for job in jobs)

    checkpointer = tiny.Stopping(2)
    with suppress(tiny.Stop):
        distributed_sum(torch.zeros(5), terms_of, 5, [checkpointer])[0]
    return distributed_sum(torch.zeros(5), terms_of, 5, [checkpointer])[0].tolist()


if __name__ == "__main__":
    distributed.join(torch.device("cpu"))
    results = {(task, shards): result(task, shards) for task in TASKS for shards in SHARDS}
    results |= {"gradient": unclipped_gradient(), "jobs": times_each_job_was_done_across_a_stop()}
    torch.save(results, sys.argv[1])
    distributed.leave()
