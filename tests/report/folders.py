"""Made-up result files, in the forms that the other commands write."""

import hashlib
import json

import numpy as np
import pandas as pd

from klmopd_cli.spec.systems import ARMS, BASELINES, reference_systems

HEADER = "experiment,seed,arm,objective,metric,k,value,window,fingerprint\n"
COLUMNS = {
    "metrics": HEADER.strip(),
    "calibration": "experiment,seed,teacher,position,discrepancy,weight,prefixes",
    "timings": "experiment,seed,stage,arm,seconds,requests",
    "curves": "experiment,seed,stage,arm,step,quantity,value",
    "user_groups": "experiment,seed,arm,objective,group,hits,weight",
    "diagnostics": "experiment,seed,arm,objective,quantity,value",
}
FRONT_COLUMNS = {
    "front": "experiment,seed,arm,share,objective,metric,k,value",
    "front_groups": "experiment,seed,arm,share,objective,group,hits,weight",
}


def metrics_text(scores, name="shop", window="test", fingerprint="f1"):
    """Joint Recall@20 alone. `scores` gives each system's values, by seed; None skips a seed."""
    return HEADER + "".join(
        f"{name},{seed},{arm},joint,recall,20,{value},{window},{fingerprint}\n"
        for arm, values in scores.items()
        for seed, value in enumerate(values)
        if value is not None
    )


def words(text):
    return " ".join(text.split())


def write_table(folder, stem, rows):
    columns = (COLUMNS | FRONT_COLUMNS)[stem].split(",")
    frame = pd.DataFrame([(folder.name, *row) for row in rows], columns=columns)
    frame.to_csv(folder / f"{stem}.csv", index=False, lineterminator="\n")


def write_users(folder, seeds, **objectives):
    """Each objective has every system's hits, and the scored weight, by group of users."""
    rows = [
        (seed, name, objective, group, *figures)
        for objective, (hits, weight) in objectives.items()
        for name in hits
        for seed in range(seeds)
        for group, figures in enumerate(zip(hits[name], weight, strict=True))
    ]
    write_table(folder, "user_groups", rows)


def write_manifest(
    folder, digest="d1", importance=None, window="test", catalogue=500, maths=None, **sections
):
    importance = importance or {"click": 1, "buy": 1}
    settings = {
        "objectives": {name: {"importance": value} for name, value in importance.items()},
        "model": {"backbone": "compact", "copy_history": True},
        "evaluation": {"window": window},
    }
    data = {"label": "events.csv", "simulated": False, "digest": digest, "catalogue": catalogue}
    manifest = {"format": 1, "fingerprint": "f1", "data": data, "settings": settings | sections}
    if maths:
        manifest |= {"format": 2, "maths": maths}
    (folder / "experiment.json").write_text(json.dumps(manifest))


def write_small(folder, scores, window="test", **manifest):
    folder.mkdir(parents=True)
    (folder / "metrics.csv").write_text(metrics_text(scores, folder.name, window))
    write_manifest(folder, window=window, **manifest)
    return folder


def write_full(folder, arms=ARMS, objectives=("click", "interest", "revenue"), seeds=3, groups=16):
    """Every file of an experiment's folder."""
    rng = np.random.default_rng(0)
    rows = {stem: [] for stem in COLUMNS}
    names = [*arms, *reference_systems(list(objectives))]
    for seed in range(seeds):
        for stage in ("read", "tokenize", "calibrate"):
            rows["timings"].append((seed, stage, "", 2.0, 0))
        for position in (1, 2, 3):
            for name, share in zip(objectives, rng.dirichlet([9] * len(objectives)), strict=True):
                rows["calibration"].append((seed, name, position, share / position, share, 512))
        for rank, arm in enumerate(names):
            noise = 0 if arm in BASELINES else rng.normal(0, 0.001, len(objectives))
            recall = np.linspace(0.2, 0.1, len(objectives)) - 0.002 * rank + noise
            values = dict(zip(objectives, recall, strict=True)) | {"joint": recall.mean()}
            for objective, value in values.items():
                for metric, factor in (("recall", 1), ("ndcg", 0.6), ("recall_new", 0.2)):
                    for k in (10, 20):
                        figure = value * factor * k / 20
                        rows["metrics"].append(
                            (seed, arm, objective, metric, k, figure, "test", "f1")
                        )
            for objective in objectives:
                hits = rng.dirichlet([200] * groups) * values[objective] * 100 * groups
                rows["user_groups"] += [
                    (seed, arm, objective, *row, 100) for row in enumerate(hits)
                ]
            rows["timings"].append((seed, "evaluate", arm, 1.0, 100))
            for quantity in ("recall/item/new", "share/item/new", "coverage", "repeat_slots"):
                rows["diagnostics"].append((seed, arm, "joint", quantity, values["joint"]))
            if arm in BASELINES:
                rows["timings"].append((seed, "baseline", arm, 7.0, 100))
            else:
                _add_training(rows, seed, arm, objectives, 1 + rank / 20)
    folder.mkdir(parents=True)
    digests = {}
    for stem in COLUMNS:
        write_table(folder, stem, rows[stem])
        content = (folder / f"{stem}.csv").read_bytes()
        digests[f"{stem}.csv"] = ["0" * 64, hashlib.sha256(content).hexdigest()]
    (folder / "checksums.json").write_text(json.dumps(digests))
    run = {"started": "2026-01-01T10:00", "command": "klmopd ablate", "versions": {"torch": "2.13"}}
    (folder / "runs.jsonl").write_text(json.dumps(run | {"device": "cpu", "threads": 2}) + "\n")
    write_manifest(folder, importance=dict.fromkeys(objectives, 1))
    return folder


def _add_training(rows, seed, arm, objectives, level):
    stage = "pretrain" if arm == "initial" else "teacher" if "teacher-" in arm else "distill"
    rows["timings"].append((seed, stage, arm, {"pretrain": 20, "teacher": 3}.get(stage, 5), 100))
    divergences = [f"kl/{name}" for name in objectives] if stage == "distill" else []
    for step in (10, 20, 30):
        for quantity in ("loss", *(divergences if arm != "joint-sft" else ())):
            rows["curves"].append((seed, stage, arm, step, quantity, level / step**0.5))
    for quantity in divergences:
        rows["curves"].append((seed, "evaluate", arm, 0, quantity, level / 10 + seed / 100))
    for position in (1, 2, 3):
        quantity = f"prefix_recall/{position}"
        rows["curves"].append((seed, "evaluate", arm, 0, quantity, 0.9 / position / level**0.2))
