"""The parts of the package import one way, and the light commands stay light."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import klmopd_cli

PACKAGE = Path(klmopd_cli.__file__).parent
# Each part imports only from those after it.
PARTS = [
    *("cli", "report", "pipeline", "serving", "results", "store", "baselines", "evaluation"),
    *("training", "distill", "models", "semantic_ids", "engine", "batching", "features", "ingest"),
    *("data", "spec"),
]


def imported_parts(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{file} has a relative import"
            start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(start + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "klmopd_cli" and name[1:])


def test_every_part_has_a_place_in_the_order():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(PARTS)


@pytest.mark.parametrize("part", PARTS)
def test_a_part_imports_only_from_those_below_it(part):
    above = PARTS[: PARTS.index(part)]
    files = (PACKAGE / part).rglob("*.py")
    assert [(f.name, other) for f in files for other in imported_parts(f) if other in above] == []


def test_help_is_light_and_commands_that_run_no_model_never_import_torch(trained):
    script = """
import sys
from klmopd_cli.cli.main import run
assert run(["--help"]) == run(["train", "--help"]) == run(["--version"]) == 0
assert not {"torch", "pandas", "numpy"} & set(sys.modules)
for command in ("report", "check shop.yaml", "init events.csv", "storage", "clean --all"):
    assert run(command.split()) == 0 and "torch" not in sys.modules, command
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
