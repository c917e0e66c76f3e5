"""The first pass over a table, which keeps the rows and columns that a spec asks for."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.tables import Column, Table, matching_columns
from klmopd_cli.ingest.times import compact_times
from klmopd_cli.ingest.values import as_ids, as_text, is_numeric, mask
from klmopd_cli.spec.data import DataSpec, Objective, Source, event_name

MAX_ROWS = 1_000_000_000
MAX_EVENTS = 1000


class Chunk(NamedTuple):
    """Rows whose times and weights wait to be read, since later rows may settle their form."""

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

    def chunks(self, table: Table, source: Source) -> Iterator[Chunk]:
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
            keep, event = self._kept(columns, amounts, source)
            self.kept += int(np.count_nonzero(keep))
            if self.kept > MAX_ROWS:
                raise InputError(f"the log has over {MAX_ROWS:,} rows; set data.sample_users")
            if keep.any():
                rows, event = batch[0].rows[keep].astype(np.uint32), event[keep]
                for group in (columns, amounts):
                    for key, (cells, _, place, name) in group.items():
                        group[key] = Column(kept_cells(cells, keep), rows, place, name)
                time = compact_times(columns["time"], source.time_format)
                columns["time"] = columns["time"]._replace(cells=time)
                yield Chunk(columns, self._needed(table, amounts, event), event, table.separator)

    def _index(self, table: Table, name: str, key: str) -> int:
        if self.data.preset:
            key += f", of the {self.data.preset} preset; `klmopd init LOG` fits a spec to the file"
        return table.index(name, key)

    def _kept(
        self, columns: dict[str, Column], amounts: dict[str, Column], source: Source
    ) -> tuple[np.ndarray, np.ndarray]:
        """Which rows stay, and their events. Turns the users and items of `columns` into IDs."""
        for role in ("user", "item"):
            columns[role] = columns[role]._replace(cells=as_ids(columns[role]))
        user, item, time = columns["user"].cells, columns["item"], columns["time"]
        no_user, no_item = (_is_missing(ids, source.missing) for ids in (user, item.cells))
        keep = np.ones(len(user), bool)
        if (no_user & no_item).any():  # an empty line is not a row
            blank = [_is_missing(as_text(each), ()) for each in (time, *amounts.values())]
            keep &= ~np.all([no_user, no_item, *blank], axis=0)
        if (is_header := _equal(item.cells, item.name)).any():  # as in parts joined end to end
            has_time_name = mask(pc.ends_with(as_text(time), time.name))  # after a byte-order mark
            self.drop(keep, is_header & has_time_name, "repeated header")
        self.drop(keep, no_user, "no user")
        if self.data.sample_users < 1:
            self.drop(keep, _lottery(user) >= self.data.sample_users, "user not in the sample")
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
        """Only a selected row needs its weight columns: a click has no price."""
        needed: dict[str, np.ndarray] = {}
        for (key, each), rows in zip(self.objectives.items(), self.selects(event).T, strict=True):
            for name in each.weight if rows.any() else ():
                self._index(table, name, f"objectives.{key}.weight")
                needed[name] = needed.get(name, False) | rows
        columns = {}
        for name, rows in needed.items():
            if is_numeric(cells := amounts[name].cells):
                cells = pa.array(np.where(rows, cells.to_numpy(zero_copy_only=False), 1.0))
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


def _equal(texts: pa.Array, text: str) -> np.ndarray:
    return mask(pc.equal(texts, pa.scalar(text, pa.string())))


def _is_missing(texts: pa.Array, missing: tuple[str, ...]) -> np.ndarray:
    return np.any([_equal(texts, each) for each in ("", *missing)], axis=0)


def _lottery(users: pa.Array) -> np.ndarray:
    """A number in [0, 1) from each ID alone, so a larger sample holds every smaller one."""
    from pandas.util import hash_array

    encoded = users.dictionary_encode()
    hashes = hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return (hashes / 2.0**64)[encoded.indices.to_numpy()]
