"""The behaviours planted in the simulated shop, read back from its log alone."""

import math

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.data.simulator import simulate
from klmopd_cli.spec.data import Simulation
from tests.tiny import quick

DAY, NEW_YEAR = 86_400, pd.Timestamp("2024-01-01").timestamp()


def log_of(**settings):
    return simulate(Simulation(**settings)).to_pandas().sort_values("time", kind="stable")


@pytest.fixture(scope="module")
def log():
    """With the event and the time of the same user's previous row for the same item."""
    log = log_of(seed=7)
    before = log.groupby(["user", "item"])[["event", "time"]].shift()
    return log.assign(previous=before.event.fillna("none"), wait=(log.time - before.time) / DAY)


def test_clicks_explore_new_items(log):
    assert (log[log.event == "view"].previous == "none").mean() > 0.9


def test_a_cart_follows_a_view_and_most_are_abandoned(log):
    carts, checkouts = log[log.event == "cart"], log.query("event == 'buy' and previous == 'cart'")
    assert (carts.previous == "view").mean() > 0.99
    assert len(checkouts) / len(carts) == pytest.approx(0.4, abs=0.05)
    assert checkouts.wait.median() == pytest.approx(2 * math.log(2), abs=0.2)  # exponential


def test_staples_are_bought_again_at_steady_intervals(log):
    buys = log[log.event == "buy"]
    waits = buys.groupby(["user", "item"]).time.diff().dropna() / DAY
    assert 0.25 < len(waits) / len(buys) < 0.5
    assert waits.between(0.8 * 90 / 6, 1.2 * 90 / 3).mean() > 0.8


def test_revenue_comes_from_carts_replenishment_and_dear_new_items(log):
    buys = log[log.event == "buy"]
    revenue = (buys.price * buys.quantity).groupby(buys.previous).sum()
    assert (revenue[["cart", "buy", "none"]] > 0.08 * revenue.sum()).all()
    assert (
        buys[buys.previous == "none"].price.median()
        > 2 * log.query("event == 'view'").price.median()
    )


def test_the_rows_grow_with_the_users_alone(log):
    for other, factor in ((log_of(users=4800), 2), (log_of(days=900), 1)):
        assert len(other) == pytest.approx(factor * len(log), rel=0.1)


@quick
@given(st.integers(1, 60), st.integers(8, 40), st.integers(1, 30), st.integers(0, 99))
def test_a_shop_of_any_size_stays_within_its_settings(users, items, days, seed):
    log = log_of(users=users, items=items, days=days, seed=seed)
    assert log.user.between(0, users - 1).all()
    assert log["item"].between(0, items - 1).all()
    assert log.time.between(NEW_YEAR, NEW_YEAR + days * DAY).all()
    assert (log.price * log.quantity > 0).all()
