"""Each mishap gets a message that names its cause, and leaves earlier results whole."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from tests.cli.driving import contents, figures, full_disk, klmopd, stored, table

BOTH = "train shop.yaml --arm kl-mopd --arm mopd"
ANOTHER_ARM = "train shop.yaml --arm forward-kl"


def cut_short(content):
    return content[: len(content) // 2]


def altered(content):
    return content[:-3] + bytes([content[-3] ^ 1]) + content[-2:]


@pytest.mark.parametrize("harm", [cut_short, altered])
@pytest.mark.parametrize("stage", ["read", "tokenize", "pretrain", "calibrate"])
def test_a_damaged_stage_file_is_named_and_made_again(trained, stage, harm):
    (path,) = Path("results/.store").glob(f"{stage}-*")
    arrays = safetensors.numpy.load_file(path)
    path.write_bytes(harm(path.read_bytes()))
    assert f"{path} is damaged" in klmopd(f"{ANOTHER_ARM} --quiet").err
    np.testing.assert_equal(safetensors.numpy.load_file(path), arrays)
    assert {"kl-mopd", "mopd", "forward-kl"} < set(table("results/shop/metrics.csv")["arm"])


def test_a_damaged_model_is_never_served(trained):
    klmopd("train shop.yaml --export model")
    for path in [Path("model/model.safetensors"), *Path("results/.store").glob("distill-*")]:
        path.write_bytes(altered(path.read_bytes()))
    for source in ("--model model --histories events.csv", "shop.yaml"):
        outcome = klmopd(f"recommend {source}", code=1)
        assert "is damaged" in outcome.err and "klmopd train" in outcome.err
        assert outcome.out == ""


@pytest.mark.parametrize("harm", [cut_short, lambda text: text.replace(b"0.", b"1.", 1)])
@pytest.mark.parametrize("name", ["experiment.json", "records/seed-0/mopd.json"])
def test_a_damaged_record_or_manifest_is_restored(trained, name, harm):
    before, path = contents("results/shop"), Path("results/shop", name)
    path.write_bytes(harm(path.read_bytes()))
    assert f"{path} is damaged" in klmopd(BOTH).err
    after = contents("results/shop")
    assert {**after, "checksums.json": 0} == {**before, "checksums.json": 0}


def test_a_results_file_saved_from_a_spreadsheet_is_kept_and_made_again(trained):
    path = Path("results/shop/metrics.csv")
    original = path.read_bytes()
    table(path).round(2).to_csv(path, index=False, sep=";", decimal=",")
    saved = path.read_bytes()
    assert "saved from a spreadsheet" in klmopd("report", code=2).err
    assert "saved from a spreadsheet" in klmopd("train shop.yaml --quiet").err
    assert path.read_bytes() == original
    assert [kept.read_bytes() for kept in path.parent.glob("edited-*")] == [saved]


@pytest.mark.parametrize("change", ["", "--set name=shop --set distill.steps=2"])
def test_results_that_were_copied_without_their_records_are_kept(trained, change):
    original = Path("results/shop/metrics.csv").read_bytes()
    shutil.rmtree("results/shop/records")
    assert "has no records folder" in klmopd(f"train shop.yaml {change}").err
    kept = Path("results").glob("*/earlier-*-metrics.csv")
    assert [path.read_bytes() for path in kept] == [original]


@pytest.mark.parametrize("name", ["experiment.json", "records/seed-0/kl-mopd.json"])
@pytest.mark.parametrize("command", [BOTH, "recommend shop.yaml"])
def test_a_newer_format_is_refused_and_left_alone(trained, name, command):
    path = Path("results/shop", name)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    before = contents("results")
    assert "format version 99" in klmopd(command, code=2).err
    assert contents("results") == before


@pytest.mark.parametrize("room", [100, 8_000], ids=["no-room", "no-room-for-a-model"])
def test_a_full_disk_stops_the_run_and_the_same_command_carries_on(trained, room):
    before = figures("results/shop")
    with full_disk(room):
        said = klmopd(ANOTHER_ARM, code=1).err
    assert "cannot write results/" in said and "File too large" in said
    assert figures("results/shop") == before
    assert not list(Path("results").glob("*/.[ut]*"))
    assert "forward-kl" in set(klmopd(ANOTHER_ARM).rows["arm"])


def test_a_read_only_folder_is_refused_for_training_and_still_reports_and_serves(trained):
    commands = ("report", "recommend shop.yaml", "storage")
    expected, user = [klmopd(command).out for command in commands], os.geteuid()
    with tempfile.TemporaryDirectory() as place:
        shutil.copytree(trained, place, dirs_exist_ok=True)
        os.chdir(place)
        for path in [Path(), *Path().rglob("*")]:
            path.chmod(0o555)
        os.seteuid(user or 65534)  # root would write anyway
        try:
            refusal = klmopd(ANOTHER_ARM, code=2).err
            found = [klmopd(command).out for command in commands]
        finally:
            os.seteuid(user)
            os.chdir(trained)
    assert "cannot write in results: Permission denied" in refusal
    assert found == expected


@pytest.mark.parametrize("allocate", [torch.empty, np.empty], ids=["torch", "numpy"])
def test_running_out_of_memory_names_the_keys_that_help(trained, monkeypatch, allocate):
    monkeypatch.setattr("klmopd_cli.training.distillation.sample_ids", lambda *_: allocate(2**55))
    before = contents("results/shop")
    assert "out of memory" in (said := klmopd(ANOTHER_ARM, code=1).err)
    assert "compute.micro_batch" in said
    assert contents("results/shop") == before


def test_a_loss_that_turns_nan_names_its_stage_and_stores_nothing(trained):
    before = stored(), contents("results/shop")
    said = klmopd("train shop.yaml --set pretrain.learning_rate=1e30 --set name=wild", code=1).err
    assert "pretraining: the loss or its gradient turned NaN or infinite at step 2" in said
    assert (stored(), contents("results/shop")) == before
    assert not list(Path("results/wild").rglob("*.csv"))
