"""What is known of items apart from their rows."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

ALWAYS = np.iinfo(np.int64).min  # the `available_from` of an item that has no such time


@dataclass(frozen=True)
class ItemTable:
    """Items are in the order of their IDs as text, whatever the order of the file."""

    item_ids: pa.Array  # [item] text, distinct
    text: pa.Array  # [item] the text columns joined by a space; empty if it has none
    category_offsets: np.ndarray  # [item + 1] int64: item i has those from offsets[i] to the next
    categories: np.ndarray  # [entry] uint64, a hash of the column's name and the value
    numbers: np.ndarray  # [item, column] float64; NaN where a cell is empty
    available_from: np.ndarray  # [item] int64, microseconds since 1970 in UTC

    def __len__(self) -> int:
        return len(self.item_ids)

    @property
    def has_content(self) -> np.ndarray:
        """`[item]`."""
        has_text = pc.not_equal(self.text, "").to_numpy(zero_copy_only=False)
        return has_text | (np.diff(self.category_offsets) > 0) | ~np.isnan(self.numbers).all(axis=1)

    def places(self, item_ids: pa.Array) -> np.ndarray:
        """Each ID's number in the table, or the table's length if it lacks that item."""
        found = pc.index_in(item_ids, value_set=self.item_ids.cast(item_ids.type))
        return found.fill_null(len(self)).to_numpy()

    def launch_times(self, item_ids: pa.Array) -> np.ndarray:
        return np.append(self.available_from, ALWAYS)[self.places(item_ids)]

    def select(self, mask: np.ndarray) -> "ItemTable":
        lengths, arrow_mask = np.diff(self.category_offsets), pa.array(mask)
        return ItemTable(
            self.item_ids.filter(arrow_mask),
            self.text.filter(arrow_mask),
            np.append(0, np.cumsum(lengths[mask])),
            self.categories[np.repeat(mask, lengths)],
            self.numbers[mask],
            self.available_from[mask],
        )
