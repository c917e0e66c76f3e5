"""What all of a seed's models share and none of them trains: the trie, and its popularity."""

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.features.item_statistics import ItemStatistics
from klmopd_cli.semantic_ids.trie import Trie

PSEUDO_RATE = 0.1  # added to each counted item's rates, which have a mean of 1
UNCOUNTED_RATE = 1e-4  # of an item that comes after the snapshot


class TriePrior(nn.Module):
    features: Tensor  # [snapshot * node, 1 + rate]: is it the dead end, then each rate's log

    def __init__(self, trie: Trie, statistics: ItemStatistics) -> None:
        super().__init__()
        rates = statistics.rates
        self.trie = trie
        self.nodes = len(trie.leaf_item)
        features = np.zeros((len(rates), self.nodes, 1 + rates.shape[2]), dtype=np.float32)
        features[:, 0, 0] = 1
        for snapshot, table in enumerate(rates):
            pseudo = np.where(table.any(axis=1), PSEUDO_RATE, UNCOUNTED_RATE).astype(np.float32)
            is_launching, launch_rate = statistics.launches(snapshot)
            pseudo[is_launching] += launch_rate
            features[snapshot, 1:, 1:] = np.log(trie.totals(table + pseudo[:, None])[1:])
        self.register_buffer("features", torch.from_numpy(features).flatten(0, 1), persistent=False)

    def logits(self, nodes: Tensor, snapshot: Tensor, weights: Tensor) -> Tensor:
        """A weighted sum of the features of `nodes`, `[query, prefix, token]`.

        `weights` is `[prefix, feature]`, or `[1, feature]` for all prefixes.
        """
        if len(snapshot) == len(weights) == 1 and nodes.numel() > self.nodes:
            # In a large search, it is cheaper to weigh every node once.
            table = self.features.view(-1, self.nodes, weights.shape[1]).index_select(0, snapshot)
            return (table[0] @ weights[0]).index_select(0, nodes.flatten()).view_as(nodes)
        rows = (nodes + snapshot[:, None, None] * self.nodes).transpose(0, 1)
        features = self.features.index_select(0, rows.flatten())
        logits = features.view(len(weights), -1, weights.shape[1]) @ weights[..., None]
        return logits.view_as(rows).transpose(0, 1)
