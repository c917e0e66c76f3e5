"""A simulated shop: clicks explore, and revenue comes from carts, staples and dear items.

Its design was fixed on the teachers' scores alone, before any arm ran on it (docs/data.md).
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from klmopd_cli.spec.data import Simulation

OPENING = 1_704_067_200  # 2024-01-01, in Unix seconds
DAY = 86_400

# The catalogue.
CATEGORIES_PER_ROOT = 0.5  # times the root of the item count: a larger shop is wider and deeper
MEDIAN_PRICE = 20.0
PRICE_SPREAD = 0.4, 0.8  # of the log price: between categories, and within one
APPEAL_SPREAD = 1.0  # of the log appeal, so that a few items draw much of the demand
PERIODS, DRIFT = 12, 0.15  # fashions change: the log appeal takes so many steps of this size
LATE_SHARE = 0.1  # of items launch after the opening, so some have no training row

# The users.
FAVOURITE_SHARES = 0.55, 0.3, 0.15  # tastes are narrow: each user prefers three categories
STRAY_SHARE = 0.15  # of choices ignore them, as when buying a gift
ACTIVITY_SHAPE = 6  # of a gamma distribution, since some users come far more often than others

# Browsing. In each `PULL`, appeal is multiplied by the price to that power.
VISITS, VIEWS_PER_VISIT = 5.6, 3.4  # means: logs of shops have short histories
VIEW_SECONDS = 20, 180  # on one page
BROWSING_PULL = -0.8  # bargains draw clicks
SECOND_LOOK_CHANCE = 0.2  # people skip most of what they have already seen

# Buying.
CART_CHANCE = 0.12  # after a view, at the median price
CART_PULL = 0.4  # a dear item is put aside to think over
CART_SECONDS = 15  # after the view, and before the next one
CHECKOUT_CHANCE = 0.4  # most carts are abandoned
CHECKOUT_DAYS = 2.0  # the mean wait, so other visits often come between
STAPLES = 0.5  # a user's mean number of items that run out and are bought again
STAPLE_ORDERS = 3, 7  # 3 to 6 in the shop's life: over 90 days, monthly to fortnightly
STAPLE_JITTER = 0.2  # of the interval, as nobody reorders on the dot
PLANNED_PURCHASES = 1.6  # a user's mean: chosen elsewhere, and bought with no view in the log
PLANNED_PULL = 1.0  # it is dear things that people research
MULTIPACK_PRICE, MAX_EXTRA_UNITS = 4.0, 2  # at that price one extra unit is usual; cheaper, more


class Rows(NamedTuple):
    user: np.ndarray
    item: np.ndarray
    time: np.ndarray  # seconds since the opening

    def where(self, chosen: np.ndarray) -> "Rows":
        return Rows(self.user[chosen], self.item[chosen], self.time[chosen])


def simulate(settings: Simulation) -> pa.Table:
    """Views, carts and purchases, in the columns user, item, time, event, price and quantity."""
    return run_shop(Shop(settings))[0]


def run_shop(shop: "Shop") -> tuple[pa.Table, np.ndarray]:
    """The log, and the ID that each item has in it."""
    views = shop.views()
    carts = shop.carts(views)
    purchases = _joined(shop.checkouts(carts), shop.replenishments(), shop.planned_purchases())
    rows = _joined(views, carts, purchases)
    event = np.repeat([0, 1, 2], [len(each.user) for each in (views, carts, purchases)])
    price = shop.price[rows.item]
    extra_units = shop.random.poisson(np.minimum(MULTIPACK_PRICE / price, MAX_EXTRA_UNITS))
    sku = shop.random.permutation(len(shop.price))  # so that an ID gives nothing away
    columns = {
        "user": rows.user,
        "item": sku[rows.item],
        "time": OPENING + rows.time.astype(np.int64),
        "event": pa.array(["view", "cart", "buy"]).take(event),
        "price": price,
        "quantity": np.where(event == 2, 1 + extra_units, 1),
    }
    return pa.table(columns).filter(rows.time < shop.life), sku


def _joined(*parts: Rows) -> Rows:
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))


class Shop:
    """A catalogue and its users. Each public method draws the rows of one behaviour."""

    def __init__(self, settings: Simulation) -> None:
        self.random = random = np.random.default_rng(settings.seed)
        self.life, items = settings.days * DAY, settings.items
        self.categories = max(2, round(CATEGORIES_PER_ROOT * items**0.5))
        self.category = category = np.arange(items) * self.categories // items  # [item]
        self.first_item = np.searchsorted(category, np.arange(self.categories + 1))  # [category]
        between, within = PRICE_SPREAD
        level = MEDIAN_PRICE * random.lognormal(0, between, self.categories)
        self.price = np.ceil(100 * level[category] * random.lognormal(0, within, items)) / 100

        drift = random.normal(0, DRIFT, (PERIODS, items)).cumsum(axis=0)
        self.appeal = np.exp(drift + random.normal(0, APPEAL_SPREAD, items))
        launch = np.where(random.random(items) < LATE_SHARE, random.integers(1, PERIODS, items), 0)
        launch[self.first_item[:-1]] = 0  # no category is ever empty
        self.appeal[np.arange(PERIODS)[:, None] < launch] = 0  # [period, item]
        self.launch = launch * self.life // PERIODS  # [item] seconds since the opening

        self.favourites = random.choice(self.categories, (settings.users, len(FAVOURITE_SHARES)))
        self.activity = random.gamma(ACTIVITY_SHAPE, 1 / ACTIVITY_SHAPE, settings.users)  # mean 1

    def views(self) -> Rows:
        """A visit stays in one category, and mostly opens items that its user has not seen."""
        visitor = self._users(VISITS)
        start = self.random.uniform(0, self.life, len(visitor))
        lengths = 1 + self.random.poisson(VIEWS_PER_VISIT - 1, len(visitor))
        visit = np.repeat(np.arange(len(visitor)), lengths)  # [view]
        elapsed = np.cumsum(self.random.integers(*VIEW_SECONDS, len(visit)))
        time = start[visit] + elapsed - elapsed[np.searchsorted(visit, visit)]
        item = self._items(self._categories(visitor)[visit], start[visit], BROWSING_PULL)
        views = Rows(visitor[visit], item, time).where(np.argsort(time))

        is_opened = self.random.random(len(visit)) < SECOND_LOOK_CHANCE
        _, first_looks = np.unique(views.user * len(self.price) + views.item, return_index=True)
        is_opened[first_looks] = True
        return views.where(is_opened)

    def carts(self, views: Rows) -> Rows:
        chance = CART_CHANCE * (self.price[views.item] / MEDIAN_PRICE) ** CART_PULL
        carts = views.where(self.random.random(len(chance)) < chance)
        return carts._replace(time=carts.time + CART_SECONDS)

    def checkouts(self, carts: Rows) -> Rows:
        paid = carts.where(self.random.random(len(carts.user)) < CHECKOUT_CHANCE)
        wait = self.random.exponential(CHECKOUT_DAYS * DAY, len(paid.user))
        return paid._replace(time=paid.time + np.ceil(wait))

    def replenishments(self) -> Rows:
        """Each staple is bought at intervals of its own, with no view."""
        user = self._users(STAPLES)
        item = self._items(self._categories(user), np.zeros(len(user)), pull=0)
        orders = self.random.integers(*STAPLE_ORDERS, len(user))
        staple = np.repeat(np.arange(len(user)), orders)  # [order]
        number = np.arange(len(staple)) - np.searchsorted(staple, staple)
        phase = self.random.random(len(user))[staple]
        lateness = self.random.uniform(0, STAPLE_JITTER, len(staple))
        time = (number + phase + lateness) / orders[staple] % 1 * self.life
        return Rows(user[staple], item[staple], time)

    def planned_purchases(self) -> Rows:
        user = self._users(PLANNED_PURCHASES)
        time = self.random.uniform(0, self.life, len(user))
        return Rows(user, self._items(self._categories(user), time, PLANNED_PULL), time)

    def _users(self, mean: float) -> np.ndarray:
        """The user of each occasion, where a typical user has `mean` of them."""
        return np.repeat(np.arange(len(self.activity)), self.random.poisson(mean * self.activity))

    def _categories(self, user: np.ndarray) -> np.ndarray:
        rank = self.random.choice(len(FAVOURITE_SHARES), len(user), p=FAVOURITE_SHARES)
        strays = self.random.random(len(user)) < STRAY_SHARE
        anywhere = self.random.choice(self.categories, len(user))
        return np.where(strays, anywhere, self.favourites[user, rank])

    def _items(self, category: np.ndarray, time: np.ndarray, pull: float) -> np.ndarray:
        """An item of each category, drawn by its appeal at that time times `price ** pull`."""
        period, chosen = (time / self.life * PERIODS).astype(int), np.empty(len(time), np.int64)
        for now, appeal in enumerate(self.appeal):
            mass = np.r_[0, np.cumsum(appeal * self.price**pull)]
            edges, rows = mass[self.first_item], np.flatnonzero(period == now)
            draw = self.random.uniform(edges[category[rows]], edges[category[rows] + 1])
            chosen[rows] = np.searchsorted(mass[:-1], draw, side="right") - 1
        return chosen
