"""What an event's name says: a purchase, a sign of interest, or neither."""

import re

from klmopd_cli.ingest.init.sample import words_of

BOUGHT = r"buys?|bought|purchase[sd]?|orders?|ordered|transactions?|conversions?|sales?"
DONE = r"completed?|placed?|success(ful)?|confirmed|paid|finished"
FILLER = r"product|item|ecommerce|in|app|online|event|made"
INTEREST = r"view|click|^pv$|cart|fav|like|play|watch|options"
UNWANTED = (
    r"return|refund|cancel|remov|delet|dislike|unlike|impression|exposure|fail|error|declin|"
    r"abandon|void|reject|fraud|^$"
)


def is_purchase(event: str) -> bool:
    """Every word must agree: `begin_checkout` and `view_order` are no purchases."""
    words = words_of(event)
    is_done = re.search(rf"\b({BOUGHT})\b", words) or (
        re.search("checkout|payment", words) and re.search(DONE, words)
    )
    allowed = f"{BOUGHT}|{DONE}|{FILLER}|checkout|payment"
    return bool(is_done) and all(re.fullmatch(allowed, word) for word in words.split())


def is_unwanted(event: str) -> bool:
    return bool(re.search(UNWANTED, event.lower()))


def is_event_word(text: str) -> bool:
    return is_purchase(text) or bool(re.search(rf"\b({INTEREST})", words_of(text)))
