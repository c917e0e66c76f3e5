"""Sampling IDs from a model."""

from typing import NamedTuple

import torch
from torch import Tensor

from klmopd_cli.models.beam_state import BeamState
from klmopd_cli.models.decoding import DecodeSession
from klmopd_cli.models.given_ids import GivenIds
from klmopd_cli.models.prior import TriePrior
from klmopd_cli.models.recommender import Encoded, Recommender


class Sampled(NamedTuple):
    ids: GivenIds
    beams: BeamState  # its `items` are those that the IDs name


@torch.no_grad()
def sample_ids(model: Recommender, prior: TriePrior, encoded: Encoded, noise: Tensor) -> Sampled:
    """One ID per request, among real items.

    `noise` is `[request, level]`, uniform in [0, 1). It is drawn for the whole step, so the
    samples do not depend on how the step is split.
    """
    session, tokens, children = DecodeSession(model, prior, encoded), [], []
    for uniform in (1 - noise).T:
        following = session.next_tokens()
        allowed = torch.where(session.leads_to_item(following), following.log_probs, -torch.inf)
        cumulative = allowed[:, 0].softmax(-1).cumsum(-1)
        # The point lies in (0, total], so the first token to reach it has a positive probability.
        point = uniform[:, None] * cumulative[:, -1:]
        tokens.append((cumulative < point).sum(-1, keepdim=True))
        children.append(session.beams.children)
        session.advance(tokens[-1])
    ids = GivenIds(prior, encoded.history.batch, torch.cat(tokens, 1), torch.cat(children, 1))
    return Sampled(ids, session.beams)
