import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st
from scipy import sparse

from klmopd_cli.engine import threads
from klmopd_cli.features.sparse_products import times
from tests.tiny import quick


def operands(rows, columns, density):
    random = np.random.default_rng(0)
    matrix = random.random((rows, columns), "f") * (random.random((rows, columns)) < density)
    return matrix, random.standard_normal((columns, 64), "f")


@quick
@given(st.integers(0, 40), st.integers(0, 40), st.floats(0, 1))
@example(0, 0, 0)
@example(3, 2, 0)
def test_it_is_the_dense_product(rows, columns, density):
    matrix, table = operands(rows, columns, density)
    expected = matrix.astype(float) @ table
    np.testing.assert_allclose(times(sparse.csr_array(matrix), table), expected, atol=1e-4)


def test_the_number_of_threads_changes_no_bit():
    (matrix, table), results = operands(2000, 500, 0.2), []
    for cores in (1, 3):
        with threads.one_core_per_task(cores), threads.tasks_in_turn():
            results.append(times(sparse.csr_array(matrix), table))
    np.testing.assert_array_equal(*results)
