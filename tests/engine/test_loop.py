import math

import pytest
from torch import nn

from klmopd_cli.engine.checkpoints import Checkpointer
from klmopd_cli.engine.learner import Learner, adam, differentiate, summed
from klmopd_cli.engine.loop import optimise
from klmopd_cli.errors import RunError
from tests.tiny import QUIET, Stopping


def run(loss_at, steps, checkpointer=QUIET):
    model = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(model.weight)

    def gradients_of(step):
        return (differentiate(model, loss_at(step, model.weight.sum())),)

    learner = Learner(model, adam(model, 0.1), steps, checkpointer)
    return model, optimise([learner], lambda step: step, gradients_of)[0]


@pytest.mark.parametrize("steps", [1, 7, 45])
def test_the_curve_ends_at_the_last_step_and_holds_the_mean_since_the_point_before(steps):
    _, curve = run(lambda step, weight: weight * 0 + step + 1, steps)
    ends = [step for step, _, _ in curve]
    assert ends[-1] == steps
    spans = zip([0, *ends], ends, strict=False)
    assert curve == [(end, "loss", (before + 1 + end) / 2) for before, end in spans]


@pytest.mark.parametrize("steps", [1, 2])
def test_the_shortest_runs_still_move_the_weights(steps):
    model, _ = run(lambda _, weight: -weight, steps)
    assert model.weight.item() > 0.05


@pytest.mark.parametrize(
    "broken",
    [
        pytest.param(lambda weight: weight * math.nan, id="NaN"),
        pytest.param(lambda weight: weight + math.inf, id="infinite"),
        pytest.param(lambda weight: (weight * 0).sqrt(), id="only the gradient"),
    ],
)
@pytest.mark.parametrize("steps", [5, 10**6])
def test_a_loss_that_is_not_finite_stops_the_run_naming_stage_and_step(broken, steps):
    with pytest.raises(RunError, match=r"seed 0, pretraining: .* at step 5;"):
        run(lambda i, w: broken(w) if i == 4 else w, steps, Checkpointer("seed 0, pretraining"))


def test_no_checkpoint_is_taken_after_the_loss_turned_nan():
    checkpointer = Stopping(7)
    with pytest.raises(RunError, match="at step 3;"):
        run(lambda step, weight: weight * (math.nan if step == 2 else 1), 20, checkpointer)
    assert checkpointer.saved is None


def test_each_step_sums_the_gradients_of_its_own_parts_alone():
    model, gradients = nn.Linear(1, 1, bias=False), []
    optimiser = adam(model, 0.1)
    optimiser.register_step_pre_hook(lambda *_: gradients.append(model.weight.grad.item()))

    def gradients_of(divisors):
        return (summed(differentiate(model, model.weight.sum() / each) for each in divisors),)

    optimise([Learner(model, optimiser, 2, QUIET)], lambda _: (8, 4), gradients_of)
    assert gradients == [1 / 8 + 1 / 4] * 2


def test_a_long_gradient_is_clipped_to_norm_one():
    model, gradients = nn.Linear(1, 1), []
    optimiser = adam(model, 0.1)
    optimiser.register_step_pre_hook(
        lambda *_: gradients.extend(each.grad.item() for each in model.parameters())
    )
    gradient = differentiate(model, 3 * model.weight.sum() + 4 * model.bias.sum())
    Learner(model, optimiser, 1, QUIET).update(gradient)
    assert gradients == pytest.approx([3 / 5, 4 / 5])
