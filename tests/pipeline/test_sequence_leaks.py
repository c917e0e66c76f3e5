"""Under leave-one-out, neither the targets nor the items' numbers reach a model."""

import random
from pathlib import Path

import numpy as np
import yaml

from tests.cli.driving import SPEC, klmopd
from tests.pipeline.test_protocol import fitted


def write_sequences(sequences, **sections):
    lines = (" ".join(map(str, [user, *items])) for user, items in enumerate(sequences))
    Path("sequences.txt").write_text("\n".join(lines) + "\n")
    spec = {key: yaml.safe_load(SPEC)[key] for key in ("tokenizer", "model", "pretrain")}
    data = {"preset": "sequences", "path": "sequences.txt", "split": "leave-one-out"}
    spec |= {"data": data, "evaluation": {"beam": 10, "cutoffs": [10]}}
    spec |= {"arms": {"joint-sft": {"steps": 3}}}
    Path("next.yaml").write_text(yaml.safe_dump(spec | sections))


def renumbered(sequences, numbers):
    return [[numbers[item] for item in items] for items in sequences]


def recalls(rows):
    return rows.query("metric == 'recall' and objective == 'joint'").groupby("arm")["value"].mean()


def test_with_the_same_items_other_targets_change_no_bit_of_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chance = random.Random(0)
    sequences = [chance.sample(range(40), chance.randint(5, 8)) for _ in range(60)]
    sequences[0][-1] = 40  # an item of no training row
    write_sequences(sequences)
    klmopd("train next.yaml")
    others = sequences[1:] + sequences[:1]
    write_sequences([own[:-2] + other[:-3:-1] for own, other in zip(sequences, others, strict=True)])
    klmopd("train next.yaml --out replaced")
    assert fitted("replaced") == fitted("results") != {}


def test_numbers_in_order_of_first_appearance_give_no_more_than_random_ones(tmp_path, monkeypatch):
    """Every target is one above the item before it, and is in no other row."""
    monkeypatch.chdir(tmp_path)
    sequences = [list(range(1000 + 5 * user, 1005 + 5 * user)) for user in range(300)]
    shuffled = dict(zip(range(1000, 2500), np.random.default_rng(0).permutation(1500), strict=True))
    for each in (sequences, renumbered(sequences, shuffled)):
        write_sequences(each, tokenizer={"steps": 3, "batch_size": 32})
        # By chance, 10 of the 600 items with no row hit 1 user in 60.
        assert recalls(klmopd("train next.yaml").rows).max() < 3 / 60
