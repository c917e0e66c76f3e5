"""The REG4Rec-style backbone: T5 over one gated mixture of token embeddings per row."""

import math

import torch

from klmopd_cli.models.backbones.reg4rec import Reg4RecStyle
from tests.models.test_tiger import (
    LAYOUTS,
    SHAPE,
    assert_matches_reference,
    assert_trains_and_scores,
    embedded,
    scrambled,
)


def mixed(model, tokens):
    views = embedded(model, tokens)
    odds = (model.router.weight @ sum(views) / 3 + model.router.bias).exp()
    return [sum(each * view for each, view in zip(odds, views, strict=True)) / odds.sum()]


@LAYOUTS
def test_logits_and_gradients_are_those_of_t5_over_mixed_rows(query_request, beams):
    assert_matches_reference(scrambled(Reg4RecStyle), mixed, query_request, beams)


def test_the_gate_shares_a_row_among_its_codebooks():
    model = Reg4RecStyle(SHAPE)
    model.codes.weight.data[:] = torch.arange(21.0)[:, None]
    model.router.bias.data[:] = torch.tensor([0, math.log(2), math.log(5)])
    rows = model.embed_rows(torch.tensor([[[4, 0, 6]]]))
    expected = (1 * 4 + 2 * (7 + 0) + 5 * (14 + 6)) / 8
    torch.testing.assert_close(rows, torch.full((1, 1, 1, SHAPE.width), expected))


def test_the_whole_pipeline_runs(tmp_path):
    assert_trains_and_scores(tmp_path, "reg4rec-style", True)
