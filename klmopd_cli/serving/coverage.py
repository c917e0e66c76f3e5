"""How much of a request a model knows, and what to tell the caller about the rest."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from klmopd_cli.data.log import Log
from klmopd_cli.errors import InputError
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.serving.requests import Users

SHOWN_EVENTS = 8


class Notice(NamedTuple):
    text: str
    is_routine: bool = False  # `--quiet` hides it


class Coverage:
    def __init__(self, item_index: ItemIndex, events: set[str], has_all_events: bool) -> None:
        """`has_all_events` is false if the model may have been trained on rarer ones too."""
        self._item_index, self._events, self._has_all_events = item_index, events, has_all_events

    def notices(self, users: Users, only: pa.Array | None) -> list[Notice]:
        """Refuses histories in which the model knows no event."""
        notices = [
            Notice(f"left out, {reason}: {rows:,}", is_routine=True)
            for reason, rows in users.left_out.items()
            if rows
        ]
        if users.log:
            notices += self._about_events(users.log) + self._about_items(users.log.item_ids)
        if users.without_history:
            count = f"{len(users.without_history):,} of the {users.total:,} users"
            notices.append(Notice(f"{count} have no usable row, and get the trending items"))
        if only is not None and (unknown := self._count_unknown(only)):
            count = f"{unknown:,} of the {len(only):,}"
            if unknown == len(only):
                count = f"all {unknown:,}"
            notices.append(Notice(f"{count} items to keep to are not in the model's catalogue"))
        return notices

    def _about_events(self, log: Log) -> list[Notice]:
        unknown = [name for name in log.event_names if name not in self._events]
        if not unknown:
            return []
        names = f"{_listed(unknown)}. It knows {_listed(sorted(self._events))}"
        if self._has_all_events and len(unknown) == len(log.event_names):
            raise InputError(
                f"the model knows none of the histories' events: {names}. "
                "Name the events as in the log that it was trained on"
            )
        is_unknown = np.array([name not in self._events for name in log.event_names])
        count = f"{np.count_nonzero(is_unknown[log.event]):,} of the histories' {len(log):,} rows"
        return [Notice(f"{count} have an event that the model does not know: {names}")]

    def _about_items(self, item_ids: pa.Array) -> list[Notice]:
        unknown, total = self._count_unknown(item_ids), len(item_ids)
        if not unknown:
            return []
        text = f"{unknown:,} of the histories' {total:,} items are new to the model"
        if unknown < total:
            return [Notice(text, is_routine=True)]
        own = self._item_index.item_ids[0].as_py()
        examples = f"{item_ids[0].as_py()[:40]!r}, and its own like {own!r}"
        return [Notice(f"{text}. Are the IDs of the same kind? They look like {examples}")]

    def _count_unknown(self, item_ids: pa.Array) -> int:
        return int(np.count_nonzero(self._item_index.find(item_ids) < 0))


def _listed(names: list[str]) -> str:
    shown = [repr(name[:40]) for name in names[:SHOWN_EVENTS]]
    return ", ".join([*shown, "..."] if len(names) > SHOWN_EVENTS else shown)
