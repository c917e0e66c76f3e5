import re
import shutil
from pathlib import Path

import pytest

from tests.cli.driving import REFERENCE_SYSTEMS, klmopd, stored, table

PAGE = (Path(__file__).parents[2] / "docs/own-arm.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
ARM = "my_loss.py:early_first"


def losses(arm):
    curves = table("results/shop/curves.csv")
    return list(curves[(curves["arm"] == arm) & (curves["quantity"] == "loss")]["value"])


def test_the_documented_loss_is_compared_with_mopd_and_can_be_served(trained):
    Path("my_loss.py").write_text(EXAMPLE)
    rows = klmopd(f"ablate shop.yaml --arm {ARM}").rows
    assert set(rows["arm"]) == {ARM} | REFERENCE_SYSTEMS
    assert set(klmopd(f"report --arm {ARM}").rows["baseline"]) == {"mopd"}
    assert len(klmopd(f"recommend shop.yaml --arm {ARM}").rows) == 40 * 10


def test_every_documented_field_has_its_documented_shape(trained):
    sizes = {"request": 12, "teacher": 2, "position": 3, "token": 8 + 1}
    fields = re.findall(r"^\| `([\w.]+)` \| `\[(.*?)\]`", PAGE, re.MULTILINE)
    checks = "".join(
        f"    assert list(r.{name}.shape) == {[sizes[axis] for axis in axes.split(', ')]}\n"
        for name, axes in fields
    )
    Path("probe.py").write_text(f"def loss(r):\n{checks}    return r.reverse_kl.mean()\n")
    assert len(fields) == 9
    klmopd("train shop.yaml --arm probe.py:loss --set tokenizer.levels=3 --final")


@pytest.mark.parametrize("ending", ["", ".mean()"])
def test_equal_weights_written_by_hand_train_as_mopd_does(trained, ending):
    Path("equal.py").write_text(
        "def loss(r):\n"
        "    kl = (r.student.exp() * (r.student - r.teachers)).sum(3)\n"
        f"    return kl.mean(0).sum(1){ending}\n"
    )
    klmopd("train shop.yaml --arm equal.py:loss")
    assert losses("equal.py:loss") == pytest.approx(losses("mopd"), rel=1e-3)


def test_an_edit_reruns_that_arm_alone_and_keeps_its_earlier_rows(trained):
    command = f"train shop.yaml --arm {ARM} --arm mopd"
    Path("my_loss.py").write_text(EXAMPLE)
    first, first_losses, before = klmopd(command).out, losses(ARM), stored()

    Path("my_loss.py").write_text(EXAMPLE.replace("0.5 **", "0.1 **"))
    kept = re.search(r"earlier rows are now (\S+)", klmopd(command).err)[1]
    redone = sorted(name.rpartition("-")[0] for name, _ in stored().items() - before.items())
    assert redone == ["distill", "evaluate", "final-kl"]
    assert losses(kept) == first_losses != losses(ARM)

    Path("my_loss.py").write_text(EXAMPLE)
    before = stored()
    assert klmopd(command).out == first
    assert stored() == before


def test_a_loss_that_prints_and_draws_repeats_and_leaves_stdout_to_the_results(trained):
    Path("noisy.py").write_text(
        "import torch\nprint('loading')\n"
        "def loss(r):\n    print('step')\n    return r.reverse_kl.mean() * torch.rand(())\n"
    )
    shutil.copytree("results", "untouched")
    outcome = klmopd("train shop.yaml --arm noisy.py:loss")
    assert outcome.out.startswith("experiment,")
    assert "loading\n" in outcome.err and "step\n" in outcome.err
    first = losses("noisy.py:loss")
    shutil.rmtree("results")
    Path("untouched").rename("results")
    klmopd("train shop.yaml --arm noisy.py:loss")
    assert losses("noisy.py:loss") == first


@pytest.mark.parametrize(
    ("source", "code", "message"),
    [
        ("def loss(r:", 2, "SyntaxError"),
        ("def other(r): ...", 2, "defines no function 'loss'"),
        ("import sys; sys.exit(0)", 2, "line 1: SystemExit"),
        ("def loss(r):\n    return r.teacher", 1, "line 2: AttributeError"),
        ("def loss(r):\n    return r.student", 1, "one loss per request"),
        ("def loss(r):\n    return r.teachers.mean()", 1, "no gradient"),
        (
            "def loss(r):\n    return r.student.mean() * float('nan')",
            1,
            "NaN or infinite at step 1",
        ),
    ],
)
def test_a_faulty_loss_is_named_and_leaves_no_result(trained, source, code, message):
    Path("bad.py").write_text(source)
    before = Path("results/shop/metrics.csv").read_bytes(), stored()
    said = klmopd("train shop.yaml --arm bad.py:loss", code=code).err
    assert message in said and "bad.py" in said
    assert (Path("results/shop/metrics.csv").read_bytes(), stored()) == before
