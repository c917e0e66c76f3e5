"""Sampling IDs from a model."""

from typing import NamedTuple

import torch
from torch import Tensor

from klmopd_cli.batching.batch import Batch, PointerCandidates
from klmopd_cli.models.beam_state import BeamState
from klmopd_cli.models.decoding import DecodeSession
from klmopd_cli.models.given_ids import GivenIds
from klmopd_cli.models.pointer import Mixture
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.models.recommender import Encoded, Recommender


class Sampled(NamedTuple):
    ids: GivenIds
    beams: BeamState  # its `items` are those that the IDs name


class Guide(NamedTuple):
    """A query that has mass here draws one of these catalogue items, in proportion to it."""

    query: Tensor  # [entry]
    item: Tensor  # [entry]
    mass: Tensor  # [entry]


def encode_for_rollouts(
    model: Recommender, prior: TriePrior, batch: Batch, rollouts: int
) -> Encoded:
    """Each request is encoded once. Decoding needs its pointer's candidates for each query."""
    history, mixture = model.encode(prior, batch)
    if rollouts == 1 or mixture is None or batch.candidates is None:
        return Encoded(history, mixture)
    request, item, source, features, seen_penalty, scale = batch.candidates
    query = request * rollouts + torch.arange(rollouts, device=request.device)[:, None]
    item, source, seen_penalty, scale, shares = (
        each.repeat(rollouts) for each in (item, source, seen_penalty, scale, mixture.candidates)
    )
    candidates = PointerCandidates(query.flatten(), item, source, features[:0], seen_penalty, scale)
    return Encoded(
        history._replace(batch=batch._replace(candidates=candidates)),
        Mixture(mixture.log_generator.index_select(0, batch.query_request), shares),
    )


@torch.no_grad()
def sample_ids(
    model: Recommender,
    prior: TriePrior,
    encoded: Encoded,
    noise: Tensor,
    guide: Guide | None = None,
) -> Sampled:
    """One ID per query, among real items.

    `noise` is `[query, level]`, uniform in [0, 1). It is drawn for the whole step, so the
    samples do not depend on how the step is split.
    """
    session, tokens, children = DecodeSession(model, prior, encoded), [], []
    tracker = session.beams.track(guide.query, guide.item) if guide else None
    for uniform in (1 - noise).T:
        following = session.next_tokens()
        allowed = torch.where(session.leads_to_item(following), following.log_probs, -torch.inf)
        chances = allowed.softmax(-1)
        if guide and tracker:
            masses = tracker.sum_by_cell(guide.mass, chances)
            chances = torch.where(masses.sum(-1, keepdim=True) > 0, masses, chances)
        cumulative = chances[:, 0].cumsum(-1)
        # The point lies in (0, total], so the first token to reach it has a positive probability.
        point = uniform[:, None] * cumulative[:, -1:]
        tokens.append((cumulative < point).sum(-1, keepdim=True))
        children.append(session.beams.children)
        session.advance(tokens[-1])
    ids = GivenIds(prior, encoded.history.batch, torch.cat(tokens, 1), torch.cat(children, 1))
    return Sampled(ids, session.beams)
