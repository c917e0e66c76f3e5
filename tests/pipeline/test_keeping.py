"""Results are never mixed and never lost, and their folder can be moved and tidied."""

import json
import ntpath
import os
import shutil
from pathlib import Path

import yaml

from klmopd_cli.training import supervised
from tests.cli.driving import contents, figures, klmopd, stored, table, write_shop

BOTH = "train shop.yaml --arm kl-mopd --arm mopd"


def test_set_makes_a_sibling_that_shows_the_override(trained):
    before = contents("results/shop")
    rows = klmopd("train shop.yaml --set distill.steps=1").rows
    assert set(rows["experiment"]) == {"shop+distill.steps=1"}
    assert Path("results/shop+distill.steps=1/metrics.csv").exists()
    assert contents("results/shop") == before


def test_a_changed_spec_sets_earlier_results_aside_and_undoing_it_brings_them_back(trained):
    before, earlier = contents("results/shop"), figures("results/shop")
    write_shop(evaluation={"beam": 8, "cutoffs": [4]})
    said = klmopd("train shop.yaml --quiet").err
    (aside,) = Path("results").glob("shop@*")
    assert f"It is kept in {aside}" in said
    assert figures(aside) == earlier
    assert set(table(aside / "metrics.csv")["experiment"]) == {aside.name}
    assert set(table("results/shop/metrics.csv")["k"]) == {4}

    write_shop()
    assert "again named shop" in klmopd(BOTH).err
    assert contents("results/shop")["metrics.csv"] == before["metrics.csv"]
    (aside,) = Path("results").glob("shop@*")
    assert set(table(aside / "metrics.csv")["k"]) == {4}


def test_validation_results_never_join_test_results(trained):
    klmopd("train shop.yaml --set evaluation.window=validation --set name=shop")
    files = Path("results").glob("*/metrics.csv")
    assert sorted(list(set(table(file)["window"])) for file in files) == [["test"], ["validation"]]


def test_an_arm_of_rebuilt_teachers_is_never_paired_with_arms_of_the_old_ones(trained, monkeypatch):
    klmopd(f"{BOTH} --seeds 2")
    earlier, items = figures("results/shop"), contents("results/shop/items")
    klmopd("clean --all")
    # Another device rounds differently; a slightly different step size stands in for it.
    adam = supervised.adam
    monkeypatch.setattr(supervised, "adam", lambda model, rate: adam(model, rate * 1.001))
    outcome = klmopd("ablate shop.yaml --arm forward-kl --seeds 2 --quiet")
    assert "came out differently" in outcome.err
    (aside,) = Path("results").glob("shop@*")
    assert (figures(aside), contents(aside / "items")) == (earlier, items)
    assert outcome.out == Path("results/shop/metrics.csv").read_text()
    klmopd("ablate shop.yaml --arm forward-kl --seeds 2 --out fresh")
    assert figures("results/shop") == figures("fresh/shop")


def test_records_copied_from_other_settings_are_refused(trained):
    klmopd("train shop.yaml --seed 1 --set name=other --set distill.steps=1")
    before = Path("results/shop/metrics.csv").read_bytes()
    shutil.copytree("results/other/records/seed-1", "results/shop/records/seed-1")
    assert "seed-1 was copied from" in klmopd(BOTH, code=2).err
    assert Path("results/shop/metrics.csv").read_bytes() == before


def test_storage_accounts_for_every_byte(trained):
    rows = klmopd("storage").rows.set_index("kind")
    assert rows["bytes"].sum() == sum(path.stat().st_size for path in _files("results"))
    assert rows.loc["teacher", "files"] == 2
    assert "total" in klmopd("storage --format table").out


def test_clean_frees_the_models_and_train_rebuilds_them_under_the_same_results(trained):
    before, lists = contents("results/shop"), klmopd("recommend shop.yaml").out
    klmopd("clean --all")
    assert (stored(), contents("results/shop")) == ({}, before)
    klmopd("ablate shop.yaml --arm mopd")
    assert [name.partition("-")[0] for name in stored()] == ["read"]
    assert "has been deleted; run: klmopd train" in klmopd("recommend shop.yaml", code=2).err
    klmopd("train shop.yaml")
    assert klmopd("recommend shop.yaml").out == lists
    assert contents("results/shop") == before


def test_cleaning_one_experiment_spares_what_another_uses(trained):
    before = stored()
    klmopd("train shop.yaml --set name=other --set distill.steps=1")
    assert "(shared)" in set(klmopd("storage").rows["experiment"])
    klmopd("clean results/other")
    assert stored() == before


def test_clean_removes_what_killed_jobs_left_but_not_what_is_being_written(trained):
    old, young = (Path("results/.store/.unfinished-" + digit * 32) for digit in "ab")
    old.write_text("x"), young.write_text("x")
    os.utime(old, (0, 0))
    klmopd("clean shop")
    assert (old.exists(), young.exists()) == (False, True)


def test_a_moved_folder_holds_no_absolute_path_and_repeats_nothing(trained):
    klmopd("train shop.yaml --export model")
    assert not [path for path in _files(".") if str(trained.parent).encode() in path.read_bytes()]
    assert (
        json.loads(Path("results/shop/experiment.json").read_text())["settings"]["data"]["path"]
        == "events.csv"
    )
    expected = klmopd(BOTH).out, klmopd("recommend shop.yaml").out
    Path("far/away").mkdir(parents=True)
    Path("results").rename("far/away/moved")
    before = stored("far/away/moved")
    moved = (klmopd(f"{c} --out far/away/moved").out for c in (BOTH, "recommend shop.yaml"))
    assert tuple(moved) == expected
    assert stored("far/away/moved") == before


def test_the_stored_spec_is_the_same_experiment(trained):
    before = stored()
    assert klmopd("train results/shop/spec.yaml").out == klmopd("train shop.yaml").out
    assert stored() == before


def test_a_log_on_another_drive_is_stored_by_its_full_path(trained, monkeypatch):
    def across_drives(path, start):
        return ntpath.relpath(f"D:{path}", f"C:{start}")

    monkeypatch.setattr("os.path.relpath", across_drives)
    klmopd("calibrate shop.yaml")
    stored_spec = yaml.safe_load(Path("results/shop/spec.yaml").read_text())
    assert stored_spec["data"]["path"] == str(trained / "events.csv")


def _files(folder):
    return [path for path in Path(folder).rglob("*") if path.is_file()]
