"""What a model knows by name. It comes from the training rows and the item table alone."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import user_blocks
from klmopd_cli.data.split import Split

MAX_EVENTS = 8  # rarer event types share the code 0 with those never seen
FEW_IDS = 20  # IDs are few if the catalogue has this many times more


@dataclass(frozen=True)
class ItemIndex:
    item_ids: pa.Array  # [item] the catalogue
    event_names: tuple[str, ...]  # coded from 1
    weight_scale: np.ndarray  # [objective] the median positive weight

    @classmethod
    def of(cls, split: Split, new_items: pa.Array | None = None) -> Self:
        """`new_items` have no training row, and come last."""
        log, is_training = split.log, split.is_training
        counts = np.zeros(len(log.event_names), dtype=np.int64)
        for block in user_blocks(log.offsets):
            counts += np.bincount(log.event[block][is_training[block]], minlength=len(counts))
        commonest = np.sort(np.argsort(-counts, kind="stable")[:MAX_EVENTS])
        positives = (weight[is_training & (weight > 0)] for weight in log.weight.T)
        catalogue = split.catalogue
        if new_items is not None:
            catalogue = pa.concat_arrays([catalogue, new_items.cast(catalogue.type)])
        return cls(
            catalogue,
            tuple(log.event_names[event] for event in commonest if counts[event]),
            np.array([np.median(weight, overwrite_input=True) for weight in positives]),
        )

    def __len__(self) -> int:
        return len(self.item_ids)

    def find(self, item_ids: pa.Array) -> np.ndarray:
        """Each ID's number in the catalogue, or -1."""
        if len(item_ids) * FEW_IDS < len(self):  # hashing the catalogue would outlast a request
            wanted = item_ids.to_numpy(zero_copy_only=False)
            texts, numbers = self._sorted
            place = texts.searchsorted(wanted).clip(max=len(texts) - 1)
            return np.where(texts[place] == wanted, numbers[place], -1)
        numbers = pc.index_in(item_ids, value_set=self.item_ids.cast(item_ids.type))
        return numbers.fill_null(-1).to_numpy()

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        numbers = pc.sort_indices(self.item_ids)
        texts = self.item_ids.take(numbers).to_numpy(zero_copy_only=False)
        return texts, numbers.to_numpy().astype(np.int64)
