"""The first pass over a log, which keeps the rows and columns that a spec asks for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.tables import Column, Table, matching_columns
from klmopd_cli.ingest.times import compact_times
from klmopd_cli.ingest.values import as_ids, as_text, hashed, is_numeric
from klmopd_cli.spec.data import DataSpec, Objective, Source, event_name

MAX_ROWS = 1_000_000_000
MAX_EVENTS = 1000


class Chunk(NamedTuple):
    """Rows with unparsed times and weights: a later row may settle what `1/2/2024` means."""

    columns: dict[str, Column]  # by role
    amounts: dict[str, Column]  # by the name that the objectives use
    event: np.ndarray  # indices into `Scan.events`
    separator: str


@dataclass
class Scan:
    data: DataSpec
    objectives: Mapping[str, Objective]
    users: list[pa.Array] | None = None  # if given, collects those of left-out rows too
    events: dict[str, int] = field(default_factory=dict)  # numbered as they are met
    left_out: Counter[str] = field(default_factory=Counter)
    chunks: dict[Source, list[Chunk]] = field(default_factory=dict)
    kept: int = 0

    def selects(self, event: np.ndarray) -> np.ndarray:
        """[row, objective] bool."""
        chosen = [objective.events for objective in self.objectives.values()]
        by_event = np.array([[name in each or not each for each in chosen] for name in self.events])
        return by_event.take(event, axis=0)

    def drop(self, keep: np.ndarray, rows: np.ndarray, reason: str) -> None:
        """Each row is counted once, under the first reason that applies."""
        if count := int(np.count_nonzero(keep & rows)):
            self.left_out[reason] += count
            keep &= ~rows

    def add(self, table: Table, source: Source) -> None:
        if not table.names:
            return
        if source.header and not table.fits_header:
            raise InputError(
                f"{table.place} has {len(table.names)} columns, but the preset or data.header "
                f"names {len(source.header)}: {', '.join(source.header)}"
            )
        named = [(role, name) for role, name in source.columns or () if name]
        roles = {role: self._index(table, name, f"data.columns.{role}") for role, name in named}
        wanted = sorted({name for each in self.objectives.values() for name in each.weight})
        weights = {n: table.index(n, "weight") for n in wanted if matching_columns(table.names, n)}
        for batch in table.batches([*roles.values(), *weights.values()]):
            columns = dict(zip(roles, batch, strict=False))
            amounts = dict(zip(weights, batch[len(roles) :], strict=True))
            keep, event = self.kept_rows(columns, amounts, source)
            self.kept += int(np.count_nonzero(keep))
            if self.kept > MAX_ROWS:
                raise InputError(f"the log has over {MAX_ROWS:,} rows; set data.sample_users")
            if not keep.any():
                continue
            rows, event = batch[0].rows[keep].astype(np.uint32), event[keep]
            for group in (columns, amounts):
                for key, (cells, _, place, name) in group.items():
                    group[key] = Column(kept_cells(cells, keep), rows, place, name)
            columns["time"] = compact_times(columns["time"], source.time_format)
            chunk = Chunk(columns, self._needed(table, amounts, event), event, table.separator)
            self.chunks.setdefault(source, []).append(chunk)

    def _index(self, table: Table, name: str, key: str) -> int:
        if self.data.preset:
            key += f", of the {self.data.preset} preset; `klmopd init LOG` fits a spec to the file"
        return table.index(name, key)

    def kept_rows(
        self, columns: dict[str, Column], amounts: dict[str, Column], source: Source
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which rows stay, and their events. Turns the users and items of `columns` into IDs."""
        user, item, time = as_ids(columns["user"]), as_ids(columns["item"]), columns["time"]
        for role, ids in (("user", user), ("item", item)):
            columns[role] = columns[role]._replace(cells=ids)
        no_user, no_item = (_is_among(ids, "", *source.missing) for ids in (user, item))
        keep = np.ones(len(user), bool)
        if (no_user & no_item).any():  # an empty line is not a row
            blank = [_is_among(as_text(each), "") for each in (time, *amounts.values())]
            keep &= ~np.all([no_user, no_item, *blank], axis=0)
        # Files joined end to end repeat their header, perhaps after a byte-order mark.
        if (is_header := _is_among(item, columns["item"].name)).any():
            has_time_name = np.asarray(pc.ends_with(as_text(time), time.name))
            self.drop(keep, is_header & has_time_name, "repeated header")
        self.drop(keep, no_user, "no user")
        if self.data.sample_users < 1:  # by hash, so a larger sample holds every smaller one
            self.drop(keep, hashed(user) >= self.data.sample_users, "user not in the sample")
        if self.users is not None:
            self.users.append(kept_cells(user, keep).unique())
        self.drop(keep, no_item, "no item")
        event = np.zeros(len(user), np.int16)
        if "event" in columns:
            event[keep] = self._numbered(kept_cells(as_text(columns.pop("event")), keep))
        elif keep.any():
            event[:] = self.events.setdefault(source.event or "", len(self.events))
        for name in self.events.keys() & self.data.ignore_events:
            self.drop(keep, event == self.events[name], "ignored event")
        return keep, event

    def _needed(
        self, table: Table, amounts: dict[str, Column], event: np.ndarray
    ) -> dict[str, Column]:
        """The weight columns, with 1 in rows whose objectives do not use them, as in a click."""
        needed: dict[str, np.ndarray] = {}
        for (key, each), rows in zip(self.objectives.items(), self.selects(event).T, strict=True):
            for name in each.weight if rows.any() else ():
                self._index(table, name, f"objectives.{key}.weight")
                needed[name] = needed.get(name, False) | rows
        columns = {}
        for name, rows in needed.items():
            if is_numeric(cells := amounts[name].cells):
                cells = pa.array(np.where(rows, np.asarray(cells), 1.0))
            else:
                cells = pc.if_else(rows, as_text(amounts[name]), "1")
            columns[name] = amounts[name]._replace(cells=cells)
        return columns

    def _numbered(self, events: pa.Array) -> np.ndarray:
        encoded = events.dictionary_encode()
        names = map(event_name, encoded.dictionary.to_pylist())
        numbers = [self.events.setdefault(name, len(self.events)) for name in names]
        if len(self.events) > MAX_EVENTS:
            raise InputError(
                f"data.columns.event has over {MAX_EVENTS:,} distinct values; "
                "it should name a column of kinds of event, such as view and buy"
            )
        return np.array(numbers, np.int16)[encoded.indices.to_numpy()]


def kept_cells(cells: pa.Array, keep: np.ndarray) -> pa.Array:
    return cells if keep.all() else cells.filter(keep)


def _is_among(cells: pa.Array, *texts: str) -> np.ndarray:
    return np.any([np.asarray(pc.equal(cells, pa.scalar(t, pa.string()))) for t in texts], axis=0)
