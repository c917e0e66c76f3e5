"""A tiny shop, and the real command run on it in this process."""

import csv
import io
import random
import resource
import shlex
import sys
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pandas as pd
import yaml

from klmopd_cli.cli.main import run
from klmopd_cli.spec.systems import BASELINES, SYSTEMS

DEFAULT_BASELINES = {name for name in BASELINES if SYSTEMS[name].by_default}
REFERENCE_SYSTEMS = {"initial", "teacher-click", "teacher-revenue", "joint-sft", *DEFAULT_BASELINES}
SPEC = """
data:
  path: events.csv
  columns: {user: user, item: item, time: time, event: event}
objectives:
  click: {events: [view]}
  revenue: {events: [buy], weight: [price]}
tokenizer: {levels: 2, codebook_size: 8, steps: 3, batch_size: 32}
model: {width: 8, heads: 2, encoder_layers: 1, decoder_layers: 1, max_history: 6, suggestions: 4}
pretrain: {steps: 3, batch_size: 24}
teachers: {steps: 2, batch_size: 16, learning_rate: 0.02}
calibration: {requests: 32}
distill: {steps: 2, batch_size: 12, learning_rate: 0.02}
evaluation: {beam: 8, cutoffs: [3, 5]}
"""
START, DAY = 1_700_000_000, 86_400


def shop_rows(users=40, items=30, visits=12):
    """Each user keeps to a few items. A fifth of the visits put two rows at one time."""
    chance, rows = random.Random(0), []
    for user in range(users):
        for second in chance.sample(range(30 * DAY), visits):
            for _ in range(1 + (chance.random() < 0.2)):
                item = (user + int(chance.expovariate(0.3))) % items
                event = chance.choices(["view", "buy", "cart"], [5, 3, 2])[0]
                rows.append((f"u{user}", f"i{item}", START + second, event, 1 + item % 7))
    frame = pd.DataFrame(rows, columns=["user", "item", "time", "event", "price"])
    return frame.sort_values("time", kind="stable", ignore_index=True)


def write_shop(folder=Path(), rows=None, **sections):
    """Each of `sections` replaces that section of the spec."""
    (shop_rows() if rows is None else rows).to_csv(folder / "events.csv", index=False)
    (folder / "shop.yaml").write_text(yaml.safe_dump(yaml.safe_load(SPEC) | sections))
    return folder


def table(source):
    """CSV from a path or a stream, with IDs as text and numbers in full."""
    text = {"user": str, "item": str, "fingerprint": str}
    exact = {"value": float, "score": float}
    return pd.read_csv(source, dtype=text, converters=exact, keep_default_na=False)


class Outcome(NamedTuple):
    out: str
    err: str

    @property
    def rows(self):
        return table(io.StringIO(self.out))

    @property
    def facts(self):
        return dict(csv.reader(io.StringIO(self.out)))


def klmopd(command, stdin="", code=0):
    """Fails unless the command exits with `code`."""
    source, out, err = (
        io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", write_through=True)
        for text in (stdin, "", "")
    )
    with mock.patch("sys.stdin", source), redirect_stdout(out), redirect_stderr(err):
        found = run(shlex.split(command))
    if torch := sys.modules.get("torch"):
        torch.set_flush_denormal(False)  # the command set it for a process that we still need
    outcome = Outcome(out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert found == code, outcome.err
    return outcome


@contextmanager
def full_disk(room):
    """Writes past `room` bytes of a file really fail."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def contents(folder):
    """Every file's bytes, but for the list of runs."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(f.relative_to(folder)): f.read_bytes() for f in files if f.name != "runs.jsonl"}


def stored(out="results"):
    """The stage files. A file that is written again gets another value."""
    files = Path(out, ".store").glob("*.safetensors")
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def figures(folder):
    """All that a run must repeat: its tables, without the timings and the names."""
    names = ("metrics", "calibration", "curves", "user_groups", "diagnostics", "code_usage")
    frames = {name: table(Path(folder, f"{name}.csv")) for name in names}
    return {name: frame.drop(columns="experiment").to_csv() for name, frame in frames.items()}
