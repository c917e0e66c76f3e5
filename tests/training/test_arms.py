"""Each arm against its formula, written in float64 probabilities."""

import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.distill.calibration import Calibration
from klmopd_cli.spec.systems import ARMS
from klmopd_cli.training.arms import DISTILLING_ARMS, Rollouts, weight_average
from tests.tiny import chosen, plain_kl

HISTORIES, REPEATS, POSITIONS, TOKENS = 3, 4, 3, 5
REQUESTS = HISTORIES * REPEATS


def case(importance=(0.5, 0.5)):
    """The student's raw logits, and rollouts that hold them."""
    torch.manual_seed(0)
    count = len(importance)
    logits, initial, *teachers = torch.randn(2 + count, REQUESTS, POSITIONS, TOKENS).double() * 2
    weights = torch.randn(count, POSITIONS).double().softmax(0)
    rewards = torch.randn(count, HISTORIES, REPEATS).double().relu()
    rewards[0, 0], rewards[1, 1] = 0, 0.1  # every rollout missed; every rollout hit
    return logits.requires_grad_(), Rollouts(
        student=logits.log_softmax(-1),
        teachers=torch.stack(teachers).log_softmax(-1),
        tokens=torch.randint(TOKENS, (REQUESTS, POSITIONS)),
        calibration=Calibration(weights, weights * 3, weights * 0, torch.ones(POSITIONS)),
        importance=torch.tensor(importance).double(),
        initial=initial.log_softmax(-1),
        usual_logit_shift=torch.rand(count).double() + 1,
        expected_weight=torch.rand(count, REQUESTS).double() + 0.5,
        rewards=rewards,
        totals=torch.empty(0),
        gamma=2.0,
    )


def loss_of(name, rollouts):
    arm = DISTILLING_ARMS[name]
    if arm.statistics:
        rollouts.totals = arm.statistics(rollouts).detach()
    return arm.loss(rollouts)


def gradient(loss, logits):
    return torch.autograd.grad(loss.sum(), logits, retain_graph=True)[0]


def shares(amounts):
    return [amount / sum(amounts) for amount in amounts]


def weighted(weights, terms):
    return sum(weight * term for weight, term in zip(weights, terms, strict=True))


def kl_mopd(p, q, r):
    return weighted(r.calibration.weights, plain_kl(p, q)).sum(1)


def mopd(p, q, r):
    return weighted(r.importance, plain_kl(p, q)).sum(1)


def forward_kl(p, q, r):
    return weighted(r.calibration.weights, plain_kl(q, p)).sum(1)


def dynamic_weights(p, q, r):
    now = [share * plain_kl(p.detach(), q[j]).mean(0) for j, share in enumerate(r.importance)]
    return weighted(shares(now), plain_kl(p, q)).sum(1)


def pre_averaged(p, q, r):
    return plain_kl(p, weighted(r.calibration.weights[..., None], q)).sum(1)


def constant_weights(p, q, r):
    means = [sum(weights) / POSITIONS for weights in r.calibration.weights]
    return weighted(means, plain_kl(p, q)).sum(1)


def posterior_mixture(p, q, r):
    loss = 0
    for t in range(POSITIONS):
        mass = 0
        for j, teacher in enumerate(q):
            own = chosen(teacher, r.tokens)[:, :t].prod(1, keepdim=True) * teacher[:, t]
            mass += r.importance[j] * r.expected_weight[j, :, None] * own
        loss += plain_kl(mass / mass.sum(1, keepdim=True), p[:, t])
    return loss


def trust_mopd_style(p, q, r):
    rho = (q / r.initial.exp()).log().std(-1, correction=0) * TOKENS**0.5
    trust = [r.importance[j] * (rho[j] / r.usual_logit_shift[j]) ** r.gamma for j in range(len(q))]
    return weighted(shares(trust), plain_kl(p, q)).sum(1)


def smopd_style(p, q, r):
    def standardised(values):
        if values.min() == values.max():
            return values * 0
        return (values - values.mean()) / values.std(correction=0)

    within = [torch.cat([standardised(group) for group in rewards]) for rewards in r.rewards]
    advantage = standardised(weighted(r.importance, within))
    distilled = plain_kl(weighted(r.importance, q), p).sum(1)
    return distilled - advantage * chosen(p, r.tokens).prod(1).log()


@pytest.mark.parametrize("importance", [(0.5, 0.5), (0.75, 0.25), (0.125, 0.5, 0.375)])
@pytest.mark.parametrize("name", DISTILLING_ARMS)
def test_an_arm_has_the_value_and_gradient_of_its_formula(name, importance):
    logits, rollouts = case(importance)
    formula = globals()[name.replace("-", "_")]
    expected = formula(logits.softmax(-1), rollouts.teachers.exp(), rollouts)
    found = loss_of(name, rollouts)
    assert_close(found, expected)
    assert_close(gradient(found, logits), gradient(expected, logits))


def test_every_named_arm_is_implemented():
    assert {*DISTILLING_ARMS, "weight-average"} == {*ARMS}


def test_averaging_logits_gives_the_gradient_of_kl_mopd_but_pre_averaged_does_not():
    logits, rollouts = case()
    geometric = weighted(rollouts.calibration.weights[..., None], rollouts.teachers).softmax(-1)
    of_logits = gradient(plain_kl(logits.softmax(-1), geometric), logits)
    assert_close(gradient(loss_of("kl-mopd", rollouts), logits), of_logits)
    assert (gradient(loss_of("pre-averaged", rollouts), logits) - of_logits).abs().max() > 0.1


@pytest.mark.parametrize("name", ["dynamic-weights", "trust-mopd-style"])
def test_a_position_where_all_models_agree_has_no_gradient_and_no_nan(name):
    logits, rollouts = case()
    rollouts.teachers[:, :, 1] = rollouts.initial[:, 1] = rollouts.student[:, 1].detach()
    loss = loss_of(name, rollouts)
    found = gradient(loss, logits)
    assert loss.isfinite().all() and found.isfinite().all()
    assert not found[:, 1].any() and found[:, 0].any()


def test_smopd_style_with_no_hit_in_the_batch_only_distils():
    logits, rollouts = case()
    rollouts.rewards *= 0
    expected = plain_kl(rollouts.teachers.exp().mean(0), logits.softmax(-1)).sum(1)
    assert_close(loss_of("smopd-style", rollouts), expected)


def test_weight_average_is_the_mean_of_the_parameters_by_importance():
    teachers = [{"w": torch.tensor(values)} for values in ([4.0, 0.0], [0.0, 8.0], [2.0, 2.0])]
    assert weight_average(teachers, [0.25, 0.25, 0.5])["w"].tolist() == [1 + 0 + 1, 0 + 2 + 1]
