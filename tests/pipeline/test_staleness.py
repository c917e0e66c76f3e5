"""A change redoes exactly the stages that depend on it."""

import json
import os
import shutil
from pathlib import Path

import pytest
from pydantic import BaseModel

from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.training import ArmSpec
from klmopd_cli.store.versions import STAGE_VERSIONS
from tests.cli.driving import START, klmopd, shop_rows, stored, table, write_shop

# Each set holds the stages that follow from the one it is named after.
SCORING = {"evaluate"}
DISTILLING = SCORING | {"distill", "final-kl"}
CALIBRATING = DISTILLING | {"calibrate"}
TEACHING = CALIBRATING | {"teacher"}
PRETRAINING = TEACHING | {"pretrain"}
TOKENIZING = PRETRAINING | {"tokenize"}
BASELINES = {"baseline"}
SPLITTING = TOKENIZING | BASELINES | {"statistics"}
READING = SPLITTING | {"read"}
BUDGET = {"steps": 4, "batch_size": 20, "learning_rate": 0.05}

CHANGES = {
    "name=other": set(),
    "seeds=1": set(),
    f"data.start={START + 100_000}": READING,
    f"data.end={START + 2_400_000}": READING,
    "data.ignore_events=cart": READING,
    "data.sample_users=0.8": READING,
    "data.missing=i3": READING,
    "data.columns.user=item data.columns.item=user": READING,
    "data.time_format=milliseconds": READING,
    "data.min_item_count=12": SPLITTING,
    "data.split=[60,20,20]": SPLITTING,
    "data.min_user_count=14": SPLITTING,
    "data.items={'numbers':['price']}": SPLITTING,
    "objectives.click.events=[view,cart]": READING,
    "objectives.click.weight=price": READING,
    "objectives.click.importance=3": DISTILLING | BASELINES,
    "tokenizer.levels=3": TOKENIZING,
    "tokenizer.codebook_size=9": TOKENIZING,
    **{f"tokenizer.{key}={value * 2}": TOKENIZING for key, value in BUDGET.items()},
    "model.copy_history=false model.suggestions=null": PRETRAINING | {"statistics"},
    **dict.fromkeys(
        (
            f"model.{change}"
            for change in (
                *("backbone=tiger", "width=12", "encoder_layers=2", "decoder_layers=2", "heads=1"),
                *("head_size=6", "feed_forward=12", "dropout=0.3", "max_history=3"),
                *("max_copies=2", "suggestions=2"),
            )
        ),
        PRETRAINING,
    ),
    **{f"pretrain.{key}={value}": PRETRAINING for key, value in BUDGET.items()},
    **{f"teachers.{key}={value}": TEACHING for key, value in BUDGET.items()},
    "teachers.max_passes=0.1": TEACHING,
    "teachers.model={'width':12}": PRETRAINING,
    "distill.rollouts=2": DISTILLING,
    "calibration.requests=20": CALIBRATING,
    **{f"distill.{key}={value}": DISTILLING for key, value in BUDGET.items()},
    **{f"arms.kl-mopd.{key}={value}": DISTILLING for key, value in BUDGET.items()},
    **{f"arms.joint-sft.{key}={value}": DISTILLING for key, value in BUDGET.items()},
    "arms.trust-mopd-style.gamma=3": DISTILLING,
    "arms.smopd-style.rollouts=2": DISTILLING,
    "evaluation.beam=5": SCORING,
    "evaluation.cutoffs=[2,5]": set(),
    "evaluation.cutoffs=[2]": BASELINES,
    "evaluation.exclude_seen=true": SCORING | BASELINES,
    "evaluation.window=validation": SPLITTING,
    "evaluation.max_requests=30": SCORING | BASELINES,
    "compute.micro_batch=7": PRETRAINING,
    "compute.search_batch=7": SCORING,
}
# These say where the rows lie and in what form, so each comes with a way to write them.
SAME_ROWS = {
    "data.columns.order=line": lambda log: log.assign(line=0).to_csv("events.csv", index=False),
    "data.path=copy.csv": lambda log: log.to_csv("copy.csv", index=False),
    "data.columns.time=ts data.columns.event=action": lambda log: log.rename(
        columns={"time": "ts", "event": "action"}
    ).to_csv("events.csv", index=False),
    "data.header=[user,item,time,event,price]": lambda log: log.to_csv(
        "events.csv", index=False, header=False
    ),
    "data.encoding=utf-16": lambda log: log.to_csv("events.csv", index=False, encoding="utf-16"),
    "data.decimal=,": lambda log: log.astype({"price": float}).to_csv(
        "events.csv", index=False, sep=";", decimal=","
    ),
    "data.path=log.xlsx data.sheet=rows": lambda log: log.to_excel("log.xlsx", sheet_name="rows"),
    "data.path=log.jsonl data.nested=rows": lambda log: Path("log.jsonl").write_text(
        json.dumps({"rows": log.to_dict("records")})
    ),
    "data.path=null data.files=[{'path':'a.csv'}]": lambda log: log.to_csv("a.csv", index=False),
}
REFUSED = [
    "data.event=view",
    "data.preset=absent",
    "data.simulate.users=50",
    "tokenizer.text_model=x",
    "data.k_core=13",  # this shop has no such core
]
SUPPLIED = {"tokenizer.ids", "tokenizer.embeddings"}


def options(change):
    return "".join(f' --set "{each}"' for each in change.split())


def run_with(change, arm="kl-mopd"):
    """The printed rows, and the stages that were computed."""
    before = stored()
    rows = klmopd(f"train shop.yaml --arm {arm}{options(change)}").rows
    return rows, {name.rpartition("-")[0] for name, _ in stored().items() - before.items()}


def keys_of(section, prefix=""):
    for name, value in section:
        if isinstance(value, BaseModel):
            yield from keys_of(value, f"{prefix}{name}.")
        else:
            yield prefix + name


def test_the_walk_covers_every_key(shop):
    spec = load_spec("shop.yaml")
    keys = {*keys_of(spec), *keys_of(spec.objectives["click"], "objectives.")}
    keys |= {*keys_of(ArmSpec(), "arms.")}
    keys = {key for key in keys if not key.startswith(("refresh.", "tuning."))}  # not for `train`
    walked = set(SUPPLIED)
    for change in (*CHANGES, *SAME_ROWS, *REFUSED):
        for parts in (each.partition("=")[0].split(".") for each in change.split()):
            walked.add(".".join(parts[::2] if parts[0] in ("arms", "objectives") else parts))
    assert keys - walked == {"arms", "objectives", "data.simulate"}  # their own keys are walked


@pytest.mark.parametrize("change", CHANGES)
def test_a_key_redoes_exactly_the_stages_that_depend_on_it(trained, change):
    arm = change.split(".")[1] if change.startswith("arms.") else "kl-mopd"
    arm = arm.replace("joint-sft", "kl-mopd")  # it is trained beside every arm
    usual, _ = run_with("", arm)
    rows, redone = run_with(change, arm)
    assert redone == CHANGES[change]
    is_cosmetic = change in ("name=other", "seeds=1")
    assert (set(rows["fingerprint"]) == set(usual["fingerprint"])) == is_cosmetic
    assert set(rows["experiment"]) != {"shop"}


@pytest.mark.parametrize("change", SAME_ROWS)
def test_the_same_rows_in_another_form_are_only_read_again(trained, change):
    usual, _ = run_with("")
    SAME_ROWS[change](shop_rows())
    rows, redone = run_with(change + " name=shop")
    assert redone == {"read"}
    assert rows.equals(usual)


@pytest.mark.parametrize("change", REFUSED)
def test_a_key_that_does_not_suit_the_data_is_refused(trained, change):
    said = klmopd(f"train shop.yaml{options(change)}", code=2).err
    assert change.split(".")[1].partition("=")[0] in said


@pytest.mark.parametrize("key", sorted(SUPPLIED))
def test_a_supplied_file_counts_by_its_content(trained, key):
    write_shop(tokenizer={key.partition(".")[2]: "own.csv"})
    for step, expected in ((1, TOKENIZING), (1, set()), (7, TOKENIZING)):
        rows = "".join(f"i{n},{n * step % 30 // 6},{n * step % 6}\n" for n in range(30))
        Path("own.csv").write_text("item,a,b\n" + rows)
        assert run_with("")[1] == expected


def test_arms_that_ignore_the_calibration_are_not_redone_and_would_come_out_the_same(trained):
    def curves(out):
        return table(f"{out}/other/curves.csv").query("stage == 'distill'").to_csv()

    command = "ablate shop.yaml --all"
    klmopd(command)
    before = stored()
    command += " --set calibration.requests=20 --set name=other"
    klmopd(command)
    assert sum(name.startswith("distill") for name in stored().keys() - before.keys()) == 5
    klmopd(f"{command} --out fresh")
    assert curves("results") == curves("fresh")


@pytest.mark.parametrize(
    ("row", "expected"),
    [(0, READING), (-1, SCORING | BASELINES | {"read"})],
    ids=["early", "test-window"],
)
def test_a_changed_log_of_the_same_size_and_date_is_noticed(trained, row, expected):
    was, log = Path("events.csv").stat(), shop_rows()
    item = log["item"].iloc[row]
    log.loc[log.index[row], "item"] = item[:-1] + str((int(item[-1]) + 1) % 10)
    write_shop(rows=log)
    os.utime("events.csv", ns=(was.st_atime_ns, was.st_mtime_ns))
    assert Path("events.csv").stat().st_size == was.st_size
    assert run_with("")[1] == expected
    assert len(list(Path("results").glob("shop@*"))) == 1


def test_a_new_release_keeps_older_rows_apart_and_still_serves_their_models(trained, monkeypatch):
    old_rows, old_lists = run_with("")[0], klmopd("recommend shop.yaml").out
    shutil.copy("results/shop/metrics.csv", "old.csv")
    monkeypatch.setitem(STAGE_VERSIONS, "distill", STAGE_VERSIONS["distill"] + 1)
    rows, redone = run_with("")
    assert redone == {"distill"}  # it came out the same, so later stages had nothing to redo
    assert set(rows["fingerprint"]).isdisjoint(old_rows["fingerprint"])
    assert "mopd" not in set(table("results/shop/metrics.csv")["arm"])
    (older,) = Path("results").glob("shop@*")
    assert list(table(older / "metrics.csv")["value"]) == list(table("old.csv")["value"])
    assert set(klmopd("report").rows["experiment"]) == {"shop", older.name}
    assert klmopd(f"recommend --model {older} --histories events.csv").out == old_lists


@pytest.mark.parametrize("key", ["users=61", "items=31", "days=31", "seed=1"])
def test_each_key_of_the_simulator_gives_another_log(shop, key):
    write_shop(data={"simulate": {"users": 60, "items": 30, "days": 30}})
    klmopd("calibrate shop.yaml")
    before = stored()
    klmopd(f"calibrate shop.yaml --set data.simulate.{key}")
    assert len(stored()) == 2 * len(before)
