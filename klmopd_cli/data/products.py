"""The simulated shop's product table: what its staff would know of an item, with their mistakes.

It shows an item's category, price and launch. It says nothing of appeal, which only rows reveal.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.randomness import random_stream
from klmopd_cli.data.simulator import DAY, OPENING, Shop, run_shop
from klmopd_cli.spec.data import Simulation

MISFILED_SHARE = 0.1  # of items are listed in a category drawn at random
NOUNS = 4  # a category's words for its items
VAGUE_SHARE = 0.2  # of titles have another category's noun
ADJECTIVES = 60  # shared by all categories, so they say nothing
CATEGORIES_PER_BRAND = 3
BRAND_TIERS = 4  # brands in a category, from cheap to dear
TIER_NOISE = 0.6  # of the log price, so that the brands' ranges of price overlap
EMPTY_SHARE = 0.05  # of the categories, of the brands and of the prices
SYLLABLES = pa.array([consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"])


def products(settings: Simulation) -> pa.Table:
    """The columns item, title, category, brand, price and launched."""
    shop, size = Shop(settings), settings.items
    _, sku = run_shop(shop)
    random = random_stream(settings.seed, "products", 0)

    def mistaken(share: float) -> np.ndarray:
        anywhere = random.integers(shop.categories, size=size)
        return np.where(random.random(size) < share, anywhere, shop.category)

    def with_gaps(cells: pa.Array) -> pa.Array:
        return pc.if_else(random.random(size) < EMPTY_SHARE, None, cells)

    level = np.log(shop.price) + random.normal(0, TIER_NOISE, size)
    tier = level.argsort().argsort() * BRAND_TIERS // size
    brand = _words(shop.category // CATEGORIES_PER_BRAND * BRAND_TIERS + tier, random)
    noun = _words(mistaken(VAGUE_SHARE) * NOUNS + random.integers(NOUNS, size=size), random)
    adjective = _words(random.integers(ADJECTIVES, size=size), random)
    launched = OPENING + np.where(shop.launch > 0, shop.launch, -DAY)
    columns = {
        "item": sku,
        "title": pc.binary_join_element_wise(brand, adjective, noun, " "),
        "category": with_gaps(_words(mistaken(MISFILED_SHARE), random)),
        "brand": with_gaps(brand),
        "price": with_gaps(pa.array(shop.price)),
        "launched": pa.array(launched, pa.timestamp("s")),
    }
    return pa.table(columns).sort_by("item")


def _words(numbers: np.ndarray, random: np.random.Generator) -> pa.Array:
    """A different made-up word of three syllables for each number."""
    shape = (len(SYLLABLES),) * 3
    drawn = random.choice(np.prod(shape), numbers.max() + 1, replace=False)
    syllables = map(SYLLABLES.take, np.unravel_index(drawn, shape))
    return pc.binary_join_element_wise(*syllables, "").take(numbers)
