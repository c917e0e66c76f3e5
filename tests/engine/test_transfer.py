from typing import NamedTuple

import torch
from hypothesis import given
from hypothesis import strategies as st

from klmopd_cli.engine.transfer import pack, unpack
from tests.tiny import quick


class Pair(NamedTuple):
    left: object
    right: object


def tensor(shape, dtype, transposed):
    values = (torch.randn(shape, generator=torch.manual_seed(0)) * 9).to(dtype)
    return values.mT if transposed and values.ndim > 1 else values


DTYPES = st.sampled_from([torch.bool, torch.int32, torch.int64, torch.float32])
TENSORS = st.builds(tensor, st.lists(st.integers(0, 5), max_size=3), DTYPES, st.booleans())
TREES = st.recursive(
    TENSORS | st.none() | st.booleans(),
    lambda child: st.builds(Pair, child, child) | st.lists(child, max_size=3).map(tuple),
    max_leaves=8,
)


def described(tree):
    if isinstance(tree, tuple):
        return type(tree), [described(child) for child in tree]
    return (tree.dtype, tree.shape, tree.tolist()) if torch.is_tensor(tree) else tree


@quick
@given(TREES)
def test_a_batch_comes_back_whole_from_one_buffer(tree):
    layout, buffer = pack(tree)
    assert described(unpack(layout, buffer.clone())) == described(tree)


def test_layouts_are_equal_where_only_the_values_differ():
    batches = [(torch.ones(3), True), (torch.zeros(3), True), (torch.ones(4), True)]
    batches.append((torch.ones(3), False))
    same, *others = (pack(batch).layout for batch in batches)
    assert [other in {same} for other in others] == [True, False, False]
