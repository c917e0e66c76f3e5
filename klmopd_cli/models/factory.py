"""All that a seed's models have in common. With a set of weights, it is a whole recommender."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from klmopd_cli.batching.batcher import Batcher
from klmopd_cli.data.histories import Histories, Vocabulary
from klmopd_cli.data.slots import feature_counts
from klmopd_cli.data.statistics import ItemStatistics
from klmopd_cli.engine.devices import has_bfloat16
from klmopd_cli.models import sizes
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.models.backbones.interface import ModelDims
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.semantic_ids.trie import Trie
from klmopd_cli.spec.training import ModelSpec


@dataclass(frozen=True)
class ModelFactory:
    spec: ModelSpec  # with its defaults filled in
    vocabulary: Vocabulary
    statistics: ItemStatistics
    codes: np.ndarray  # [item, level]
    codebook_size: int
    device: torch.device

    @cached_property
    def dims(self) -> ModelDims:
        objectives = len(self.vocabulary.weight_scale)
        return sizes.model_dims(self.spec, self.codes.shape[1], self.codebook_size, objectives)

    @cached_property
    def prior(self) -> TriePrior:
        trie = Trie(self.codes, self.codebook_size, max(self._temporary_ids, 1))
        return TriePrior(trie, self.statistics.rates).to(self.device)

    @property
    def _temporary_ids(self) -> int:
        return min(self.spec.max_copies or 0, self.codebook_size ** (self.codes.shape[1] - 1))

    def batcher(self, histories: Histories) -> Batcher:
        return Batcher(
            histories,
            self.statistics,
            self.spec.max_history,
            causal=BACKBONES[self.spec.backbone].causal,
            counted_only=BACKBONES[self.spec.backbone].uses_popularity,
            max_copies=self.spec.max_copies or 0,
            suggestions=self.spec.suggestions or 0,
            max_unknown=self._temporary_ids,
            padded=self.device.type != "cpu",
        )

    def model(self, weights: dict[str, Tensor] | None = None) -> Recommender:
        """With fresh weights from torch's global generator, if none are given.

        It computes in float32, so that its lists are the same on every device.
        """
        features = feature_counts(self.vocabulary, self.statistics)
        model = Recommender(self.spec.backbone, self.dims, self.statistics.rates.shape[2], features)
        if weights is not None:
            model.load_state_dict(weights)
        return model.to(self.device).eval()

    def training_model(self, weights: dict[str, Tensor] | None = None) -> Recommender:
        """As `model`, in bfloat16 where that pays. For a small model, the casts cost more."""
        model = self.model(weights)
        model.mixed_precision = has_bfloat16(self.device) and not sizes.is_small(
            self.spec, self.dims
        )
        return model

    def search_batch(self, beam: int) -> int:
        return sizes.search_batch(self.spec, self.dims, beam, self.device)
