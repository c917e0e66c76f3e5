"""How often the report claims a gain that is not there, and finds one that is.

    python -m tests.benchmarks.false_gains --trials 2000

Prints the two tables of docs/report.md. The studies are those of tests/report/test_error_rates.py.
"""

import argparse
from itertools import product

import numpy as np

from klmopd_cli.spec.systems import JOINT_SFT
from tests.report.simulated_studies import WEIGHTS, claim_rates, null_study, power, taobao_study

SEED_NOISES = (0.01, 0.04, 0.15)  # far below, near and far above the noise over users
SEED_COUNTS = (3, 5, 20)


def main(trials):
    rng = np.random.default_rng(1)

    def show(name, seeds, rates):
        worst = [max(each[key] for each in rates) for key in ("gain", "either", "missed")]
        too_thin = 1 - min(each["judged"] for each in rates)
        print(f"| {name} | {seeds} |", *(f"{r:.1%} |" for r in (*worst, too_thin)), flush=True)

    print(
        "| Users' weights | Seeds | Any gain | Any gain or loss | Intervals that miss | Too thin |"
    )
    for weights, seeds in product(WEIGHTS, SEED_COUNTS):
        rates = [
            claim_rates(null_study(rng, seeds, weights, noise) for _ in range(trials))
            for noise in SEED_NOISES
        ]
        show(weights, seeds, rates)
    show("Taobao's", 5, [claim_rates(taobao_study(rng) for _ in range(trials))])

    print("\n| True gain of `kl-mopd` over | 1% | 2% | 3% | 4% |")
    for rival in ("mopd", JOINT_SFT, "recent"):
        found = [power(rng, rival, percent / 100, trials) for percent in (1, 2, 3, 4)]
        print(f"| `{rival}` |", *(f"{share:.0%} |" for share in found), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--trials", type=int, default=2000, help="Studies for each setting.")
    main(parser.parse_args().trials)
