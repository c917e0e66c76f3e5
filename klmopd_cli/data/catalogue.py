"""Which items of an item table take part in a study."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.items import ItemTable
from klmopd_cli.data.split import Split


def items_in_play(
    table: ItemTable, split: Split, logged: pa.Array, final: bool
) -> tuple[ItemTable, pa.Array]:
    """The table of the catalogue's items, and the IDs that it adds to the split's catalogue.

    `logged` has the items of the whole log, before any were left out as too rare.
    """

    def among(item_ids: pa.Array) -> np.ndarray:
        found = pc.is_in(table.item_ids, value_set=item_ids.cast(table.item_ids.type))
        return found.to_numpy(zero_copy_only=False)

    is_listed = among(split.catalogue)
    is_new = table.has_content & ~is_listed & ~among(split.past.item_ids)
    if split.leaves_one_out and not final:  # the protocol takes the file's items as given
        is_new[:] = False
    if any(split.left_out.values()):
        is_new &= ~among(logged) | among(split.log.item_ids)
    if split.dropped_rows:  # validation knows nothing of the test window
        is_new &= table.available_from <= split.log.time.max()
    return table.select(is_listed | is_new), table.item_ids.filter(pa.array(is_new))
