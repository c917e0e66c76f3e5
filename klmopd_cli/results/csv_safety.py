"""Tables that hold users' IDs, as CSV that a spreadsheet can open safely."""

import numpy as np
import pandas as pd

from klmopd_cli.features.item_index import ItemIndex

FORMULA = r"\s*[-=+@]"  # how one starts
# Ordinary IDs that start so, yet can neither call anything nor read a cell: `-5`, `+4420`, `@bob`.
HARMLESS = r"\s*([-+][0-9.]*|@[A-Za-z_]*|@[A-Za-z_]{4}\w*)"  # a column has up to 3 letters


def guard_ids(ids: pd.Series) -> pd.Series:
    """An apostrophe before each ID that a spreadsheet would run. All others are unchanged."""
    return ids.mask(ids.str.match(FORMULA) & ~ids.str.fullmatch(HARMLESS), "'" + ids)


def item_table(item_index: ItemIndex, codes: np.ndarray) -> bytes:
    frame = pd.DataFrame(codes, columns=[f"token_{level + 1}" for level in range(codes.shape[1])])
    frame.insert(0, "item", guard_ids(item_index.item_ids.to_pandas()))
    return frame.to_csv(index=False, lineterminator="\n").encode()
