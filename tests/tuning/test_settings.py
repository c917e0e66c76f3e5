"""From ranges to specs, with no training."""

import random
import re
from pathlib import Path

import pytest
import yaml

from klmopd_cli.errors import InputError
from klmopd_cli.pipeline.tuning.sampling import RANDOM_TRIALS, next_point
from klmopd_cli.pipeline.tuning.settings import Space
from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.sizing import Sizes, arm_settings, joint_sft_budget, resolve, teacher_budget
from klmopd_cli.spec.tuning import DEFAULT_RANGES, Range

ROWS = (90_000, 4_000)  # the second teacher is held to its limit of passes
USUAL = Sizes(5000, 100_000, 100_000, 50_000, ROWS)


def spec_with(*overrides):
    return load_spec(None, overrides)


def applied(spec, system, point, sizes=USUAL):
    return resolve(Space(spec, system).apply(spec, sizes, point), sizes)


def test_a_factor_carries_over_to_more_rows_in_proportion():
    point = {"pretrain.steps": 2.0, "pretrain.learning_rate": 0.5}
    small = applied(spec_with(), "shared", point).pretrain
    large = applied(spec_with(), "shared", point, USUAL._replace(pretraining_rows=200_000)).pretrain
    assert small.budget == (2 * round(220_000 / 512), 512, 0.003)
    assert large.budget == (2 * round(220_000 * 2**0.85 / 1024), 1024, 0.003)


def test_more_steps_for_the_teachers_raise_their_limit_of_passes_alike():
    doubled = applied(spec_with(), "shared", {"teachers.steps": 2.0})
    assert doubled.teachers.max_passes == 6
    assert teacher_budget(doubled, 4_000).requests == pytest.approx(6 * 4_000, abs=64)


def test_a_rate_is_a_factor_of_the_default_for_the_width_that_was_drawn():
    spec = spec_with("tuning.ranges.model.width={among: [64, 128]}")
    tuned = applied(spec, "shared", {"model.width": "128", "pretrain.learning_rate": 1.5})
    assert (tuned.model.width, tuned.pretrain.learning_rate) == (128, 0.0045)  # 0.006 / 2 * 1.5


@pytest.mark.parametrize("backbone", ["compact", "tiger"])
def test_the_empty_point_is_the_specs_own_settings(backbone):
    spec = spec_with(
        f"model.backbone={backbone}",
        "tuning.ranges.model.width={between: [16, 32]}",
        "tuning.ranges.arms.batch_size={among: [64]}",
    )
    own = resolve(spec, USUAL)
    assert applied(spec, "shared", {}).model_dump() == own.model_dump()
    assert arm_settings(applied(spec, "mopd", {}), "mopd") == arm_settings(own, "mopd")
    assert joint_sft_budget(applied(spec, "joint-sft", {}), ROWS) == joint_sft_budget(own, ROWS)


@pytest.mark.parametrize("steps", ["{times: [0.5, 4]}", "{between: [10, 900]}"])
def test_joint_sft_always_has_the_rows_of_the_teachers_and_of_an_arm_at_the_same_point(steps):
    spec = spec_with(
        f"tuning.ranges.arms.steps={steps}",
        "tuning.ranges.arms.batch_size={times: [0.25, 2]}",
        "teachers={steps: 100, batch_size: 200}",
    )
    ranges, chance = Space(spec, "mopd").ranges, random.Random(0)
    for _ in range(10):
        point = {key: chance.uniform(*(r.times or r.between)) for key, r in ranges.items()}
        arm = applied(spec, "kl-mopd", point).arms["kl-mopd"]
        own = applied(spec, "joint-sft", point).arms["joint-sft"]
        owed = 2 * 100 * 200 + arm.steps * arm.batch_size
        assert 0 <= own.steps * own.batch_size - owed < own.batch_size + 512  # whole batches


def test_all_arms_draw_the_same_random_points_whatever_their_scores_and_extra_keys():
    spec = spec_with("tuning.ranges.arms.gamma={between: [1, 4]}")
    plain, extra = (Space(spec, arm).ranges for arm in ("mopd", "trust-mopd-style"))
    assert set(extra) - set(plain) == {"arms.gamma"}
    for number in range(1, RANDOM_TRIALS):
        point = next_point(plain, [({}, 0.1)] * number)
        assert point.items() < next_point(extra, [({}, 0.9)] * number).items()


def test_later_trials_move_towards_the_best_values():
    ranges, distances = {"arms.steps": Range(between=(0, 100))}, []
    earlier = [({}, 0.0)]
    for _ in range(30):
        point = next_point(ranges, earlier)
        distances.append(abs(point["arms.steps"] - 80))
        earlier.append((point, 1 - distances[-1] / 100))
    assert sorted(distances[-15:])[7] < 15  # uniform draws have a median of 30


def test_a_spec_changes_adds_and_drops_ranges_under_dotted_or_nested_keys():
    ranges = "{pretrain.steps: null, teachers: {steps: {between: [5, 9]}}}"
    found = Space(spec_with(f"tuning.ranges={ranges}"), "shared").ranges
    assert list(found) == ["pretrain.learning_rate", "teachers.learning_rate", "teachers.steps"]
    assert found["teachers.steps"] == Range(between=(5, 9))


REFUSED = {
    "pretrain.step: {times: [1, 2]}": "give one of pretrain.steps",
    "pretrain.steps.more: {among: [1]}": "give one of pretrain.steps",
    "evaluation.beam: {among: [50]}": "give a key of tokenizer",
    "arms.mopd.steps: {times: [1, 2]}": "for all arms alike",
    "tokenizer.ids: {among: [a.csv]}": "cannot be tuned",
    "pretrain.steps: [1, 2]": "write {times",
    "pretrain.steps: {time: [1, 2]}": "the nearest is times",
    "pretrain.steps: {times: [2, 1]}": "the low end",
    "pretrain.steps: {times: [1, 2], among: [3]}": "give one of times",
    "model.dropout: {times: [1, 2]}": "is 0.0, so give between or among",
    "model.backbone: {between: [1, 2]}": "is compact, so give among",
    "model.dropout: {between: [0, 1]}": "less than 1",
    "model.backbone: {among: [compact, lion]}": "got 'lion'",
}


@pytest.mark.parametrize("given", REFUSED)
def test_a_bad_range_is_refused_with_its_remedy(given):
    with pytest.raises(InputError) as refusal:
        spec = spec_with(f"tuning.ranges={{{given}}}")
        Space(spec, "shared").check(spec, USUAL)
    assert "tuning.ranges" in str(refusal.value) and REFUSED[given] in str(refusal.value)


def test_the_docs_give_the_default_ranges():
    page = (Path(__file__).parents[2] / "docs" / "tuning.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w.]+)` \| `(\{.*\})` \|$", page, re.M)
    assert {key: Range(**yaml.safe_load(text)) for key, text in rows} == DEFAULT_RANGES
