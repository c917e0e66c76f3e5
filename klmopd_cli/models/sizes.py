"""How much of a model's work is done at once, from its size and the device."""

import torch

from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.models.backbones.interface import ModelDims
from klmopd_cli.spec.resolved import ResolvedModel, ResolvedSpec

SEARCH_FLOATS = 2**20  # in a layer's activations on a CPU, so that they stay in its cache
GPU_SEARCH_FLOATS = 2**24  # enough to fill a GPU, and few enough to leave batches for all workers
TRAINING_FLOATS = 2**27  # kept for the backward pass on a CPU, if no two queries share a history
GPU_BYTES_PER_FLOAT = 16  # so that those activations take at most a quarter of a GPU's memory
SMALL_MODEL_QUERIES = 512  # a model is small if so many queries fit in `TRAINING_FLOATS`
SHARED_PARAMETERS = 2**27  # of all the models that train, or are scored, together


def model_dims(spec: ResolvedModel, levels: int, codebook_size: int, objectives: int) -> ModelDims:
    """There is one token more than the codebook has, for unknown items."""
    layers = spec.model_dump(include=set(ModelDims._fields))
    return ModelDims(levels, codebook_size + 1, objectives, **layers)


def dims_of(spec: ResolvedSpec) -> ModelDims:
    ids = spec.tokenizer
    return model_dims(spec.model, ids.levels, ids.codebook_size, len(spec.objectives))


def is_small(spec: ResolvedModel, dims: ModelDims) -> bool:
    """A small model's operations are too short to share between cores, or to fill a GPU."""
    return micro_batch(spec, dims, torch.device("cpu")) >= SMALL_MODEL_QUERIES


def trains_side_by_side(spec: ResolvedModel, dims: ModelDims) -> bool:
    """On a CPU, does each core take a micro-batch? Dropout masks would come in no fixed order."""
    return is_small(spec, dims) and not dims.dropout


def micro_batch(spec: ResolvedModel, dims: ModelDims, device: torch.device) -> int:
    """How many queries to train on at once, so that their activations fit in memory."""
    inner = dims.heads * dims.head_size
    positions = spec.max_history * (1 if BACKBONES[spec.backbone].causal else dims.levels)
    per_position = 6 * dims.width + 4 * inner + 2 * dims.feed_forward
    floats = per_position * (positions * dims.encoder_layers + dims.levels * dims.decoder_layers)
    floats += positions * 4 * inner * dims.decoder_layers + dims.levels * 20 * dims.vocabulary
    room = TRAINING_FLOATS
    if device.type == "cuda":
        room = torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_FLOAT
    return max(room // floats, 1)


def search_batch(spec: ResolvedModel, dims: ModelDims, beam: int, device: torch.device) -> int:
    """How many requests to search at once."""
    floats = max(beam, spec.max_history) * max(dims.feed_forward, dims.vocabulary)
    return max((SEARCH_FLOATS if device.type == "cpu" else GPU_SEARCH_FLOATS) // floats, 1)


def models_at_once(dims: ModelDims) -> int:
    """How many models may be in memory together, with their optimisers."""
    per_layer = dims.width * (8 * dims.heads * dims.head_size + 2 * dims.feed_forward)
    tables = 2 * dims.levels * dims.vocabulary * dims.width
    parameters = per_layer * (dims.encoder_layers + dims.decoder_layers) + tables
    return max(SHARED_PARAMETERS // parameters, 1)
