import threading

import pytest
import torch

from klmopd_cli.engine import threads
from klmopd_cli.training import context
from tests.engine.workload import TASKS, result


def test_tasks_run_side_by_side_in_the_caller_s_gradient_mode_and_come_back_in_order():
    meeting = threading.Barrier(2, timeout=60)

    def task(number):
        meeting.wait()
        return number, torch.is_grad_enabled(), torch.get_num_threads()

    with torch.no_grad(), threads.one_core_per_task(2):
        results = list(threads.side_by_side(task, range(4)))
    assert results == [(number, False, 1) for number in range(4)]


def test_a_task_that_would_be_left_for_a_round_of_its_own_starts_with_the_first():
    meeting = threading.Barrier(5, timeout=60)
    with threads.one_core_per_task(4):
        arrivals = threads.side_by_side(lambda _: meeting.wait(), range(5))
        assert sorted(arrivals) == [0, 1, 2, 3, 4]


def test_tasks_can_have_tasks_of_their_own():
    def total(count):
        return sum(threads.side_by_side(lambda number: number, range(count)))

    with threads.one_core_per_task(2):
        assert list(threads.side_by_side(total, range(2, 7))) == [1, 3, 6, 10, 15]


def test_only_a_few_results_are_made_ahead():
    made = []
    results = threads.ahead(made.append, range(100), workers=2)
    next(results)
    results.close()
    assert 1 <= len(made) <= 3


@pytest.mark.parametrize("task", TASKS)
def test_the_number_of_cores_changes_no_bit_of_a_result(task, monkeypatch):
    monkeypatch.setattr(context, "QUERIES_PER_CORE", 8)
    results = []
    for cores in (1, 2, 5):
        with threads.one_core_per_task(cores):
            results.append(result(task, "unequal"))
    torch.testing.assert_close(results[1:], [results[0]] * 2, rtol=0, atol=0)
