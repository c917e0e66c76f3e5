"""klmopd replaces, moves and deletes only what it wrote, and no better model unasked."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from klmopd_cli import load_model
from klmopd_cli.cli.main import run
from tests.cli.driving import (
    DAY,
    contents,
    figures,
    full_disk,
    klmopd,
    shop_rows,
    stored,
    write_shop,
)
from tests.pipeline.make_fixture import FIXTURES

EXPORT = "train shop.yaml --export prod"
FOREIGN_MODEL = safetensors.numpy.save({"w": np.ones(3)}, {"format": "pt"})


def write_files(folder, files):
    for name, content in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(content)


@pytest.mark.parametrize(
    "files",
    [
        {"model.safetensors": FOREIGN_MODEL, "items.csv": b"sku,name\n"},
        {"model.safetensors": FOREIGN_MODEL},
        {"model.safetensors": b"version https://git-lfs"},
        {"items.csv": b"item,token_1,token_2\n"},
    ],
)
def test_an_export_onto_other_files_is_refused_before_training_even_if_forced(shop, files):
    write_files("prod", files)
    assert "klmopd did not write" in klmopd(f"{EXPORT} --force", code=2).err
    assert contents("prod") == files
    assert [name.partition("-")[0] for name in stored()] == ["read"]


def test_an_export_replaces_its_like_but_not_an_edited_item_table(trained):
    write_files("prod", {"README": b"mine"})
    klmopd(EXPORT)
    klmopd(f"{EXPORT} --arm mopd")
    assert load_model("prod").facts["arm"] == "mopd"
    with Path("prod/items.csv").open("a") as file:
        file.write("mine,1,2\n")
    before = contents("prod")
    assert "prod/items.csv" in klmopd(EXPORT, code=2).err
    assert contents("prod") == before and before["README"] == b"mine"


def test_an_export_that_was_cut_short_is_made_again(trained):
    klmopd(EXPORT)
    before = contents("prod")
    Path("prod/model.safetensors").write_bytes(before["model.safetensors"][:-9])
    klmopd(EXPORT)
    assert contents("prod") == before


def test_a_full_disk_leaves_the_earlier_export_whole(trained):
    klmopd(EXPORT)
    before, other = contents("prod"), load_model("results/shop", arm="mopd")
    with full_disk(2000), pytest.raises(RuntimeError, match="cannot write"):
        other.export(Path("prod"))
    assert contents("prod") == before


@pytest.mark.parametrize("version", [1, 2])
def test_exports_of_earlier_releases_are_ours_and_are_protected(tmp_path, monkeypatch, version):
    shutil.copytree(FIXTURES / f"format-{version}", tmp_path / "copy")
    monkeypatch.chdir(tmp_path / "copy")
    command = "train shop.yaml --export model"
    assert "--force" in klmopd(f"{command} --set evaluation.window=validation", code=2).err
    klmopd(f"{command} --final")
    assert load_model("model").facts["experiment"] == "shop+final"


def test_a_shipped_model_gives_way_to_one_with_less_data_only_when_forced(shop):
    klmopd(f"{EXPORT} --final")
    before, log = contents("prod"), shop_rows()
    log.assign(time=log["time"] + 99 * DAY).to_csv("later.csv", index=False)
    log.assign(item="other-" + log["item"]).to_csv("other.csv", index=False)
    log[1:].to_csv("fewer.csv", index=False)
    lesser = {
        "": "would lack those after",
        "--set evaluation.window=validation": "would lack those after",
        "--final --set data.end=2023-12-10": "would lack those after",
        "--set data.path=later.csv": "was trained with --final",
        "--final --set data.path=other.csv": "other items",
        "--final --set data.path=fewer.csv": f"from only {len(log) - 1}",
    }
    for options, cause in lesser.items():
        assert cause in klmopd(f"{EXPORT} {options}", code=2).err
    assert contents("prod") == before
    assert sorted(path.name for path in Path("results").iterdir()) == [".store", "shop+final"]
    klmopd(f"{EXPORT} --force")
    assert load_model("prod").facts["experiment"] == "shop"
    klmopd(f"{EXPORT} --final --set data.path=later.csv")


@pytest.mark.parametrize(
    "files",
    [
        {"shop/events.csv": b"user,item\n"},
        {"shop": b"a script"},
        {"shop/experiment.json": b'{"format": 1, "fingerprint": "x"}', "shop/runs.jsonl": b"{}\n"},
        {"shop/metrics.csv": b"epoch,loss\n", "shop/records/seed-0/a.json": b"[]"},
    ],
)
def test_a_name_that_the_user_has_taken_is_refused_and_nothing_moves(shop, files):
    write_files(".", files)
    before = contents(".")
    assert "is not an experiment's folder" in klmopd("train shop.yaml --out .", code=2).err
    assert contents(".") == before


def test_results_that_were_set_aside_do_not_displace_the_users_folder(trained):
    klmopd("calibrate shop.yaml --set name=shop --set distill.steps=1")
    shutil.rmtree("results/shop")
    write_files("results/shop", {"notes.txt": b"mine"})
    klmopd("calibrate shop.yaml", code=2)
    assert contents("results/shop") == {"notes.txt": b"mine"}


def test_the_users_files_stay_in_place_while_results_move_away_and_back(trained):
    mine = {"notes.txt": b"a", "items/names.csv": b"b", "logs/day.csv": b"c", ".git/HEAD": b"d"}
    write_files("results/shop", mine)
    earlier = figures("results/shop")
    write_shop(evaluation={"beam": 8, "cutoffs": [4]})
    klmopd("calibrate shop.yaml")
    (aside,) = Path("results").glob("shop@*")
    assert figures(aside) == earlier and not mine.keys() & contents(aside).keys()
    assert mine.items() <= contents("results/shop").items()
    write_files(aside, {"why.txt": b"e"})
    write_shop()
    klmopd("calibrate shop.yaml")
    assert figures("results/shop") == earlier
    assert mine.items() <= contents("results/shop").items()
    assert contents(aside) == {"why.txt": b"e"}


@pytest.mark.parametrize("name", ["spec.yaml", "items/seed-0.csv"])
def test_an_edited_spec_or_item_table_is_kept_when_it_is_written_again(trained, name):
    path = Path("results/shop", name)
    original = path.read_bytes()
    path.write_bytes(original + b"# mine\n")
    Path("results/shop/records/seed-0/calibration.json").unlink()
    assert f"{path} was edited" in klmopd("calibrate shop.yaml").err
    assert path.read_bytes() == original
    assert [kept.read_bytes() for kept in path.parent.glob("edited-*")] == [original + b"# mine\n"]


@pytest.mark.parametrize(("answer", "deletes"), [("y\n", True), ("n\n", False), ("\n", False)])
def test_clean_on_a_terminal_lists_what_would_go_and_asks(
    trained, monkeypatch, capsys, answer, deletes
):
    before, keyboard = stored(), io.StringIO(answer)
    keyboard.isatty = lambda: True
    monkeypatch.setattr("sys.stdin", keyboard)
    assert run(["clean"]) == 0
    assert f"shop: {len(before)} files" in capsys.readouterr().err
    assert stored() == ({} if deletes else before)


def test_clean_spares_every_file_that_only_resembles_ours(trained):
    names = [".store/read-me.txt", ".store/distill-best.safetensors", ".store/.tmp-notes"]
    names += ["shop/.unfinished-ideas", "thesis/.unfinished-" + "a" * 32, "thesis/experiment.json"]
    mine = dict.fromkeys(names, b"mine")
    write_files("results", mine)
    for name in names:
        os.utime(Path("results", name), (0, 0))
    klmopd("clean --all")
    assert mine.items() <= contents("results").items()
    assert list(stored()) == ["distill-best.safetensors"]
