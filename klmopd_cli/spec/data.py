"""The `data` and `objectives` sections of a spec."""

import re
import unicodedata
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from klmopd_cli.spec.base import Section
from klmopd_cli.spec.fields import Encoding, Texts, TimeFormat
from klmopd_cli.spec.items import ItemsSpec
from klmopd_cli.spec.presets import LEAVE_ONE_OUT, PRESETS, SEQUENCES
from klmopd_cli.text import printable


def event_name(text: str) -> str:
    """Events match in any case, and `1.0` is how pandas writes the event `1`."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFKC", text).strip().lower())


def _with_dashes(value: Any) -> Any:
    """Left alone, `20171125` would be taken for Unix seconds."""
    return re.sub(r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3", str(value))


def _with_zone(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


Events = Annotated[Texts, AfterValidator(lambda names: tuple(sorted({*map(event_name, names)})))]
Moment = Annotated[datetime, BeforeValidator(_with_dashes), AfterValidator(_with_zone)]
Share = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Shares = tuple[Share, Share, Share]
Dates = tuple[Moment, Moment]
MinCount = Annotated[int, Field(ge=1, le=10**9)]


class Objective(Section):
    events: Events = ()
    weight: Texts = ()
    importance: Annotated[float, Field(gt=0, le=1e9)] = 1.0


class Columns(Section):
    user: str
    item: str
    time: str
    event: str | None = None
    order: str | None = None

    @property
    def required(self) -> tuple[str, str, str]:
        return self.user, self.item, self.time

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        names = [name.lower() for name in (*self.required, self.event, self.order) if name]
        if len(set(names)) < len(names):
            raise ValueError("user, item, time, event and order must be different columns")
        return self


class Source(Section):
    """One file, or the parts of one, and how to read it."""

    path: Path | None = None
    columns: Columns | None = None
    event: Annotated[str, AfterValidator(event_name)] | None = None
    header: Texts = ()
    nested: str | None = None
    sheet: str | None = None
    encoding: Encoding = "utf-8"
    time_format: TimeFormat | None = None
    decimal: Literal[".", ","] | None = None
    missing: Texts = ()


class Simulation(Section):
    users: Annotated[int, Field(ge=1, le=10_000_000)] = 2400
    items: Annotated[int, Field(ge=8, le=10_000_000)] = 1000
    days: Annotated[int, Field(ge=1, le=3650)] = 90
    seed: Annotated[int, Field(ge=0)] = 0


class DataSpec(Source):
    """Its `Source` keys describe the one file, or are the defaults of each of `files`."""

    preset: str | None = None
    files: tuple[Source, ...] = ()
    simulate: Simulation | None = None
    items: ItemsSpec | None = None
    start: Moment | None = None
    end: Moment | None = None
    ignore_events: Events = ()
    sample_users: Annotated[float, Field(gt=0, le=1)] = 1.0
    min_item_count: MinCount = 1
    min_user_count: MinCount = 1
    k_core: MinCount = 1
    split: Shares | Dates | Literal["leave-one-out"] = (70.0, 20.0, 10.0)

    @model_validator(mode="before")
    @classmethod
    def _with_preset(cls, keys: Any) -> Any:
        if isinstance(keys, list):
            return {"files": keys}
        if not isinstance(keys, dict) or keys.get("preset") is None:
            return keys
        if str(keys["preset"]) not in PRESETS:
            raise ValueError(f"no preset {keys['preset']!r}; there are {', '.join(PRESETS)}")
        preset = PRESETS[keys["preset"]]["data"]
        if isinstance(keys.get("columns"), dict):
            keys = keys | {"columns": preset.get("columns", {}) | keys["columns"]}
        return preset | keys

    @field_validator("split", mode="before")
    @classmethod
    def _one_kind_of_split(cls, split: Any) -> Any:
        if isinstance(split, str) and re.sub(r"[\s_]", "-", split.lower()) == LEAVE_ONE_OUT:
            return LEAVE_ONE_OUT
        values = split if isinstance(split, list | tuple) else ()
        if len(values) == 3:
            shares = TypeAdapter(Shares).validate_python(values)
            if round(sum(shares), 9) not in (1, 100):
                raise ValueError("the three shares must add up to 100, as in [70, 20, 10]")
            return shares
        # Two shares, or two years, would be taken for Unix seconds.
        if len(values) == 2 and not any(re.fullmatch(r"\d{,4}(\.\d*)?", str(v)) for v in values):
            dates = TypeAdapter(Dates).validate_python(values)
            if dates[0] >= dates[1]:
                raise ValueError("the middle window's date must be before the test window's")
            return dates
        raise ValueError(
            "give three shares, as in [70, 20, 10]; the dates on which the middle and the test "
            f"window start, as in [2024-03-01, 2024-04-01]; or {LEAVE_ONE_OUT}"
        )

    @model_validator(mode="after")
    def _without_times(self) -> Self:
        if self.has_times:
            return self
        if not self.leaves_one_out:
            raise ValueError(f"sequences have no times to split by; set split to {LEAVE_ONE_OUT}")
        given = [key for key in ("start", "end", "files", "header", "nested") if getattr(self, key)]
        given += ["time_format"] if self.time_format != "seconds" else []
        if self.columns and (self.columns.event or self.columns.order):
            given.append("columns.event" if self.columns.event else "columns.order")
        if self.columns and self.columns.time != "position":
            given.append("columns.time")
        if self.items and self.items.available_from:
            given.append("items.available_from")
        if given:
            raise ValueError(
                f"the sequences preset reads one file of users and items, so {given[0]} cannot go "
                "with it. For a log with times, `klmopd init LOG` proposes a spec"
            )
        return self

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.start and self.end and self.start >= self.end:
            raise ValueError("start must be before end")
        if self.is_simulated:
            for key in (*Source.model_fields, "preset", "files"):
                if getattr(self, key) != DataSpec.model_fields[key].default:
                    raise ValueError(f"simulate reads no file, so {key} cannot go with it")
            return self
        if self.preset and not self.path:
            raise ValueError("a preset needs path: where the log is")
        for source in self.sources:
            if source.path is None:
                raise ValueError("path is missing: give a log's file, folder or glob")
            if source.columns is None:
                raise ValueError(
                    "give columns: {user: ..., item: ..., time: ...} or a preset; "
                    "`klmopd init LOG` proposes them"
                )
            if source.event is not None and source.columns.event:
                raise ValueError("give either a fixed event or columns.event, not both")
        return self

    @property
    def sources(self) -> list[Source]:
        """Each file's settings in full. Beside `files`, `path` is the folder that holds them."""
        shared = {key: getattr(self, key) for key in Source.model_fields}
        sources = []
        for file in self.files:
            own = {key: value for key, value in file if value != Source.model_fields[key].default}
            if self.path and file.path:
                own["path"] = self.path / file.path
            sources.append(Source(**shared | own))
        return sources or [Source(**shared)]

    @property
    def has_times(self) -> bool:
        """If not, a row's time is its position among its user's rows, in seconds."""
        return self.preset != SEQUENCES

    @property
    def leaves_one_out(self) -> bool:
        return self.split == LEAVE_ONE_OUT

    @property
    def is_simulated(self) -> bool:
        return self.simulate is not None

    @property
    def label(self) -> str:
        """Short text for captions."""
        if self.is_simulated:
            return "a simulated shop"
        paths = [self.path] if self.path else [file.path for file in self.files if file.path]
        names = " + ".join("standard input" if path.name == "-" else path.name for path in paths)
        return printable(names)[:80]
