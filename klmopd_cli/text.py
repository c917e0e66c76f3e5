"""Users' text, made safe to show."""

import unicodedata


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a name cannot steer what displays it."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text
    )
