"""A sparse matrix times a table of vectors, where the table is too large for the cache."""

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional


def times(matrix: sparse.csr_array, table: np.ndarray) -> np.ndarray:
    """`matrix @ table` in float32. Unlike SciPy's product, it fetches the table's rows ahead.

    One thread sums each row of the result, so the number of threads does not change it.
    """
    columns, starts, values = map(torch.from_numpy, (matrix.indices, matrix.indptr, matrix.data))
    sums = functional.embedding_bag(
        columns,
        torch.from_numpy(table),
        starts,
        mode="sum",
        per_sample_weights=values,
        include_last_offset=True,
    )
    return sums.numpy()
