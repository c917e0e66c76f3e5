"""The simulated product table, beside the log of the same shop."""

import pytest

from klmopd_cli.data.products import products
from klmopd_cli.data.simulator import simulate
from klmopd_cli.spec.data import Simulation


@pytest.fixture(scope="module")
def rows():
    log, table = (make(Simulation(seed=7)).to_pandas() for make in (simulate, products))
    return log.merge(table, "left", "item", suffixes=("", "_listed"), validate="m:1")


def test_an_item_has_its_logs_price_and_no_row_before_its_launch(rows):
    assert (rows.price == rows.price_listed.fillna(rows.price)).all()
    assert (rows.time >= rows.launched.astype("datetime64[s]").astype("int64")).all()
    assert (rows.drop_duplicates("item").launched.dt.year == 2024).mean() == pytest.approx(0.1, 0.3)


def test_a_visits_views_share_a_category_but_for_the_tables_mistakes(rows):
    views = rows[rows.event == "view"].dropna(subset="category").sort_values(["user", "time"])
    in_visit = (views.user.diff() == 0) & (views.time.diff() < 200)
    right = 0.9 + 0.1 / 16  # a tenth are filed at random among 16 categories
    agreeing = (views.category == views.category.shift())[in_visit].mean()
    assert agreeing == pytest.approx(right**2, abs=0.05)


def test_brands_differ_in_price(rows):
    medians = rows.drop_duplicates("item").groupby("brand").price.median()
    assert medians.max() > 3 * medians.min()
