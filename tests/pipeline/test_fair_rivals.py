"""Baselines as stored stages, the budget of `joint-sft`, and one rule on seen items for all."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch

from klmopd_cli import load_model, run_experiment
from klmopd_cli.baselines.fitting import fit_baseline
from klmopd_cli.pipeline import baseline_stages, experiment
from klmopd_cli.spec.systems import BASELINES, SYSTEMS
from klmopd_cli.store.locks import is_held, locked
from klmopd_cli.store.stage_store import Store
from tests.cli.driving import DAY, START, figures, klmopd, shop_rows, table, write_shop


@pytest.fixture
def fits(monkeypatch):
    """Each fit's name and seed. Only `popular` is a default, and `recent` depends on the seed."""
    for name in BASELINES:
        entry = SYSTEMS[name]._replace(by_default=name == "popular", seeded=name == "recent")
        monkeypatch.setitem(SYSTEMS, name, entry)
    monkeypatch.setattr(experiment, "BASELINES", ("popular", "recent", "frequent"))
    calls = []

    def fit(name, rows):
        calls.append((name, rows.seed))
        return fit_baseline(name, rows)

    monkeypatch.setattr(baseline_stages, "fit_baseline", fit)
    return calls


def test_a_baseline_is_fitted_once_for_all_seeds_and_siblings_unless_it_is_seeded(shop, fits):
    rows = klmopd("train shop.yaml --seed 1 --seed 2 --jobs 1 --baseline recent").rows
    assert set(rows["arm"]) & set(BASELINES) == {"popular", "recent"}
    sibling = ["model.copy_history=false", "model.suggestions=null"]
    run_experiment("shop.yaml", baselines=["all"], seeds=[2], overrides=sibling)
    assert fits == [("popular", 0), ("recent", 1), ("recent", 2), ("frequent", 0)]
    timings = table("results/shop/timings.csv").query("stage == 'baseline'")
    assert timings.groupby("arm")["seconds"].agg(["size", "nunique"]).to_dict("index") == {
        "popular": {"size": 2, "nunique": 1},
        "recent": {"size": 2, "nunique": 2},
    }


def test_a_baseline_is_added_without_any_stored_model(trained, fits):
    klmopd("clean --all")
    Path("results/shop/records/seed-0/frequent.json").unlink()
    rows = klmopd("ablate shop.yaml --arm mopd --baseline frequent").rows
    assert "frequent" in set(rows["arm"])
    kinds = {path.name.partition("-")[0] for path in Path("results/.store").glob("*.*")}
    assert kinds == {"read", "statistics", "baseline"}


def test_a_baseline_that_meddles_with_torch_changes_no_model(trained, monkeypatch):
    def meddling(name, rows):
        torch.manual_seed(99)
        torch.set_num_threads(3)
        return fit_baseline(name, rows)

    monkeypatch.setattr(baseline_stages, "fit_baseline", meddling)
    klmopd("train shop.yaml --arm kl-mopd --arm mopd --out again")
    assert figures("again/shop") == figures("results/shop")
    assert torch.get_num_threads() == 1


def test_a_job_trains_its_models_first_while_another_holds_a_baseline(shop, fits, monkeypatch):
    models_at_fit, fit = [], baseline_stages.fit_baseline

    def noting(name, rows):
        models_at_fit.append(any(Path("results/.store").glob("distill-*")))
        return fit(name, rows)

    monkeypatch.setattr(baseline_stages, "fit_baseline", noting)
    monkeypatch.setattr(Store, "is_taken", lambda _, stage: "popular" in stage.label)
    klmopd("train shop.yaml --baseline frequent")
    assert (fits, models_at_fit) == ([("frequent", 0), ("popular", 0)], [False, True])


def test_a_lock_shows_as_held_only_while_it_is(tmp_path):
    with locked(tmp_path / "lock"):
        assert is_held(tmp_path / "lock")
    assert not is_held(tmp_path / "lock")


@pytest.mark.parametrize(
    ("own", "budget"),
    [
        ({}, (8, 12, 0.02)),  # two teachers of 2 * 16 rows and an arm of 2 * 12 make 88
        ({"batch_size": 44}, (2, 44, 0.02)),
        ({"steps": 3, "learning_rate": 0.5}, (3, 12, 0.5)),
    ],
)
def test_joint_sft_gets_the_rows_of_all_teachers_and_one_arm(shop, own, budget):
    write_shop(arms={"joint-sft": own}, distill={"steps": 2, "batch_size": 12})
    facts = klmopd("check shop.yaml").facts
    keys = ("steps", "batch_size", "learning_rate")
    assert tuple(float(facts[f"arms.joint-sft.{key}"]) for key in keys) == budget
    klmopd("train shop.yaml")
    rows = table("results/shop/timings.csv").set_index(["stage", "arm"])["requests"]
    assert rows["distill", "joint-sft"] == budget[0] * budget[1]


def rows_with_repeats(repeats):
    """1,000 rows, so 900 for training. A basket has its item twice, which is no repeat."""
    rows = [
        (f"u{user}", f"i{(user + day) % 40}", START + day * DAY + user, event, 1)
        for day in range(10)
        for user in range(50)
        for event in ("view", "buy")
    ]
    log = pd.DataFrame(rows, columns=shop_rows().columns)
    for user in range(repeats):
        log.loc[100 + 2 * user, "item"] = f"i{user}"
    log.loc[900:949, "item"] = list(log["item"][:50])  # the test window does not count
    return log


@pytest.mark.parametrize(
    ("repeats", "given", "expected"),
    [(8, "auto", "true"), (9, "auto", "false"), (8, "false", "false"), (9, "true", "true")],
)
def test_auto_excludes_seen_items_where_under_1_percent_of_rows_repeat(
    shop, repeats, given, expected
):
    write_shop(rows=rows_with_repeats(repeats))
    facts = klmopd(f"check shop.yaml --set evaluation.exclude_seen={given}").facts
    assert float(facts["share of training rows that repeat an item"]) == repeats / 900
    assert facts["evaluation.exclude_seen"] == expected


def test_no_system_then_lists_a_seen_item_and_serving_follows_unless_told_otherwise(shop):
    log = rows_with_repeats(0)
    write_shop(rows=log)
    metrics = klmopd("train shop.yaml --export model").rows
    manifest = json.loads(Path("results/shop/experiment.json").read_text())
    assert manifest["settings"]["evaluation"]["exclude_seen"] is True
    diagnostics = table("results/shop/diagnostics.csv")
    for quantity in ("repeat_slots", "recall/item/repeated"):
        rows = diagnostics[diagnostics["quantity"] == quantity]
        assert (set(rows["arm"]), set(rows["value"])) == (set(metrics["arm"]), {0})

    def has_seen(lists):
        return not lists.merge(log, on=["user", "item"]).empty

    assert not has_seen(klmopd("recommend shop.yaml -k 20").rows)
    assert has_seen(klmopd("recommend shop.yaml -k 20 --no-exclude-seen").rows)
    model = load_model("model", "cpu")
    assert not has_seen(model.recommend(log, 20))
    assert has_seen(model.recommend(log, 20, exclude_seen=False))
