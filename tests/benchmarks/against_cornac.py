"""Times klmopd beside Cornac's TIGER, at equal size and on the same histories and IDs.

    pip install -e '.[benchmark]'
    python -m tests.benchmarks.against_cornac experiments/taobao.yaml [--quality 10]

Both sides have width 64, 2 + 2 layers, 4 heads of 16, IDs of 4 x 64, history 50 and beam 50.
Each keeps its own batch sizes. No history is drawn twice in a step.
Neither uses dropout in distillation or search.
"""

import argparse
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

import pandas as pd
import torch

from klmopd_cli.engine.devices import choose_device, describe_device, tune_host
from tests.benchmarks.cornac_side import Cornac
from tests.benchmarks.our_side import COMPACT, SIZE, TIGER, Ours

STAGES = {"pretrain": "pretraining", "distill": "distillation", "evaluate": "search"}
NO_COPYING = {"model.copy_history": "false"}
PROBE = {"evaluation.max_requests": 400}
LEGEND = """\
Rates are target rows a second in pretraining, and histories a second otherwise. They are those of
each arm and each model in `ablate`, where arms share batches and the teachers' encodings.
cornac:  random batches, padded to 50 rows as Cornac pads them.
similar: batches of similar lengths, padded to their longest (in search, not padded).
GFLOP/s: of our matrix products, padding included, counted on two steps.
share:   of the float32 rate above."""


def matmul_rate(device):
    """FLOPs a second, at best, on float32 matrices large enough to keep the device busy."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)
    return 2 * side**3 / min(repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=20))


def compare_rates(spec_file, out, device, seconds, peak):
    rows = []
    for settings in (COMPACT, TIGER | NO_COPYING):
        ours = Ours(spec_file, SIZE | settings | PROBE, out, device)
        flops, rates = ours.probe(count_flops=True), ours.rates(seconds)
        cornac, model = Cornac(ours.dataset, ours.context), ours.dataset.spec.model
        for stage, label in STAGES.items():
            rate, (plain, similar) = rates[stage], cornac.rates(stage, seconds)
            rows.append(
                {
                    "backbone": model.backbone,
                    "copying": "yes" if model.copy_history else "no",
                    "feed-forward": model.feed_forward,
                    "dropout": model.dropout,
                    "stage": label,
                    "ours": f"{rate:,.0f}",
                    "cornac": f"{plain:,.0f}",
                    "ratio": f"{rate / plain:.1f}x",
                    "similar": f"{similar:,.0f}",
                    "ratio to similar": f"{rate / similar:.1f}x",
                    "GFLOP/s": f"{rate * flops[stage] / 1e9:.1f}",
                    "share": f"{rate * flops[stage] / peak:.0%}",
                }
            )
    print(pd.DataFrame(rows).to_string(index=False), flush=True)


def compare_quality(spec_file, out, device, minutes, requests):
    """Both train on the pretraining window. They share the IDs, whose time counts for neither."""
    sample = {"evaluation.max_requests": requests, "evaluation.cutoffs": "[20]"}
    ours = Ours(spec_file, SIZE | COMPACT | NO_COPYING | sample, out, device)
    cornac = Cornac(ours.dataset, ours.context)
    allowed, rows = cornac.train_for(minutes * 60)
    target = cornac.joint_recall(20)
    print(f"\nJoint Recall@20 on {len(ours.dataset.eval_set.ends):,} requests")
    print(f"Cornac, {rows:,} rows in {allowed:.1f} s: {target:.4f}", flush=True)
    for rung in count():
        steps = round(8 * 1.5**rung)
        seconds, recall = ours.pretrained(steps)
        print(
            f"compact without copying, {steps:,} steps in {seconds:.1f} s: {recall:.4f}", flush=True
        )
        if recall >= target:
            bound = "at least " if rung == 0 else ""
            return print(f"Cornac's time over ours: {bound}{allowed / seconds:.1f}x")
        if seconds > allowed:
            return print("Not reached within Cornac's time")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("specs", nargs="+", metavar="SPEC")
    parser.add_argument("--device", default="cpu")
    parser.add_argument(
        "--seconds", type=float, default=4, help="of each timing (default 4); 0 skips the rates"
    )
    parser.add_argument(
        "--quality",
        type=float,
        metavar="MINUTES",
        help="train Cornac's model this long, and find how soon ours reaches its Recall@20",
    )
    parser.add_argument(
        "--requests", type=int, default=5000, help="scored with --quality (default 5000)"
    )
    options = parser.parse_args()

    tune_host()
    device = choose_device(options.device)
    peak = matmul_rate(device)
    print(
        f"{describe_device(device)}, threads: {torch.get_num_threads()}, torch {torch.__version__}"
        f"\nFloat32 matrix products: {peak / 1e9:,.0f} GFLOP/s\n{LEGEND}"
    )
    for spec_file in options.specs:
        print(f"\n{spec_file}", flush=True)
        with TemporaryDirectory() as out:
            if options.seconds:
                compare_rates(spec_file, Path(out), device, options.seconds, peak)
            if options.quality:
                compare_quality(spec_file, Path(out), device, options.quality, options.requests)


if __name__ == "__main__":
    main()
