"""All that a seed's models have in common. With a set of weights, it is a whole recommender."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from klmopd_cli.batching.batcher import Batcher
from klmopd_cli.engine.devices import has_bfloat16
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.features.pointer_features import CANDIDATE_FEATURES, REQUEST_FEATURES, width
from klmopd_cli.models import sizes
from klmopd_cli.models.backbones import BACKBONES
from klmopd_cli.models.backbones.interface import ModelDims
from klmopd_cli.models.pointer import HIDDEN
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.models.recommender import Recommender
from klmopd_cli.semantic_ids.trie import Trie
from klmopd_cli.spec.resolved import ResolvedModel


@dataclass(frozen=True)
class ModelFactory:
    spec: ResolvedModel
    item_index: ItemIndex
    statistics: ItemStatistics
    codes: np.ndarray  # [item, level]
    codebook_size: int
    device: torch.device

    @cached_property
    def dims(self) -> ModelDims:
        objectives = len(self.item_index.weight_scale)
        return sizes.model_dims(self.spec, self.codes.shape[1], self.codebook_size, objectives)

    @cached_property
    def prior(self) -> TriePrior:
        trie = Trie(self.codes, self.codebook_size, max(self._temporary_ids, 1))
        return TriePrior(trie, self.statistics).to(self.device)

    @cached_property
    def earliest_launch(self) -> np.ndarray:
        """`[node]`: the first `available_from` among the items below it."""
        return self.prior.trie.totals(self.statistics.content.available_from, np.minimum)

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
        hidden = HIDDEN
        if weights and "pointer.read_slot.weight" in weights:  # a stored model keeps its size
            hidden = len(weights["pointer.read_slot.weight"])
        index, rates = self.item_index, self.statistics.rates.shape[2]
        pointer = width(CANDIDATE_FEATURES, index), width(REQUEST_FEATURES, index), hidden
        model = Recommender(self.spec.backbone, self.dims, rates, pointer)
        if weights is not None:
            model.load_state_dict(_with_later_features(weights, model))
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


def _with_later_features(weights: dict[str, Tensor], model: Recommender) -> dict[str, Tensor]:
    """A model from before a pointer feature was added gives that feature no weight."""
    readers = {"pointer.read_slot.weight", "pointer.read_context.weight"} & weights.keys()
    added = {name: model.get_parameter(name).shape[1] - weights[name].shape[1] for name in readers}
    return weights | {
        name: functional.pad(weights[name], (0, max(added[name], 0))) for name in added
    }
