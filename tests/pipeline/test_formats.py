"""Every release opens, reports on and recommends from the folders of earlier ones."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from klmopd_cli import load_model
from klmopd_cli.pipeline.examples import example_lists
from klmopd_cli.results.schema import COLUMNS
from klmopd_cli.spec import sizing
from klmopd_cli.store.versions import FORMAT, STAGE_VERSIONS
from tests.cli.driving import klmopd, table
from tests.pipeline.make_fixture import FIXTURES, SERVED, make_fixture


@pytest.fixture(params=["fresh", *(f"format-{number}" for number in range(1, FORMAT + 1))])
def folder(request, tmp_path, monkeypatch):
    if request.param == "fresh":
        make_fixture(tmp_path / "copy")
    elif FIXTURES.exists():
        shutil.copytree(FIXTURES / request.param, tmp_path / "copy")
    else:
        pytest.skip("no release has been made: python -m tests.pipeline.make_fixture")
    monkeypatch.chdir(tmp_path / "copy")


def test_a_stored_folder_reports_and_recommends_as_it_did(folder):
    def means(rows):
        return rows.set_index(["arm", "objective", "metric", "k"])["mean"].to_dict()

    assert means(klmopd("report").rows) == pytest.approx(means(table("report.csv")))
    assert set(klmopd("storage").rows["experiment"]) == {"shop"}
    for source, arm in SERVED.items():
        command = f"recommend --model {source} --arm {arm} --histories events.csv -k 16"
        # By item, since another processor may round two close scores into another order.
        both = pd.merge(klmopd(command).rows, table(f"{arm}.csv"), on=["user", "item"])
        assert len(both) == len(table(f"{arm}.csv"))
        assert list(both["score_x"]) == pytest.approx(list(both["score_y"]), abs=1e-3)


def test_a_stored_model_is_served_by_its_own_spec_and_by_no_other(folder):
    served = "recommend shop.yaml --arm mopd --histories events.csv -k 16"
    both = pd.merge(klmopd(served).rows, table("mopd.csv"), on=["user", "item"])
    assert len(both) == len(table("mopd.csv"))
    assert list(both["score_x"]) == pytest.approx(list(both["score_y"]), abs=1e-3)
    for change in ("distill.learning_rate=0.3", "data.ignore_events=cart"):
        refused = klmopd(f"{served} --set name=shop --set {change}", code=2)
        assert "other data or settings" in refused.err


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_released_folder_is_set_aside_whole_and_is_still_found(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES / release, tmp_path / "copy"))
    served = "recommend shop.yaml --arm mopd --histories events.csv"
    metrics, lists = table("results/shop/metrics.csv"), klmopd(served).out
    Path("lists.csv").write_text("request,rank,item\n0,1,i1\n")
    assert "is from another release" in klmopd("score shop.yaml lists.csv").err
    (aside,) = Path("results").glob("shop@*")
    assert table(aside / "metrics.csv").equals(metrics.assign(experiment=aside.name))
    assert set(klmopd(f"report {aside}").rows["arm"]) == set(metrics["arm"])
    assert klmopd(served).out == lists
    with pytest.raises(ValueError, match="no records of lists"):
        example_lists(aside, 1)


@pytest.mark.parametrize("release", ["format-1", "format-2"])
def test_a_released_model_keeps_seen_items_though_its_log_has_few_repeats(
    release, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(FIXTURES / release, tmp_path / "copy"))
    monkeypatch.setattr(sizing, "RARE_REPEATS", 1.1)
    assert klmopd("check shop.yaml").facts["evaluation.exclude_seen"] == "true"
    assert len(klmopd("recommend shop.yaml --arm mopd -k 16").rows) == len(table("mopd.csv"))


def test_an_upgraded_export_is_not_upgraded_again(folder):
    load_model("model", "cpu").export(Path("again"))
    lists = [load_model(name, "cpu").recommend("events.csv") for name in ("model", "again")]
    pd.testing.assert_frame_equal(*lists)


def test_the_manual_names_the_format_every_stage_and_every_table():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text()
    assert f"version **{FORMAT}**" in page
    assert [stage for stage in STAGE_VERSIONS if f"| `{stage}` |" not in page] == []
    for name, columns in COLUMNS.items():
        assert f"| `{name}.csv` | `{','.join(['experiment', *columns])}" in page
