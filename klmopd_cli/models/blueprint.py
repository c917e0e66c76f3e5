"""All that a seed's models have in common. With a set of weights, it is a whole recommender."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.data.batches import Batcher
from klmopd_cli.data.histories import Histories, Vocabulary
from klmopd_cli.data.slots import feature_counts
from klmopd_cli.data.statistics import ItemStatistics
from klmopd_cli.models.backbone import Shape
from klmopd_cli.models.catalogue import Catalogue
from klmopd_cli.models.recommender import BACKBONES, Recommender
from klmopd_cli.semantic_ids.trie import Trie
from klmopd_cli.spec.training import ModelSpec

SEARCH_FLOATS = 2**20  # in a layer's activations on a CPU, so that they stay in its cache
GPU_SCALE = 128
TRAINING_FLOATS = 2**27  # kept for the backward pass on a CPU, if no two queries share a history


@dataclass(frozen=True)
class Blueprint:
    spec: ModelSpec  # with its defaults filled in
    vocabulary: Vocabulary
    statistics: ItemStatistics
    codes: np.ndarray  # [item, level]
    codebook_size: int
    device: torch.device

    @cached_property
    def shape(self) -> Shape:
        sizes = self.spec.model_dump(include=set(Shape._fields))
        objectives = len(self.vocabulary.weight_scale)
        return Shape(self.codes.shape[1], self.codebook_size + 1, objectives, **sizes)

    @cached_property
    def catalogue(self) -> Catalogue:
        trie = Trie(self.codes, self.codebook_size, max(self._temporary_ids, 1))
        return Catalogue(trie, self.statistics.rates).to(self.device)

    @property
    def _temporary_ids(self) -> int:
        return min(self.spec.max_copies or 0, self.codebook_size ** (self.codes.shape[1] - 1))

    def batcher(self, histories: Histories) -> Batcher:
        return Batcher(
            histories,
            self.statistics,
            self.spec.max_history,
            BACKBONES[self.spec.backbone].causal,
            BACKBONES[self.spec.backbone].uses_popularity,
            self.spec.max_copies or 0,
            self.spec.suggestions or 0,
            self._temporary_ids,
            self.device,
        )

    def model(self, weights: dict[str, Tensor] | None = None) -> Recommender:
        """With fresh weights from torch's global generator, if none are given."""
        features = feature_counts(self.vocabulary, self.statistics)
        rates = self.statistics.rates.shape[2]
        model = Recommender(self.spec.backbone, self.shape, rates, features)
        if weights is not None:
            model.load_state_dict(weights)
        return model.to(self.device).eval()

    def micro_batch(self) -> int:
        """How many queries to train on at once, so that their activations fit in memory."""
        shape = self.shape
        inner = shape.heads * shape.head_size
        positions = self.spec.max_history * (
            1 if BACKBONES[self.spec.backbone].causal else shape.levels
        )
        per_position = 6 * shape.width + 4 * inner + 2 * shape.feed_forward
        floats = per_position * (
            positions * shape.encoder_layers + shape.levels * shape.decoder_layers
        )
        floats += (
            positions * 4 * inner * shape.decoder_layers + shape.levels * 20 * shape.vocabulary
        )
        return max(TRAINING_FLOATS * (1 if self.device.type == "cpu" else 8) // floats, 1)

    def search_batch(self, beam: int) -> int:
        """How many requests to search at once."""
        shape = self.shape
        floats = max(beam, self.spec.max_history) * max(shape.feed_forward, shape.vocabulary)
        return max(SEARCH_FLOATS * (1 if self.device.type == "cpu" else GPU_SCALE) // floats, 1)
