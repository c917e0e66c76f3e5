"""What all of a seed's models share and none of them trains: the trie, and its popularity."""

import numpy as np
import torch
from torch import Tensor, nn

from klmopd_cli.semantic_ids.trie import Trie

PSEUDO_RATE = 0.1
UNCOUNTED_RATE = 1e-4  # of an item that comes after the snapshot


class Catalogue(nn.Module):
    prior: Tensor  # [snapshot * node, 1 + rate]: is it the dead end, then each rate's log

    def __init__(self, trie: Trie, rates: np.ndarray) -> None:
        """`rates` is `[snapshot, item, rate]`."""
        super().__init__()
        self.trie = trie
        self.nodes = len(trie.leaf_item)
        prior = np.zeros((len(rates), self.nodes, 1 + rates.shape[2]), dtype=np.float32)
        prior[:, 0, 0] = 1
        for snapshot, table in zip(prior, rates, strict=True):
            pseudo = np.where(table.any(axis=1, keepdims=True), PSEUDO_RATE, UNCOUNTED_RATE)
            snapshot[1:, 1:] = np.log(trie.totals(table + pseudo.astype(np.float32))[1:])
        self.register_buffer("prior", torch.from_numpy(prior).flatten(0, 1), persistent=False)

    def popularity(self, nodes: Tensor, snapshot: Tensor, weights: Tensor) -> Tensor:
        """Logits for the nodes `[query, beam, token]`: a weighted sum of their priors."""
        if len(snapshot) == 1 and nodes.numel() > self.nodes:  # weigh the shorter of the two lists
            table = self.prior.view(-1, self.nodes, len(weights)).index_select(0, snapshot)[0]
            return (table @ weights).index_select(0, nodes.flatten()).view_as(nodes)
        rows = (nodes + snapshot[:, None, None] * self.nodes).flatten()
        return (self.prior.index_select(0, rows) @ weights).view_as(nodes)
