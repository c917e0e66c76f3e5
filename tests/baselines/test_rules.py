from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from klmopd_cli.baselines import requests
from klmopd_cli.baselines.fitting import TrainingRows, fit_baseline
from klmopd_cli.data.split import Split, split_log
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.metrics import metric_rows
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_content import ItemContent
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.ingest.log_reader import read_log
from klmopd_cli.spec.loading import load_spec
from tests import tiny
from tests.tiny import HOUR, Row

RULES = ("popular", "recent", "frequent")
SPECS = Path(__file__).parents[3] / "shared" / "specs"
ITEMS = ["10", "9", "007", "7", "B", "a", "é", "z"]
LEAST = [Row("a", 0, "a"), Row("a", 1, "a"), Row("a", 5, "9")]


def eval_set_of(split):
    return EvalSet.of(split, ItemIndex.of(split), 10**6)


def rank_by_rule(split, rule, k=30, exclude_seen=False):
    scored, past = eval_set_of(split), Histories(split.past, ItemIndex.of(split))
    role = split.role[split.is_training]
    statistics = SimpleNamespace(content=ItemContent.none(len(past.item_index)))  # all they read
    ranker = fit_baseline(rule, TrainingRows(past, role, statistics, None, k, exclude_seen, 0))
    return scored.ranks_in(ranker.top_k(scored.histories, scored.ends, k, exclude_seen))


def plain_ranks(rows, rule, test_start, min_count=1, exclude_seen=False):
    count = Counter(row.item for row in rows if row.hour < test_start)
    popular = sorted((i for i in count if count[i] >= min_count), key=lambda i: (-count[i], i))
    for target in sorted(rows):
        history = sorted(r for r in rows if r.user == target.user and r.hour < target.hour)
        if target.hour < test_start or not history:
            continue
        newest, often = {r.item: r.hour for r in history}, Counter(r.item for r in history)
        recent = sorted(newest, key=lambda i: (-newest[i], -count[i], i))
        own = {"recent": recent, "frequent": sorted(recent, key=lambda i: -often[i])}.get(rule, [])
        listed = own + [item for item in popular if item not in own]
        if exclude_seen:
            listed = [item for item in listed if item not in newest]
        yield listed.index(target.item) + 1 if target.item in listed else 0


@settings(tiny.quick, max_examples=60)
@given(tiny.logs("abc", ITEMS, LEAST), st.integers(1, 2), st.integers(1, 9), st.booleans())
def test_each_rule_ranks_as_its_written_out_list_does(rows, min_count, k, exclude_seen):
    split = Split.by_time(tiny.log_of(rows), (2 * HOUR, 5 * HOUR), min_count)
    for rule in RULES:
        found = rank_by_rule(split, rule, k, exclude_seen)
        assert found.tolist() == [
            r if r <= k else 0 for r in plain_ranks(rows, rule, 5, min_count, exclude_seen)
        ]


def test_ranks_are_the_same_when_the_requests_come_in_chunks(monkeypatch):
    monkeypatch.setattr(requests, "CHUNK_ENTRIES", 20)
    shop = tiny.shop()
    found = rank_by_rule(shop.split, "frequent")
    assert found.tolist() == list(plain_ranks(tiny.ROWS, "frequent", tiny.TEST))


@pytest.mark.skipif(not SPECS.is_dir(), reason=f"the real logs' specs are not in {SPECS}")
@pytest.mark.parametrize(
    ("name", "sizes", "figures"),
    [
        ("taobao", (357_412, 35_603, 33_280), [0.009666, 0.152236, 0.152174, 0.095771]),
        ("online-retail", (397_924, 35_486, 1_557), [0.059118, 0.253616, 0.266146, 0.114966]),
        ("kuairand", (101_150, 9_492, 9_374), [0.084951, 0.060728, 0.060728, 0.018977]),
    ],
)
def test_the_rules_match_an_independent_implementation_on_real_logs(name, sizes, figures):
    spec = load_spec(str(SPECS / f"{name}.yaml"))
    split = split_log(read_log(spec.data, spec.objectives)[0], spec)
    eval_set, joint = eval_set_of(split), {}
    assert (len(split.log), len(eval_set.rows), len(eval_set.ends)) == sizes
    for rule in RULES:
        rank, importance = rank_by_rule(split, rule), dict.fromkeys(spec.objectives, 1)
        rows = metric_rows(rank, eval_set.weight, {}, importance, [20])
        joint |= {(rule, row[1]): round(row[3], 6) for row in rows if row[0] == "joint"}
    assert [*(joint[rule, "recall"] for rule in RULES), joint["recent", "ndcg"]] == figures
