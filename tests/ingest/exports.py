"""One small shop's rows, laid out as shops, analytics tools and review dumps export them."""

import random
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

START = datetime(2023, 11, 1, tzinfo=UTC)
USERS, ITEMS = 25, 40


class Row(NamedTuple):
    n: int
    user: int
    item: int
    at: datetime
    bought: bool
    quantity: int
    stars: int

    @property
    def price(self):
        return 5.25 + self.item

    @property
    def total(self):
        return self.price * self.quantity

    @property
    def unix(self):
        return int(self.at.timestamp())

    def time(self, form="%Y-%m-%d %H:%M:%S", days=0):
        return (self.at + timedelta(days)).strftime(form)

    def event(self, looked, bought):
        return bought if self.bought else looked


def _rows():
    chance = random.Random(0)
    for n in range(300):  # two rows make an order
        user, at = n // 2 * 7 % USERS, START + timedelta(seconds=n // 2 * 17_389)
        draws = chance.random() < 0.3, chance.randint(1, 3), chance.randint(1, 5)
        yield Row(n, user, chance.randrange(ITEMS) if n >= ITEMS else n, at, *draws)


ROWS = list(_rows())
ISO = "%Y-%m-%dT%H:%M:%SZ"
SALES = {"units": lambda r: r.quantity, "revenue": lambda r: r.total}
EVENTS = {"interest": lambda r: not r.bought, "revenue": lambda r: r.total * r.bought}
RATINGS = {"interaction": lambda r: 1, "rating": lambda r: r.stars}

# By file name: a row's record; the user, item and time; and each objective's weight for a row.
RIGHT = {
    "shopify.csv": (
        lambda r: {
            "Name": f"#{1001 + r.n // 2}",
            "Email": f"c{r.user}@shop.invalid",
            "Paid at": "" if r.n % 2 else r.time(),
            "Total": "" if r.n % 2 else 99 + r.n,
            "Created at": r.time(),
            "Lineitem quantity": r.quantity,
            "Lineitem name": f"Thing {r.item // 2}",
            "Lineitem price": r.price,
            "Lineitem compare at price": r.price + 5,
            "Lineitem sku": f"SKU-{r.item}",
        },
        ("Email", "Lineitem sku", "Created at"),
        SALES,
    ),
    "amazon-seller.tsv": (
        lambda r: {
            "order-id": f"111-{r.n // 2:07}",
            "order-item-id": 50_000_000_000_000 + r.n,
            "purchase-date": r.time(ISO),
            "payments-date": r.time(ISO, days=2),
            "buyer-email": f"b{r.user}@market.invalid",
            "buyer-name": f"Buyer {r.user // 2}",
            "sku": f"S{r.item}",
            "product-name": f"Thing {r.item}",
            "quantity-purchased": r.quantity,
            "item-price": r.total,
            "shipping-price": 4.99,
        },
        ("buyer-email", "sku", "purchase-date"),
        SALES,
    ),
    "woocommerce.csv": (
        lambda r: {
            "order_item_id": r.n,
            "order_id": r.n // 2,
            "product_id": 100 + r.item,
            "variation_id": 0,
            "customer_id": 1 + r.user,
            "date_created": r.time(),
            "product_qty": r.quantity,
            "product_net_revenue": r.total,
            "tax_amount": 1,
        },
        ("customer_id", "product_id", "date_created"),
        SALES,
    ),
    "magento.csv": (
        lambda r: {
            "increment_id": 100_000_001 + r.n // 2,
            "status": r.event("canceled", "complete"),
            "customer_email": f"c{r.user}@shop.invalid",
            "created_at": r.time(),
            "updated_at": r.time(days=3),
            "sku": f"S{r.item}",
            "qty_ordered": r.quantity,
            "original_price": r.price + 3,
            "price": r.price,
            "grand_total": 99 + r.n // 2,
        },
        ("customer_email", "sku", "created_at"),
        {"units": lambda r: r.quantity * r.bought, "revenue": lambda r: r.total * r.bought},
    ),
    "square.csv": (
        lambda r: {
            "Date": r.time("%m/%d/%Y"),
            "Time": r.time("%H:%M:%S"),
            "Category": f"Shelf {r.item % 12}",
            "Item": f"Thing {r.item}",
            "Qty": r.quantity,
            "SKU": f"S{r.item}",
            "Net Sales": f"${r.total:.2f}",
            "Transaction ID": f"T{r.n // 2}",
            "Event Type": "Payment",
            "Customer ID": f"C{r.user}",
        },
        ("Customer ID", "Item", "Date"),
        SALES,
    ),
    "rees46.csv": (
        lambda r: {
            "event_time": r.time("%Y-%m-%d %H:%M:%S UTC"),
            "event_type": r.event("view", "purchase"),
            "product_id": 44_600_000 + r.item,
            "category_id": 2103807459595387724 + r.item % 12,
            "price": r.total,
            "user_id": 541_312_140 + r.user,
            "user_session": f"s{r.n // 2}",
        },
        ("user_id", "product_id", "event_time"),
        EVENTS,
    ),
    "ga4-flat.csv": (
        lambda r: {
            "event_date": r.time("%Y%m%d"),
            "event_timestamp": r.unix * 10**6,
            "event_name": r.event(["view_item", "begin_checkout"][r.n % 2], "purchase"),
            "user_id": "" if r.user % 4 else r.user,
            "user_pseudo_id": f"10{r.user}.77{r.user}0",
            "user_first_touch_timestamp": (1_600_000_000 + r.user) * 10**6,
            "item_id": r.item,
            "item_name": f"Thing {r.item}",
            "price": r.price,
            "quantity": r.quantity,
        },
        ("user_pseudo_id", "item_id", "event_timestamp"),
        EVENTS,
    ),
    "ga4-nested.jsonl": (
        lambda r: {
            "event_timestamp": str(r.unix * 10**6),
            "event_name": r.event("view_item", "purchase"),
            "event_params": [{"key": "page", "value": {"string_value": "/"}}],
            "user_pseudo_id": f"10{r.user}.77",
            "device": {"category": "mobile"},
            "items": [{"item_id": f"S{r.item}", "price": r.price, "quantity": r.quantity}],
        },
        ("user_pseudo_id", "item_id", "event_timestamp"),
        EVENTS,
    ),
    "mixpanel.jsonl": (
        lambda r: {
            "event": r.event("Product Viewed", "Order Completed"),
            "properties": {
                "time": r.unix,
                "distinct_id": f"d{r.user}",
                "$insert_id": f"i{r.n}",
                "mp_processing_time_ms": r.unix * 1000 + 5000 + r.n,
                "product_id": r.item,
                "price": r.price,
                "quantity": r.quantity,
            },
        },
        ("properties.distinct_id", "properties.product_id", "properties.time"),
        EVENTS,
    ),
    "snowplow.tsv": (
        lambda r: {
            "collector_tstamp": r.time(),
            "event": r.event("page_view", "transaction_item"),
            "event_id": f"e{r.n}",
            "user_id": "",
            "domain_userid": f"d{r.user}",
            "ti_sku": f"S{r.item}",
            "ti_price": r.price,
            "ti_quantity": r.quantity,
        },
        ("domain_userid", "ti_sku", "collector_tstamp"),
        EVENTS,
    ),
    "yelp.jsonl": (
        lambda r: {
            "review_id": f"r{r.n}",
            "user_id": f"u{r.user}",
            "business_id": f"b{r.item}",
            "stars": r.stars,
            "useful": r.n % 3,
            "text": "Fine. " * 300,
            "date": r.time(),
        },
        ("user_id", "business_id", "date"),
        RATINGS,
    ),
    "amazon-2018.jsonl": (
        lambda r: {
            "overall": float(r.stars),
            "verified": True,
            "reviewTime": r.time("%m %d, %Y"),
            "reviewerID": f"AZ{r.user}",
            "asin": f"B0{r.item}",
            "reviewerName": f"n{r.user}",
            "unixReviewTime": r.unix,
        },
        ("reviewerID", "asin", "unixReviewTime"),
        RATINGS,
    ),
    "amazon-us-reviews.tsv": (
        lambda r: {
            "marketplace": "US",
            "customer_id": 18_778_586 + r.user,
            "review_id": f"R{r.n}",
            "product_id": f"B0{r.item}",
            "product_parent": 122_952_789 + r.item // 2,
            "product_title": f"Thing {r.item}",
            "star_rating": r.stars,
            "total_votes": r.n % 7,
            "review_date": r.time("%Y-%m-%d"),
        },
        ("customer_id", "product_id", "review_date"),
        RATINGS,
    ),
    "movielens.csv": (
        lambda r: {"userId": r.user, "movieId": r.item, "rating": r.stars, "timestamp": r.unix},
        ("userId", "movieId", "timestamp"),
        RATINGS,
    ),
    "beers.csv": (
        lambda r: {
            "beer_id": r.item,
            "review_time": r.unix,
            "review_overall": r.stars,
            "review_profilename": f"n{r.user}",
        },
        ("review_profilename", "beer_id", "review_time"),
        RATINGS,
    ),
}
# By file name: a row's record, the key in doubt, and its candidates.
ASKED = {
    "segment.csv": (
        lambda r: {
            "id": f"m{r.n}",
            "anonymous_id": f"a{r.user}",
            "user_id": r.user if r.user % 3 else "",
            "event": r.event("product_viewed", "order_completed"),
            "product_id": r.item,
            "received_at": r.time(),
            "timestamp": r.time(),
        },
        "data.columns.user",
        ["user_id", "anonymous_id"],
    ),
    "olist.csv": (
        lambda r: {
            "order_id": f"o{r.n // 2}",
            "order_item_id": 1 + r.n % 2,
            "customer_id": f"c{r.n // 2}",
            "customer_unique_id": f"u{r.user}",
            "product_id": f"p{r.item}",
            "order_purchase_timestamp": r.time(),
            "shipping_limit_date": r.time(days=5),
            "price": r.price,
        },
        "data.columns.user",
        ["customer_id", "customer_unique_id"],
    ),
    "baskets.csv": (
        lambda r: {"Invoice": r.n // 2, "StockCode": r.item, "Date": r.time(), "Price": r.price},
        "data.columns.user",
        ["Invoice"],
    ),
    "polish.csv": (
        lambda r: {"ilość": r.quantity, "towar": r.item, "klient": r.user, "data": r.time()},
        "data.columns.user",
        ["towar", "klient"],
    ),
    "plans.csv": (
        lambda r: {"user": r.user, "product": r.stars, "date": r.time(), "amount": r.price},
        "data.columns.item",
        ["product"],
    ),
    "bookings.csv": (
        lambda r: {
            "user_id": r.user,
            "hotel_id": r.item,
            "booked": r.time(),
            "checkin": r.time(days=9),
            "price": r.price,
        },
        "data.columns.time",
        ["booked", "checkin"],
    ),
    "ta-feng.csv": (
        lambda r: {
            "TRANSACTION_DT": r.time("%m/%d/%Y"),
            "CUSTOMER_ID": r.user,
            "PRODUCT_ID": 4710199010372 + r.item,
            "AMOUNT": r.quantity,
            "SALES_PRICE": r.total,
        },
        "objectives.revenue.weight.0",
        ["AMOUNT", "SALES_PRICE"],
    ),
    "forum.csv": (
        lambda r: {"user": r.user, "post_id": r.item, "time": r.unix, "age": 20 + r.user},
        "objectives.weighted.weight.0",
        ["age"],
    ),
}
