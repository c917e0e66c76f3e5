"""False and missed gains. `tests/benchmarks/false_gains.py` runs many more of these studies."""

import numpy as np
import pytest

from klmopd_cli.spec.systems import JOINT_SFT
from tests.report.simulated_studies import claim_rates, null_study, power


@pytest.mark.parametrize(("weights", "seeds"), [("equal", 12), ("log-normal", 5), ("Pareto", 3)])
def test_with_seed_and_user_noise_alone_a_gain_is_claimed_at_most_5_percent_of_the_time(
    weights, seeds
):
    rng = np.random.default_rng(0)
    # The two kinds of noise are about equal here, which is where separate tests fail.
    rates = claim_rates(null_study(rng, seeds, weights, 0.04, 1) for _ in range(300))
    assert rates["gain"] <= 0.05 and rates["missed"] <= 0.07
    assert rates["judged"] > 0.7


@pytest.mark.parametrize("rival", ["mopd", JOINT_SFT])
def test_with_taobaos_noise_and_five_seeds_a_gain_of_2_percent_is_found(rival):
    assert power(np.random.default_rng(0), rival, 0.02, trials=100) >= 0.8
