"""One pass over a table, which keeps the rows and columns that a spec asks for."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.errors import InputError
from klmopd_cli.ingest.tables import Table, matching_columns
from klmopd_cli.ingest.times import compact_times
from klmopd_cli.ingest.values import as_ids, as_text, is_numeric, whole_ids
from klmopd_cli.spec.data import DataSpec, Objective, Source, event_name

MAX_ROWS = 1_000_000_000
MAX_EVENTS = 1000


@dataclass
class Chunk:
    """Rows whose times and weights wait to be read, since later rows may settle their form."""

    table: Table
    rows: np.ndarray  # their numbers in the file
    user: pa.Array
    item: pa.Array
    event: np.ndarray  # indices into `Scan.events`
    time: pa.Array
    weights: dict[str, pa.Array]  # by column; 1 where no objective needs the cell


@dataclass
class Scan:
    data: DataSpec
    objectives: Mapping[str, Objective]
    events: dict[str, int] = field(default_factory=dict)  # numbered as they are met
    left_out: Counter[str] = field(default_factory=Counter)
    kept: int = 0

    def selects(self) -> np.ndarray:
        """[event, objective] bool."""
        chosen = [objective.events for objective in self.objectives.values()]
        return np.array([[name in each or not each for each in chosen] for name in self.events])

    def chunks(self, table: Table, source: Source) -> list[Chunk]:
        if not table.names:
            return []
        if source.header and table.names[0] == "column 1":
            raise InputError(
                f"{table.place} has {len(table.names)} columns, but the preset or data.header "
                f"names {len(source.header)}: {', '.join(source.header)}"
            )
        assert source.columns
        roles = {role: name for role, name in source.columns if name}
        indices = [table.index(name, f"data.columns.{role}") for role, name in roles.items()]
        wanted = sorted({name for each in self.objectives.values() for name in each.weight})
        weights = [name for name in wanted if matching_columns(table.names, name)]
        indices += [table.index(name, "a weight") for name in weights]
        chunks = []
        for rows, columns in table.read(indices):
            cells = dict(zip(roles, columns, strict=False))
            amounts = dict(zip(weights, columns[len(roles) :], strict=True))
            if len(rows) and (chunk := self._chunk(table, source, rows, cells, amounts)):
                chunks.append(chunk)
        for role in ("user", "item"):
            ids = whole_ids([getattr(chunk, role) for chunk in chunks])
            for chunk, each in zip(chunks, ids, strict=True):
                setattr(chunk, role, each)
        return chunks

    def _chunk(
        self,
        table: Table,
        source: Source,
        rows: np.ndarray,
        cells: dict[str, pa.Array],
        amounts: dict[str, pa.Array],
    ) -> Chunk | None:
        place = {role: f"{table.place}, column {name!r}" for role, name in source.columns or ()}
        user, item = (as_ids(cells[role], place[role], rows) for role in ("user", "item"))
        no_user, no_item = (_among(ids, ["", *source.missing]) for ids in (user, item))
        keep = np.ones(len(rows), bool)
        if (no_user & no_item).any():  # an empty line is not a row
            others = (cells["time"], *amounts.values())
            blank = [_among(as_text(each, table.place, rows), [""]) for each in others]
            keep &= ~np.all([no_user, no_item, *blank], axis=0)
        assert source.columns
        names = [table.names[table.index(getattr(source.columns, r), r)] for r in ("item", "time")]
        if (is_header := _among(item, names[:1])).any():  # as in parts joined end to end
            is_header &= _among(as_text(cells["time"], place["time"], rows), names[1:])
            self.drop(keep, is_header, "repeated header")
        self.drop(keep, no_user, "no user")
        self.drop(keep, no_item, "no item")

        event = np.zeros(len(rows), np.int16)
        if "event" in cells:
            event[keep] = self._numbered(as_text(cells["event"], place["event"], rows).filter(keep))
        elif keep.any():
            event[:] = self.events.setdefault(source.event or "", len(self.events))
        ignored = [self.events[name] for name in self.data.ignore_events if name in self.events]
        self.drop(keep, np.isin(event, ignored), "ignored event")
        if self.data.sample_users < 1:
            self.drop(keep, _lottery(user) >= self.data.sample_users, "user not in the sample")
        if not keep.any():
            return None

        rows, event = rows[keep].astype(np.uint32), event[keep]
        self.kept += len(rows)
        if self.kept > MAX_ROWS:
            raise InputError(f"the log has over {MAX_ROWS:,} rows; set data.sample_users")
        user, item, time = (
            c if keep.all() else c.filter(keep) for c in (user, item, cells["time"])
        )
        time = compact_times(time, source.time_format, place["time"], rows)
        return Chunk(
            table, rows, user, item, event, time, self._weights(table, rows, event, keep, amounts)
        )

    def _weights(
        self,
        table: Table,
        rows: np.ndarray,
        event: np.ndarray,
        keep: np.ndarray,
        amounts: dict[str, pa.Array],
    ) -> dict[str, pa.Array]:
        """Only a selected row needs its weight columns: a click has no price."""
        needed: dict[str, np.ndarray] = {}
        for (name, objective), selects in zip(
            self.objectives.items(), self.selects().T, strict=True
        ):
            for column in objective.weight:
                if selects[event].any():
                    table.index(column, f"objectives.{name}.weight")
                    needed[column] = needed.get(column, False) | selects[event]
        weights = {}
        for column, mask in needed.items():
            cells = amounts[column].filter(keep)
            if is_numeric(cells):
                weights[column] = pc.if_else(mask, cells.cast(pa.float64(), safe=False), 1.0)
            else:
                text = as_text(cells, f"{table.place}, column {column!r}", rows)
                weights[column] = pc.if_else(mask, text, "1")
        return weights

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

    def drop(self, keep: np.ndarray, rows: np.ndarray, reason: str) -> None:
        """Each row is counted once, under the first reason that applies."""
        if count := int(np.count_nonzero(keep & rows)):
            self.left_out[reason] += count
            keep &= ~rows


def _among(texts: pa.Array, values: list[str]) -> np.ndarray:
    return np.any([pc.equal(texts, each).to_numpy(zero_copy_only=False) for each in values], axis=0)


def _lottery(users: pa.Array) -> np.ndarray:
    """A number in [0, 1) from each ID alone, so a larger sample holds every smaller one."""
    from pandas.util import hash_array

    encoded = users.dictionary_encode()
    ids = pc.replace_substring_regex(encoded.dictionary, r"\.0$", "")
    hashes = hash_array(ids.to_numpy(zero_copy_only=False), categorize=False)
    return (hashes / 2.0**64)[encoded.indices.to_numpy()]
