"""The `data.items` section of a spec."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from klmopd_cli.spec.base import Section
from klmopd_cli.spec.fields import Encoding, Texts, TimeFormat

LISTS = ("text", "categories", "numbers")  # the keys that name several columns
SIMULATED_PRODUCTS = {
    "text": ["title"],
    "categories": ["category", "brand"],
    "numbers": ["price"],
    "available_from": "launched",
}


class ItemsSpec(Section):
    """Without `path`, the table is the log itself, or the simulated shop's product table."""

    path: Path | None = None
    id: str | None = None
    text: Texts = ()
    categories: Texts = ()
    numbers: Texts = ()
    available_from: str | None = None
    list_separator: Annotated[str, Field(min_length=1)] = "|"
    header: Texts = ()
    sheet: str | None = None
    encoding: Encoding = "utf-8"
    time_format: TimeFormat | None = None
    decimal: Literal[".", ","] | None = None
    missing: Texts = ()

    @model_validator(mode="before")
    @classmethod
    def _with_simulated_columns(cls, keys: Any) -> Any:
        return SIMULATED_PRODUCTS if keys == "simulated" else keys

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.path and not self.has_content:
            raise ValueError("give a path, and columns under text, categories or numbers")
        for key in LISTS:
            if len({name.lower() for name in getattr(self, key)}) < len(getattr(self, key)):
                raise ValueError(f"{key} names a column twice; keep one")
        if self.time_format and not self.available_from:
            raise ValueError("time_format is for the column available_from; name it")
        return self

    @property
    def has_content(self) -> bool:
        return any(getattr(self, key) for key in LISTS)

    @property
    def columns(self) -> list[tuple[str, str]]:
        """Each column but the ID, as its key and its name."""
        columns = [(key, name) for key in LISTS for name in getattr(self, key)]
        if self.available_from:
            columns.append(("available_from", self.available_from))
        return columns
