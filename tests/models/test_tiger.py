"""The TIGER backbone against T5 written out for one history, with no cache and no packing."""

import io
import math

import numpy as np
import pandas as pd
import pytest
import torch
from typer.testing import CliRunner

from klmopd_cli.batching.batch import Batch
from klmopd_cli.batching.packing import one_per_sequence, packed
from klmopd_cli.cli.main import app
from klmopd_cli.models.backbones import tiger
from klmopd_cli.models.backbones.interface import ModelDims
from klmopd_cli.models.backbones.tiger import Tiger, distance_bucket
from klmopd_cli.models.kernels import dropout

SHAPE = ModelDims(
    levels=3, vocabulary=7, objectives=2, width=12, encoder_layers=2, decoder_layers=2,
    heads=2, head_size=5, feed_forward=20, dropout=0.0,
)  # fmt: skip
# Six histories, as runs of rows. The first three are one user's.
STARTS, ENDS = np.array([0, 0, 0, 9, 12, 14]), np.array([1, 4, 9, 12, 14, 15])
ROW_TOKENS = torch.randint(7, (15, 3), generator=torch.Generator().manual_seed(0))


def scrambled(backbone, **sizes):
    """No weight keeps a neutral start that would hide a mistake."""
    torch.manual_seed(0)
    model = backbone(SHAPE._replace(**sizes)).eval()
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.2
    return model


def batch_of(query_request=None):
    """Packed as for training if each query's request is given, else laid out as for search."""
    if query_request is None:
        query_request, packing = np.arange(len(ENDS)), one_per_sequence(STARTS, ENDS, 9)
    else:
        packing = packed(STARTS, ENDS, np.array(query_request), causal=False)
    layout = {name: torch.tensor(getattr(packing, name)) for name in packing._fields[1:-1]}
    layout |= {"query_request": torch.tensor(query_request), "in_order": packing.in_order}
    return Batch(**dict.fromkeys(Batch.__annotations__) | layout), ROW_TOKENS[packing.row]


def spelled(model, batch, tokens, ids):
    """`ids` is `[query, beam, level]`. Gives logits `[query, beam, level, token]`."""
    history = model.encode(batch, tokens)
    if ids.shape[1] == 1:  # as training does it
        return model.decode(history, 0, None, ids[..., :-1])[0]
    logits, state = model.decode(history, 0, None, ids[:, :1, :0])
    beams = torch.zeros(ids.shape[1], dtype=torch.long, device=ids.device)
    levels, state = [logits[:, beams]], state[:, beams]
    for level in range(1, SHAPE.levels):
        logits, state = model.decode(history, level, state, ids[..., level - 1 : level])
        levels.append(logits)
    return torch.cat(levels, dim=2)


def embedded(model, tokens):
    return [model.codes.weight[level * 7 + token] for level, token in enumerate(tokens)]


def reference(model, inputs, prefix):
    """Logits `[level, token]`, from the encoder's `inputs`, `[position, width]`."""

    def norm(module, x):
        return module.weight * x / (x.square().mean(1, keepdim=True) + 1e-6).sqrt()

    def attend(branch, queries, keys, values, bias):
        heads = [
            (queries[:, part] @ keys[:, part].T + bias[..., head]).softmax(1) @ values[:, part]
            for head, part in enumerate([slice(0, 5), slice(5, 10)])
        ]
        return torch.cat(heads, dim=1) @ branch.merge.weight.T

    def read(branch, x):
        return norm(branch.norm, x) @ branch.project.weight.T

    def bucket(offset):
        far = abs(offset) >= 8
        size = min(8 + int(2 * math.log2(abs(offset) / 8)), 15) if far else abs(offset)
        return size + 16 * (offset > 0)

    x, places = inputs, range(len(inputs))
    bias = model.encoder_bias[torch.tensor([[bucket(k - q) for k in places] for q in places])]
    for layer in model.encoder:
        x = x + attend(layer.own, *read(layer.own, x).chunk(3, dim=1), bias)
        x = x + read(layer.mlp, x).relu() @ layer.mlp.merge.weight.T
    tables = (norm(model.encoder_norm, x) @ model.keys_and_values.weight.T).split(10, dim=1)

    y = torch.stack([model.start, *embedded(model, prefix)])
    back = torch.arange(3)[:, None] - torch.arange(3)
    bias = model.decoder_bias[back.abs()].masked_fill(back[..., None] < 0, -torch.inf)
    for layer, keys, values in zip(model.decoder, tables[::2], tables[1::2], strict=True):
        y = y + attend(layer.own, *read(layer.own, y).chunk(3, dim=1), bias)
        y = y + attend(layer.cross, read(layer.cross, y), keys, values, torch.zeros(2))
        y = y + read(layer.mlp, y).relu() @ layer.mlp.merge.weight.T
    y = norm(model.decoder_norm, y)
    return torch.stack([head.weight @ row for head, row in zip(model.heads, y, strict=True)])


def assert_matches_reference(model, embed_row, query_request, beams):
    batch, tokens = batch_of(query_request)
    ids = torch.randint(7, (len(batch.query_request), beams, 3))
    expected = []
    for request, own_ids in zip(batch.query_request.tolist(), ids, strict=True):
        rows = ROW_TOKENS[STARTS[request] : ENDS[request]]
        inputs = torch.stack([vector for row in rows for vector in embed_row(model, row)])
        expected.append(torch.stack([reference(model, inputs, each[:-1]) for each in own_ids]))
    results = spelled(model, batch, tokens, ids), torch.stack(expected)
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    parameters = list(model.parameters())
    gradients = [
        torch.autograd.grad(logits.sin().mean(), parameters, materialize_grads=True)
        for logits in results
    ]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def assert_trains_and_scores(out, backbone, copy_history):
    settings = [
        f"model={{backbone: {backbone}, copy_history: {copy_history}, width: 8, heads: 2, "
        "encoder_layers: 1, decoder_layers: 1, max_history: 4}",
        "data.simulate={users: 60, items: 30, days: 20}",
        *(f"{stage}.steps=2" for stage in ("tokenizer", "pretrain", "teachers", "distill")),
        "calibration.requests=32",
        "evaluation.beam=20",
    ]
    options = ["--out", str(out), "--device", "cpu", "--quiet", "--format", "csv"]
    result = CliRunner().invoke(app, ["train", *options, *(f"--set={each}" for each in settings)])
    assert result.exit_code == 0, result.exception
    rows = pd.read_csv(io.StringIO(result.stdout))
    recall = rows.query("arm == 'kl-mopd' and objective == 'joint' and metric == 'recall'")
    assert 0 < recall["value"].max() <= 1


LAYOUTS = pytest.mark.parametrize(
    ("query_request", "beams"),
    [([0, 1, 1, 1, 2, 3, 4, 4, 5], 1), (None, 2)],
    ids=["packed sequences", "one history a sequence"],
)


@LAYOUTS
@pytest.mark.parametrize("encoder_layers", [0, 2])
def test_logits_and_gradients_are_those_of_plain_t5(query_request, beams, encoder_layers):
    model = scrambled(Tiger, encoder_layers=encoder_layers)
    assert_matches_reference(model, embedded, query_request, beams)


def test_encoding_a_sequence_at_a_time_changes_nothing(monkeypatch):
    monkeypatch.setattr(tiger, "CACHED_SCORES", 1)
    assert_matches_reference(scrambled(Tiger), embedded, range(6), 1)


def test_the_summary_does_not_depend_on_the_layout():
    model = scrambled(Tiger)
    summaries = [model.encode(*batch_of(layout)).summary for layout in (range(6), None)]
    torch.testing.assert_close(*summaries, atol=1e-5, rtol=1e-5)


def test_distances_past_eight_get_two_buckets_a_doubling():
    distances = torch.tensor([0, 7, 8, 11, 12, 16, 23, 32, 64, 90, 91, 128, 5000])
    assert distance_bucket(distances, 16).tolist() == [
        0,
        7,
        8,
        8,
        9,
        10,
        11,
        12,
        14,
        14,
        15,
        15,
        15,
    ]


@pytest.mark.parametrize("rate", [0.1, 0.75])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    kept = dropout(torch.ones(101, 999), rate)
    assert kept.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
    assert (kept == 0).float().mean().item() == pytest.approx(rate, abs=0.005)


def test_dropout_acts_in_training_alone_and_follows_the_seed():
    model, ids = scrambled(Tiger, dropout=0.3), torch.zeros(6, 1, 3, dtype=torch.long)

    def logits(seed):
        torch.manual_seed(seed)
        return spelled(model, *batch_of(range(6)), ids)

    assert torch.equal(logits(0), logits(1))
    model.train()
    assert torch.equal(logits(0), logits(0))
    assert not torch.equal(logits(0), logits(1))


def test_no_value_is_read_back_from_the_device():
    batch, tokens = batch_of(range(6))
    moved = {
        name: each.to("meta") for name, each in batch._asdict().items() if torch.is_tensor(each)
    }
    model = scrambled(Tiger, dropout=0.1).to("meta").train()  # its tensors have no values to read
    ids = torch.zeros(6, 1, 3, dtype=torch.long, device="meta")
    assert spelled(model, batch._replace(**moved), tokens.to("meta"), ids).shape == (6, 1, 3, 7)


@pytest.mark.parametrize("copy_history", [True, False])
def test_the_whole_pipeline_runs(tmp_path, copy_history):
    assert_trains_and_scores(tmp_path, "tiger", copy_history)
