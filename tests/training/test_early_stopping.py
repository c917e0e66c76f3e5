import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.data.split import Role
from klmopd_cli.engine.early_stopping import EarlyStopping
from klmopd_cli.engine.learner import Learner, adam, differentiate
from klmopd_cli.engine.loop import optimise
from klmopd_cli.spec.training import Budget
from klmopd_cli.training import held_out
from klmopd_cli.training.supervised import fine_tune, pretrain
from tests import tiny
from tests.tiny import QUIET, Row, quick


def run(losses, until=24, checkpointer=QUIET):
    """24 steps, with a check after every second. Gives the steps taken, and the curve."""
    torch.manual_seed(0)
    model, taken = torch.nn.Linear(1, 1), []
    learner = Learner(model, adam(model, 0.1), 24, checkpointer)

    def gradients_of(step):
        taken.append(step)
        return (differentiate(model, model(torch.tensor([float(step)])).square().sum()),)

    stopping = EarlyStopping(lambda: losses[len(learner.held_out)], until)
    return taken, optimise([learner], lambda step: step, gradients_of, early_stopping=stopping)[0]


def points(curve, quantity):
    return [(step, value) for step, name, value in curve if name == quantity]


def test_a_stage_that_keeps_improving_takes_its_whole_budget():
    taken, curve = run([9, 8, 8.5, 8.5, 7, 7.5, 6, 5, 4], until=18)
    assert taken == list(range(24))
    assert [step for step, _ in points(curve, "held-out loss")] == list(range(2, 19, 2))


def test_after_three_checks_with_no_new_low_it_skips_to_the_last_quarter():
    losses = [9, 7, 8, 7, 7.5, 6, 5, 4]
    taken, curve = run(losses)
    assert taken == [*range(10), *range(18, 24)]
    assert points(curve, "held-out loss") == list(zip(range(2, 17, 2), losses, strict=True))
    assert points(curve, "loss")[-1][0] == 16


@pytest.mark.parametrize("stop_at", [7, 10, 20])
def test_a_resumed_stage_stops_where_an_unbroken_one_does(stop_at):
    losses, checkpointer = [9, 7, 8, 7, 7.5, 6, 5, 4], tiny.Stopping(stop_at)
    with pytest.raises(tiny.Stop):
        run(losses, checkpointer=checkpointer)
    assert run(losses, checkpointer=checkpointer)[1] == run(losses)[1]


@quick
@given(st.integers(12, 40), st.integers(8, 30), st.integers(1, 5))
def test_held_out_rows_are_in_the_last_quarter_of_the_steps_and_in_no_others(steps, size, count):
    context = tiny.shop().context
    rows = context.rows(Role.PRETRAINING)
    is_late = np.arange(len(rows)) < count
    data, budget = held_out.WeightedRows(rows, rows / 2), Budget(steps, size, 0.1)
    taken = list(map(held_out.StepRows(context, data, is_late, budget, "tune"), range(steps)))
    assert all(len(each.rows) == size and (each.weight == each.rows / 2).all() for each in taken)
    early, last = np.split(np.array([each.rows for each in taken]), [steps - steps // 4])
    assert not np.isin(rows[:count], early).any() and np.isin(rows[:count], last).all()


def test_the_newest_whole_requests_are_held_out(monkeypatch):
    monkeypatch.setattr(held_out, "MIN_ROWS", 1)
    hours = [0, 1, 71, 72, 72, 72, 80, 80]
    rows = (*(Row("a", hour, f"i{n}") for n, hour in enumerate(hours)), Row("a", 95, "i0"))
    context = tiny.shop(rows=rows).context
    middle = context.rows(Role.FINE_TUNING)
    assert context.middle_lateness * 6 == pytest.approx([0, 1, 1, 1, 4, 4])
    for most, expected in [(1, []), (4, [6, 7]), (5, [3, 4, 5, 6, 7])]:
        is_held = held_out.newest(context, middle, context.middle_lateness, most)
        assert middle[is_held].tolist() == expected


def test_a_model_that_learns_random_rows_by_heart_is_stopped(monkeypatch):
    monkeypatch.setattr(held_out, "MIN_ROWS", 1)
    monkeypatch.setattr("klmopd_cli.training.supervised.MAX_SHARE", 0.3)
    context, budget = tiny.shop(copy_history=False, width=16).context, Budget(96, 32, 0.02)
    model, first = pretrain(context, budget, QUIET)
    second = fine_tune(model, context, context.importance, budget, QUIET)
    for curve in (first, second):
        (_, start), *_, (steps, end) = points(curve, "loss")
        assert end < start and steps < 96
