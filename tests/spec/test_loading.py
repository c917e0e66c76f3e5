import io
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.errors import InputError
from klmopd_cli.spec.data import DataSpec
from klmopd_cli.spec.experiment import Spec, is_experiment_name, safe_name
from klmopd_cli.spec.loading import DEFAULT_SPEC, load_spec
from klmopd_cli.spec.presets import PRESETS

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
DATA = "data: {path: log.csv, columns: {user: u, item: i, time: t}}\n"
MINIMAL = DATA + "objectives: {b: {}, a: {weight: w}}\n"


@pytest.fixture
def load(tmp_path):
    def load(text, *overrides, name="shop.yaml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return load_spec(str(tmp_path / name), overrides)

    return load


def test_a_minimal_spec_takes_its_name_and_paths_from_its_file(load, tmp_path):
    spec = load("\ufeff" + MINIMAL + "tokenizer: {ids: ../ids.csv}\npretrain:\n")
    assert (spec.name, list(spec.objectives)) == ("shop", ["a", "b"])
    assert spec.data.path == tmp_path / "log.csv"
    assert spec.tokenizer.ids == tmp_path.parent / "ids.csv"


def test_paths_from_set_and_standard_input_are_relative_to_the_current_folder(load, monkeypatch):
    assert load(MINIMAL, "data.path=new.csv").data.path == Path.cwd() / "new.csv"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(MINIMAL.encode())))
    assert load_spec("-").data.path == Path.cwd() / "log.csv"


def test_scalars_are_read_by_the_type_of_their_key(load):
    spec = load(
        DATA + "name: 007\nobjectives: {no: {events: [007, ON]}, b: {}}\n"
        "distill: {learning_rate: 1e-3}\nmodel: {copy_history: false}"
    )
    assert (spec.name, spec.objectives["no"].events) == ("007", ("007", "on"))
    assert (spec.distill.learning_rate, spec.model.copy_history) == (0.001, False)


def test_aliases_and_merges_share_settings_without_tying_them(load):
    text = MINIMAL + "pretrain: &s {steps: 5}\nteachers: *s\ndistill: {<<: *s, batch_size: 2}"
    spec = load(text, "teachers.steps=9")
    assert (spec.pretrain.steps, spec.teachers.steps, spec.distill.steps) == (5, 9, 5)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(12))
REFUSALS = [
    (MINIMAL + "seeds: 1\nseeds: 2", "line 4: seeds is repeated"),
    (MINIMAL + "distil: {steps: 1}", "distil: unknown key; the nearest is distill"),
    (MINIMAL + "arms: {mopd: {step: 1}}", "arms.mopd.step: unknown key; the nearest is steps"),
    (MINIMAL.replace("user:", "usr:"), "data.columns.usr: unknown key; the nearest is user"),
    ("data: [{pth: a}]", "data.files.0.pth: unknown key; the nearest is path"),
    (MINIMAL + "arms: {mpod: {}}", "no arm 'mpod'"),
    (MINIMAL + "evaluation: {beam: 10}", "cutoff 20 is above the beam width 10"),
    (MINIMAL + "distill: {learning_rate: nan}", "distill.learning_rate"),
    (MINIMAL + "distill: {steps: true}", "distill.steps: should be a valid integer"),
    (MINIMAL + "distill: 5", "distill: should be a section"),
    (DATA + "objectives: {}", "one or more"),
    (DATA + "objectives: {a: {}, Joint: {}}", "cannot name an objective"),
    (DATA + "objectives: {a: {}, A: {}}", "differ only in case"),
    (DATA, "objectives: missing"),
    ("data: {preset: tabao, path: a}", "there are taobao"),
    ("data: {preset: taobao}", "needs path"),
    ("data: {preset: taobao, path: a, ignore_events: pv}", "objectives.click selects"),
    ("data: {preset: taobao, path: 's3://bucket/a'}", "not a path"),
    ("data: {simulate: {}, path: a}", "path cannot go with it"),
    ("data: {simulate: {}, split: [70, 20, 20]}", "add up to 100"),
    ("data: [1", "not valid YAML"),
    ("", "is not a spec"),
    ("name: !!python/object/apply:os.getcwd []", "remove the YAML tag"),
    ("#" * 300_000, "at most 256 KB"),
    ("a: " + "[" * 5000, "nested more than 16"),
    ("a: &a [*a]", "aliases"),
    (BOMB, "aliases"),
]


@pytest.mark.parametrize(("text", "message"), REFUSALS, ids=[each[1] for each in REFUSALS])
def test_a_bad_spec_is_refused_in_one_line(load, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        load(text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize("name", ["../x", "[bold]x", "<b>x</b>", "=1+1", "a_b%", "a@b", "a\\n", ""])
def test_unsafe_names_are_refused(load, name):
    with pytest.raises(InputError, match="cannot name an experiment"):
        load(MINIMAL + f'name: "{name}"')
    with pytest.raises(InputError, match="cannot name an objective"):
        load(DATA + f'objectives: {{a: {{}}, "{name}": {{}}}}')


def test_reference_is_reserved_but_any_file_gives_a_default_name(load):
    with pytest.raises(InputError, match="cannot name an experiment"):
        load(MINIMAL + "name: reference")
    assert load(MINIMAL, name="reference.yaml").name == "experiment-reference"
    assert load(MINIMAL, name="=my shop (1).yaml").name == "my-shop-1"


@settings(derandomize=True, max_examples=100, database=None)
@given(st.text())
def test_any_text_can_be_made_a_name(text):
    assert is_experiment_name(safe_name(text))


def test_overrides_show_in_the_name_whatever_their_order(load):
    overrides = ["seeds=2", "distill.steps=50"]
    assert load(MINIMAL, *overrides) == load(MINIMAL, *reversed(overrides))
    assert load(MINIMAL, *overrides).name == "shop+distill.steps=50+seeds=2"
    assert load(MINIMAL, *overrides, "name=mine").name == "mine"


def test_distinct_overrides_give_distinct_names_that_load_again(load):
    paths = ["a/b", "a_b", "a b", "A_b", "a+b", "x" * 200, "x" * 201, "é" * 100]
    specs = [load(MINIMAL, f"data.path={path}") for path in paths]
    assert len({spec.name.lower() for spec in specs}) == len(paths)
    assert all(load(spec.model_dump_json()) == spec for spec in specs)


def test_overrides_reach_presets_lists_and_arms_in_files(load):
    spec = load(
        "data: {preset: taobao, path: a}",
        "objectives.click.importance=3",
        "evaluation.cutoffs=[5, 7]",
        "arms.my/arm.py:loss.steps=4",
        "data.start=null",
    )
    assert (spec.objectives["click"].events, spec.objectives["click"].importance) == (("pv",), 3)
    assert (spec.evaluation.cutoffs, spec.arms["my/arm.py:loss"].steps) == ((5, 7), 4)
    assert Spec.model_validate(spec.model_dump(mode="json")).data.start is None


@pytest.mark.parametrize("overrides", [["seeds"], ["a..b=1"], ["name.x=1"], ["seeds=1", "seeds=2"]])
def test_malformed_overrides_are_refused(overrides):
    with pytest.raises(InputError, match="--set"):
        load_spec(None, overrides)


@pytest.mark.parametrize("path", sorted(EXPERIMENTS.glob("*.yaml")), ids=lambda path: path.stem)
def test_each_experiment_loads_and_survives_being_saved(load, path):
    spec = load_spec(str(path))
    assert Spec.model_validate(spec.model_dump(mode="json")) == spec
    assert load(spec.model_dump_json()) == spec


def test_the_commented_copy_is_the_packaged_default():
    assert (EXPERIMENTS / "simulated-shop.yaml").read_text() == DEFAULT_SPEC.read_text()
    assert "simulated" in load_spec(None).data.label


def test_the_manual_lists_every_data_key_and_preset():
    manual = (EXPERIMENTS.parent / "docs" / "data.md").read_text(encoding="utf-8")
    assert [
        name for name in [*DataSpec.model_fields, *PRESETS] if f"| `{name}` |" not in manual
    ] == []
