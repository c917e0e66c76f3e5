"""How many shapes of padded batch each stage meets, and so how many graphs a GPU captures.

python -m tests.benchmarks.shapes experiments/taobao.yaml

It needs no GPU, and trains nothing.
"""

import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
import torch

from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.transfer import pack
from klmopd_cli.evaluation.eval_set import like_lengths
from klmopd_cli.models import sizes
from klmopd_cli.spec.sizing import teacher_budget
from klmopd_cli.training import supervised
from klmopd_cli.training.distillation_batches import DistillationBatches
from tests.benchmarks.our_side import Ours

GPU = torch.device("meta")  # which stands for one wherever a size is chosen


def shapes(batch_of, count):
    return len({pack(batch_of(index)).layout for index in range(count)})


def supervised_shapes(train):
    def count(learners, batch_of, *_, **__):
        found.append(shapes(batch_of, learners[0].steps))
        return [[]]

    found = []
    with mock.patch.object(supervised, "optimise", count):
        train(Checkpointer("counting"))
    return found[0]


def count_shapes(spec_file, out):
    ours = Ours(spec_file, {"tokenizer.steps": 1}, out, torch.device("cpu"), brief=False)
    dataset, spec = ours.dataset, ours.dataset.spec
    context = replace(ours.context, max_queries=10**6)
    vars(context).update(batcher=replace(context.batcher, padded=True), side_by_side=False)
    model, counts = context.factory.model(), {}
    counts["pretraining"] = supervised_shapes(
        lambda clock: supervised.pretrain(context, spec.pretrain.budget, clock)
    )
    mixes = np.eye(len(spec.objectives))
    for name, mix, rows in zip(spec.objectives, mixes, dataset.sizes.objective_rows, strict=True):
        arguments = model, context, mix, teacher_budget(spec, rows)
        counts[name] = supervised_shapes(lambda c, given=arguments: supervised.fine_tune(*given, c))
    budget = spec.distill.budget
    counts["distillation"] = shapes(
        DistillationBatches(context, budget, 1, None, None), budget.steps
    )
    scored = dataset.eval_set
    size = sizes.search_batch(spec.model, context.factory.dims, spec.evaluation.beam, GPU)
    batcher = replace(context.factory.batcher(scored.histories), padded=True)
    batches = like_lengths(scored.histories, scored.ends, size)

    def search_batch(index):
        request, targets = scored.targets_of(batches[index])
        return batcher.for_search(scored.ends[batches[index]], (request, scored.rows[targets]))

    return counts | {"search": shapes(search_batch, len(batches))}


if __name__ == "__main__":
    for spec_file in sys.argv[1:]:
        with TemporaryDirectory() as out:
            print(Path(spec_file).stem, count_shapes(spec_file, Path(out)), flush=True)
