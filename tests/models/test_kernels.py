"""Each CPU kernel against the plain formula in float64."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.testing import assert_close

from klmopd_cli.models.kernels import (
    BLOCK_ROWS,
    MANY_POSITIONS,
    MANY_ROWS,
    MANY_TRAINING_ROWS,
    attention,
    in_blocks,
    largest,
    layer_norm,
    linear,
    linear_relu,
)
from tests.tiny import quick


def assert_same_values_and_gradients(kernel, formula, *shapes):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    results = kernel(*inputs), formula(*(each.double() for each in inputs)).float()
    assert_close(*results, rtol=1e-4, atol=1e-4)
    gradients = [torch.autograd.grad(result.sin().sum(), inputs) for result in results]
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("rows", [3, MANY_TRAINING_ROWS])
def test_linear_is_a_matrix_product_and_an_optional_residual_or_bias(rows):
    shapes = (rows, 5), (7, 5), (rows, 7)
    assert_same_values_and_gradients(linear, lambda x, w: x @ w.T, *shapes[:2])
    assert_same_values_and_gradients(linear, lambda x, w, r: r + x @ w.T, *shapes)
    assert_same_values_and_gradients(linear, lambda x, w, b: b + x @ w.T, *shapes[:2], (7,))


@quick
@given(st.sampled_from([2, 30]), st.integers(1, 60), st.integers(1, 60))
@example(30, MANY_POSITIONS, MANY_POSITIONS)
def test_attention_is_a_softmax_over_keys_at_any_size(batch, queries, keys):
    bias = torch.randn(batch, 1, queries, keys, generator=torch.manual_seed(1))
    bias[..., 1::3] = -torch.inf

    def formula(q, k, v):
        weights = (torch.einsum("bhqs,bhks->bhqk", q, k) * 0.3 + bias).softmax(-1)
        return torch.einsum("bhqk,bhks->bqhs", weights, v).flatten(2)

    shapes = [(batch, 3, count, 4) for count in (queries, keys, keys)]
    assert_same_values_and_gradients(lambda *qkv: attention(*qkv, bias, 0.3), formula, *shapes)


@pytest.mark.parametrize("rows", [3, MANY_ROWS])
def test_layer_norm_centres_and_scales_each_row(rows):
    hidden = torch.tensor([[1.0, 5.0], [7.0, 7.0], [3.002, 3.0]]).repeat(rows, 1)
    small = 0.001 / (0.001**2 + 1e-5) ** 0.5
    expected = torch.tensor([[-1, 1], [0, 0], [small, -small]]).repeat(rows, 1)
    assert_close(layer_norm(hidden), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize("rows", [3, MANY_ROWS])
def test_linear_relu_zeroes_what_is_negative(rows):
    inputs, weight = torch.tensor([[1.0, 2.0]]).repeat(rows, 1), torch.tensor([[3.0, 1], [1, -3]])
    with torch.no_grad():
        assert linear_relu(inputs, weight).tolist() == [[5, 0]] * rows
        assert linear_relu(inputs, weight, torch.tensor([-6.0, 7])).tolist() == [[0, 2]] * rows


@quick
@given(st.sampled_from([1, 40]), st.integers(1, 600), st.integers(1, 600), st.floats(0, 1))
def test_largest_finds_each_rows_largest_values_once(rows, columns, count, share_barred):
    count, generator = min(count, columns), torch.manual_seed(0)
    values = torch.randint(-99, 0, (rows, columns), generator=generator).float()  # with ties
    values[torch.rand(rows, columns, generator=generator) < share_barred] = -torch.inf
    for row, chosen in zip(values.tolist(), largest(values, count).tolist(), strict=True):
        assert len(set(chosen)) == count
        assert sorted(row[index] for index in chosen) == sorted(row)[-count:]


@pytest.mark.parametrize("rows", [3, BLOCK_ROWS + 1, 2 * BLOCK_ROWS, 2 * BLOCK_ROWS + MANY_ROWS])
def test_working_in_blocks_counts_each_row_once(rows):
    def product(left, right):
        return (left * right).sum(1)

    shapes = (rows, 2), (rows, 2)
    assert_same_values_and_gradients(lambda *both: in_blocks(product, *both), product, *shapes)
