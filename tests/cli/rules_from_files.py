"""Writes the lists of `popular` and `recent` from the files of `klmopd requests`, without klmopd.

python rules_from_files.py FOLDER K
"""

import sys
from pathlib import Path

import pandas as pd

folder, k = Path(sys.argv[1]), int(sys.argv[2])
train, requests, histories = (
    pd.read_parquet(folder / f"{name}.parquet") for name in ("train", "requests", "histories")
)
counts = train["item"].value_counts().to_dict()
popular = sorted(counts, key=lambda item: (-counts[item], item))
rows_of = {}
for user, time, item in zip(histories["user"], histories["time"], histories["item"], strict=True):
    rows_of.setdefault(user, []).append((time, item))

lists = {"popular": [], "recent": []}
for request, user, now in requests.itertuples(index=False):
    newest = {item: time.value for time, item in sorted(rows_of[user]) if time < now}
    own = sorted(newest, key=lambda item: (-newest[item], -counts.get(item, 0), item))
    top = popular[: k + len(own)]  # still k long if the seen items are removed
    recent = own + [item for item in top if item not in newest]
    for name, items in (("popular", top), ("recent", recent)):
        lists[name] += [(request, rank, item) for rank, item in enumerate(items, 1)]
for name, rows in lists.items():
    frame = pd.DataFrame(rows, columns=["request", "rank", "item"])
    frame.to_csv(folder / f"my-{name}.csv", index=False)
