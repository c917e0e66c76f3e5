import re
from pathlib import Path

import yaml

from klmopd_cli.spec.loading import load_spec
from klmopd_cli.spec.sizing import Sizes, resolve
from klmopd_cli.spec.training import ArmSpec

PAGE = (Path(__file__).parents[2] / "docs" / "spec.md").read_text(encoding="utf-8")
DOCUMENTED = dict(re.findall(r"^\| `([\w.]+)` \| ?(.*?) ?\|", PAGE.split("## Budgets")[0], re.M))
USUAL = Sizes(catalogue=5000, pretraining_rows=100_000, middle_rows=100_000, middle_requests=50_000)


def defaults():
    settings = resolve(load_spec(None), USUAL).model_dump(mode="json")
    settings["arms"] = {f"NAME.{key}": None for key in ArmSpec.model_fields}
    flat = {key: settings.pop(key) for key in ("name", "seeds")}
    del settings["data"], settings["objectives"]
    return flat | {
        f"{part}.{key}": settings[part][key] for part in settings for key in settings[part]
    }


def test_the_table_of_keys_lists_every_key_with_its_default():
    actual = defaults()
    assert set(DOCUMENTED) == set(actual)
    derived = ("by size", "auto")
    stated = {
        key: text for key, text in DOCUMENTED.items() if text not in derived and key != "name"
    }
    assert {key: yaml.safe_load(text) for key, text in stated.items()} == {
        key: actual[key] for key in stated
    }


def test_the_table_of_budgets_gives_the_default_steps():
    actual = defaults()
    budgets = re.findall(r"^\| `(\w+)` \| `([\d,]+) \* n \*\* ([\d.]+)`", PAGE, re.M)
    assert len(budgets) == 4
    for stage, taken, growth in budgets:
        n = 2 if stage == "tokenizer" else 1
        rows = int(taken.replace(",", "")) * n ** float(growth)
        assert actual[f"{stage}.steps"] == round(rows / actual[f"{stage}.batch_size"])
