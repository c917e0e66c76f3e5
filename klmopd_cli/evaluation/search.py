"""Beam search over a request's candidates, batched over requests."""

from typing import NamedTuple

import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch
from klmopd_cli.models.decoding import DecodeSession
from klmopd_cli.models.kernels import largest
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.models.recommender import Recommender


class ItemFilter(NamedTuple):
    """Narrows the items. A prefix is searched while some allowed item lies under it."""

    allowed_below: Tensor  # [node] how many of its catalogue items are allowed
    available_from: Tensor | None  # [node] the earliest among them; None if all always are
    time: Tensor  # [request]
    request: Tensor  # [barred] those of them that are barred for one request
    item: Tensor  # [barred]
    allowed_candidates: Tensor  # [candidate] the others' shares must not steer the beam


class SearchResult(NamedTuple):
    items: Tensor  # [request, beam] best first, as `Histories.item` numbers them; -1 past the last
    scores: Tensor  # [request, beam] log-probabilities, which no filter changes
    survived: Tensor  # [target, level] is the target's prefix still in the beam


@torch.inference_mode()
def beam_search(
    model: Recommender,
    prior: TriePrior,
    batch: Batch,
    beam: int,
    item_filter: ItemFilter | None = None,
) -> SearchResult:
    encoded = model.encode(prior, batch)
    if item_filter and encoded.mixture:
        shares = encoded.mixture.candidates * item_filter.allowed_candidates
        encoded = encoded._replace(mixture=encoded.mixture._replace(candidates=shares))
    session = DecodeSession(model, prior, encoded)
    beams, levels = session.beams, prior.trie.levels
    targets = beams.track(batch.targets.request, batch.targets.item) if batch.targets else None
    barred = beams.track(item_filter.request, item_filter.item) if item_filter else None
    survived = []
    for level in range(1, levels + 1):
        following, in_catalogue = session.next_tokens(), None
        if item_filter and barred:
            allowed = item_filter.allowed_below[beams.children]
            in_catalogue = allowed > barred.sum_by_cell(torch.ones_like(item_filter.item), allowed)
            if item_filter.available_from is not None:
                launch = item_filter.available_from[beams.children]
                in_catalogue &= launch <= item_filter.time[:, None, None]
        extended = following.log_probs + following.log_mass[..., None]
        is_real = session.leads_to_item(following, in_catalogue)
        extended = torch.where(is_real, extended, -torch.inf).flatten(1)
        choice = largest(extended, min(beam, extended.shape[1]))
        if level == levels:
            scores, order = extended.gather(1, choice).sort(descending=True)
            choice = choice.gather(1, order)
        session.advance(choice)
        if targets:
            survived.append(targets.in_beam & batch.reachable)
    items = torch.where(scores > -torch.inf, beams.items(), -1)
    return SearchResult(items, scores, torch.stack(survived, dim=1) if survived else items[:0])
