import pytest

from klmopd_cli.baselines import als, reranker, sasrec


@pytest.fixture(autouse=True)
def small_budgets(monkeypatch):
    monkeypatch.setattr(reranker, "MIN_HITS", 100)
    monkeypatch.setitem(reranker.TREES, "max_iter", 25)
    monkeypatch.setitem(reranker.TREES, "learning_rate", 0.3)
    monkeypatch.setattr(als, "CHOICES", {"factors": (8,), "regularisation": (3,)})
    monkeypatch.setattr(als, "ITERATIONS", 3)
    monkeypatch.setattr(sasrec, "MAX_EPOCHS", 3)
    monkeypatch.setattr(sasrec, "BATCH_ROWS", 128)
    monkeypatch.setattr(sasrec, "NEGATIVES", 16)
    monkeypatch.setattr(sasrec, "LENGTH", 6)
