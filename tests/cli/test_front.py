"""`ablate --front` on a tiny shop."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from klmopd_cli import run_experiment
from klmopd_cli.results.folder import ExperimentFolder
from tests.cli.driving import klmopd, stored, table, write_shop

SCORE = ["arm", "objective", "metric", "k"]


def weights_of(name):
    """By system and share: the digests of its model, and of all that it came from."""
    return {
        (record["row"], record.get("share")): {*record["lineage"].values()}
        for _, record in ExperimentFolder(Path("results", name)).records()
    }


def test_a_front_reuses_the_teachers_and_the_main_models_and_resumes(trained):
    before, command = stored(), "ablate shop.yaml --front --arm kl-mopd --arm mopd"
    assert "whether kl-mopd lies above the front of joint-sft" in " ".join(
        klmopd(command).err.split()
    )
    made = Counter(name.rpartition("-")[0] for name in stored().keys() - before.keys())
    assert made == {"distill": 3 * 4, "evaluate": 3 * 4}

    path = Path("results/shop/front.csv")
    content, front = path.read_text(), table(path)
    assert content.startswith("experiment,seed,arm,share,objective,metric,k,value\n")
    assert front["share"].unique().tolist() == [0.1, 0.3, 0.5, 0.7, 0.9]
    middle = front[front["share"] == 0.5].set_index(SCORE)["value"]
    assert middle.equals(table("results/shop/metrics.csv").set_index(SCORE)["value"][middle.index])

    after = stored()
    shutil.rmtree("results/shop/records/seed-0/share-0.7")
    klmopd(command)
    assert path.read_text() == content and stored() == after


def test_a_point_is_the_model_of_that_importance_scored_under_the_specs(shop):
    def objectives(buy, cart, view):
        importance = {"buy": buy, "cart": cart, "view": view}
        return {name: {"events": [name], "importance": each} for name, each in importance.items()}

    write_shop(objectives=objectives(12, 1, 3))
    run_experiment("shop.yaml", front=True)
    # Half for the first objective leaves an eighth and three eighths for the rest.
    write_shop(objectives=objectives(4, 1, 3), name="leaning")
    run_experiment("shop.yaml")
    for arm in ("kl-mopd", "joint-sft"):
        assert weights_of("shop")[arm, 0.5] == weights_of("leaning")[arm, None]
        assert weights_of("shop")[arm, 0.5] != weights_of("shop")[arm, None]

    front = table("results/shop/front.csv").query("metric == 'recall'")
    recall = front.pivot(index=["arm", "share", "k"], columns="objective", values="value")
    expected = (12 * recall["buy"] + recall["cart"] + 3 * recall["view"]) / 16
    assert recall["joint"].tolist() == pytest.approx(expected.tolist())
