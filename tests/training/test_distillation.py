import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.spec.systems import MAIN_ARMS
from klmopd_cli.training.arms import DISTILLING_ARMS, Arm
from tests import tiny


def seen_by_the_loss(shop, loss, student=None, **budget):
    seen = []

    def recorded(rollouts):
        seen.append(rollouts)
        return loss(rollouts)

    arm = Arm(recorded, needs_initial=True)
    return seen, shop.distill(student or shop.model(), arm, **budget)


def test_rollouts_come_from_the_student_as_it_is_at_each_step():
    shop = tiny.shop("compact", False)
    # Steering the student to one ID moves neither a stale copy's samples nor the logged items.
    goal = torch.tensor(shop.factory.codes[0]).long()
    seen, _ = seen_by_the_loss(
        shop,
        lambda r: -r.student[:, range(3), goal].sum(1),
        steps=15,
        batch_size=40,
        learning_rate=0.1,
    )
    first, last = ((r.tokens == goal).all(1).float().mean() for r in (seen[0], seen[-1]))
    assert first < 0.3 and last > 0.9
    assert_close(seen[0].initial, seen[0].student)
    assert (seen[-1].initial - seen[-1].student).abs().max() > 1


def test_rollouts_are_sampled_without_dropout():
    shop = tiny.shop(dropout=0.5)
    (seen,), _ = seen_by_the_loss(shop, DISTILLING_ARMS["mopd"].loss, shop.model().train())
    assert_close(seen.student, seen.initial)


def test_the_curve_holds_the_mean_loss_and_the_kl_per_teacher_and_position():
    (seen,), curve = seen_by_the_loss(tiny.shop(), DISTILLING_ARMS["kl-mopd"].loss)
    kl = tiny.plain_kl(seen.student.detach().double().exp(), seen.teachers.double().exp()).mean(1)
    expected = {"loss": (kl * torch.tensor([[0.2, 0.45, 0.7], [0.8, 0.55, 0.3]])).sum().item()}
    for name, positions in zip(tiny.OBJECTIVES, kl.tolist(), strict=True):
        expected[f"kl/{name}"] = sum(positions)
        expected |= {f"kl/{name}/{place}": value for place, value in enumerate(positions, 1)}
    assert {name: value for _, name, value in curve} == pytest.approx(expected, rel=1e-4)


def test_all_arms_start_from_the_same_requests_and_samples():
    (first,), (second,) = (
        seen_by_the_loss(tiny.shop(), DISTILLING_ARMS[name].loss)[0]
        for name in ("kl-mopd", "forward-kl")
    )
    assert torch.equal(first.tokens, second.tokens) and torch.equal(first.teachers, second.teachers)


def test_histories_that_are_due_many_times_are_drawn_together_and_equally_often():
    shop = tiny.shop()
    count = len(shop.context.middle_requests)
    seen, _ = seen_by_the_loss(shop, DISTILLING_ARMS["mopd"].loss, batch_size=count * 10)
    first_tokens = torch.cat([rollouts.initial[:, 0] for rollouts in seen])
    _, draws = first_tokens.round(decimals=3).unique(dim=0, return_counts=True)
    assert len(first_tokens) == count * 10 and not (draws % 10).any()


@pytest.mark.parametrize(
    ("name", "copying"), [*((name, True) for name in DISTILLING_ARMS), ("posterior-mixture", False)]
)
def test_unequal_micro_batches_give_the_gradient_of_one_big_batch(name, copying):
    shop = tiny.shop() if copying else tiny.shop("compact", False).taught_by(tiny.shop())
    arm = DISTILLING_ARMS[name]
    in_parts = shop.with_context(max_queries=12).first_step(arm, batch_size=29)
    assert_close(in_parts, shop.first_step(arm, batch_size=29), rtol=1e-4, atol=1e-6)


def test_seven_steps_a_stop_and_thirteen_more_equal_twenty():
    shop, checkpointer, arm = tiny.shop(), tiny.Stopping(7), DISTILLING_ARMS["dynamic-weights"]
    resumed, whole = shop.model(), shop.model()
    with pytest.raises(tiny.Stop):
        shop.distill(shop.model(), arm, steps=20, checkpointer=checkpointer)
    curve = shop.distill(resumed, arm, steps=20, checkpointer=checkpointer)
    assert curve == shop.distill(whole, arm, steps=20)
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert checkpointer.shown == list(range(1, 21))


@pytest.mark.parametrize("max_queries", [100, 3])
def test_an_arm_ends_the_same_alone_and_among_others(max_queries):
    shop = tiny.shop().with_context(max_queries=max_queries)
    students = [shop.student(shop.model(), DISTILLING_ARMS[name], steps=3) for name in MAIN_ARMS]
    curves = shop.distillation(*students).run()
    for student, curve in zip(students, curves, strict=True):
        alone = shop.model()
        assert shop.distill(alone, student.arm, steps=3) == curve
        assert_close(student.model.state_dict(), alone.state_dict(), rtol=0, atol=0)
    assert len(set(map(tuple, curves))) == len(MAIN_ARMS)


def test_an_arm_with_a_checkpoint_rejoins_arms_that_start_afresh():
    shop, stopped = tiny.shop(), tiny.Stopping(2)
    arms = DISTILLING_ARMS["mopd"], DISTILLING_ARMS["forward-kl"]
    with pytest.raises(tiny.Stop):
        shop.distill(shop.model(), arms[1], steps=4, checkpointer=stopped)
    fresh = shop.student(shop.model(), arms[0], steps=4)
    resumed = shop.student(shop.model(), arms[1], steps=4, checkpointer=stopped)
    expected = [shop.distill(shop.model(), arm, steps=4) for arm in arms]
    assert shop.distillation(fresh, resumed).run() == expected
