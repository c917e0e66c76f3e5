import numpy as np
import pytest
import torch
from torch.testing import assert_close

from klmopd_cli.data.split import Role
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.semantic_ids.quantiser import Quantiser
from klmopd_cli.semantic_ids.two_tower import embed_items
from klmopd_cli.spec.training import Budget
from klmopd_cli.training.calibrate import measure_discrepancies
from klmopd_cli.training.supervised import fine_tune, pretrain
from tests import tiny
from tests.tiny import QUIET, Row


def test_the_windows_hold_the_rows_with_a_history_and_a_row_at_the_cut_is_the_later_ones():
    hours = [0, 0, 69, 70, 70, 89, 90]
    rows = [*(Row("a", hour, f"i{n}") for n, hour in enumerate(hours)), Row("b", 75, "i0")]
    context = tiny.shop(rows=tuple(rows)).context
    assert context.rows(Role.PRETRAINING).tolist() == [2]
    assert context.rows(Role.FINE_TUNING).tolist() == [3, 4, 5]
    assert context.middle_requests.tolist() == [3, 5]


@pytest.mark.parametrize(
    ("mix", "expected"),
    [([1, 0], [1, 0, 0]), ([0, 1], [0, 0.25, 0.75]), ([0.6, 0.4], [0.6, 0.1, 0.3])],
)
def test_tuning_learns_each_items_share_of_the_objectives_weight(mix, expected):
    basket = [("i0", (1.0, 0.0)), ("i0", (1.0, 0.0)), ("i1", (0.0, 10.0)), ("i2", (0.0, 30.0))]
    rows = [Row(user, hour, "i3") for user in "abcd" for hour in (0, 1)]
    rows += [Row("z", 0, item) for item in ("i0", "i1", "i2")]
    rows += [Row(user, 80, item, "view", weight) for user in "abcd" for item, weight in basket]
    shop = tiny.shop("compact", False, rows=tuple(rows), ids=(2, 2))
    model = shop.model()
    fine_tune(model, shop.context, np.array(mix), Budget(60, 16, 0.03), QUIET)
    batch = shop.context.batcher.for_targets(np.array([3, 4, 5]), mask_seed=None)
    learned = model.target_log_probs(shop.prior, batch).exp()
    assert learned.tolist() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("backbone", BACKBONES)
def test_unequal_micro_batches_give_the_gradient_of_one_big_batch(backbone):
    shop = tiny.shop(backbone)
    in_parts = shop.with_context(max_queries=8).first_step(None, batch_size=29)
    assert_close(in_parts, shop.first_step(None, batch_size=29), rtol=1e-4, atol=1e-6)


def test_seven_steps_a_stop_and_thirteen_more_equal_twenty_even_with_dropout():
    arguments, checkpointer = (
        (tiny.shop(dropout=0.2).context, Budget(20, 16, 0.01)),
        tiny.Stopping(7),
    )
    with pytest.raises(tiny.Stop):
        pretrain(*arguments, checkpointer)
    (resumed, curve), (whole, whole_curve) = (
        pretrain(*arguments, m) for m in (checkpointer, QUIET)
    )
    assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert curve == whole_curve and checkpointer.shown == list(range(1, 21))
    assert not resumed.training


def test_replacing_the_test_windows_items_changes_no_id_model_or_calibration():
    def fitted(rows):
        context = tiny.shop(rows=rows).context
        codes = Quantiser.fit(
            embed_items(context.past, Budget(2, 16, 0.02), 0, QUIET), 3, 4, 0
        ).codes
        initial, _ = pretrain(context, Budget(2, 16, 0.01), QUIET)
        teacher = context.factory.model(initial.state_dict())
        fine_tune(teacher, context, np.array([0, 1]), Budget(2, 16, 0.01), QUIET)
        sums = measure_discrepancies([initial], [teacher], context, 16, [QUIET])[0]
        return torch.tensor(codes), initial.state_dict(), teacher.state_dict(), sums

    replaced = (
        Row(row.user, row.hour, f"a{n}", "aim", (9.0, 9.0)) if row.hour >= tiny.TEST else row
        for n, row in enumerate(tiny.ROWS)
    )
    assert_close(fitted(tuple(replaced)), fitted(tiny.ROWS), rtol=0, atol=0)


def test_the_middle_windows_later_rows_count_for_more():
    rows = [Row("z", 0, item) for item in ("early", "late")]
    for user in range(16):
        target = (75, "early") if user < 8 else (85, "late")
        rows += [Row(f"u{user:02}", 0, "same"), Row(f"u{user:02}", *target)]
    shop = tiny.shop("tiger", False, rows=tuple(rows), ids=(2, 2))
    model = shop.model()
    fine_tune(model, shop.context, np.array([1, 0]), Budget(60, 16, 0.03), QUIET)
    batch = shop.context.batcher.for_targets(np.array([1, 31]), mask_seed=None)
    # Half of the window lies before the later rows, so each weighs 4 ** (1 / 2) as much.
    learned = model.target_log_probs(shop.prior, batch).exp()
    assert learned.tolist() == pytest.approx([1 / 3, 2 / 3], abs=0.04)
