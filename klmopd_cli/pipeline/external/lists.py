"""Someone's lists, brought to the form in which every system is scored, and checked for leaks."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import run_heads, run_starts, spread
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.features.availability import is_available
from klmopd_cli.pipeline.external.lists_file import Entries

# On real logs, good models find a tenth to a third of the new items, and lists that read ahead
# find nearly all. So it is suspect to find this share of those that a random list would miss.
SUSPECT_RECALL = 0.5
MIN_NEW_TARGETS = 10  # fewer can be found by luck


@dataclass(frozen=True)
class OtherItems:
    """Listed items that neither the catalogue nor the scored users have."""

    item_ids: pa.Array  # lists number them on from `Histories.item_span`


class ExternalLists(NamedTuple):
    lists: np.ndarray  # [request, k] as a `Ranker` gives them, but a skipped rank is -1 too
    others: OtherItems
    by_user: bool
    requests_without_list: int
    too_early: tuple[np.ndarray, np.ndarray]  # the request and item of each entry dropped as such


def as_lists(
    entries: Entries, scored: EvalSet, k: int, exclude_seen: bool, available_from: np.ndarray
) -> ExternalLists:
    owner = scored.user if entries.by_user else np.arange(len(scored.ends))
    first = np.searchsorted(entries.owner, owner)
    length = np.searchsorted(entries.owner, owner, side="right") - first
    # A list loses its seen and its future items, so that many more entries can reach the top.
    reach = k + len(available_from) - np.searchsorted(np.sort(available_from), scored.time, "right")
    if exclude_seen:
        reach += scored.histories.log.history_length[scored.ends]
    request, entry = spread(first, np.minimum(length, reach))
    numbers, others = _numbered(entries.item_ids, scored)
    item, slot = numbers[entry], entries.slot[entry]
    is_early = ~is_available(available_from, item, scored.time[request])
    is_dropped = is_early | scored.is_seen(request, item) if exclude_seen else is_early
    dropped_before = np.cumsum(is_dropped) - is_dropped
    slot = slot - (dropped_before - dropped_before[run_starts(run_heads(request))])
    is_kept, early = ~is_dropped & (slot < k), is_early & (slot < k)
    lists = np.full((len(scored.ends), k), -1, dtype=np.int32)
    lists[request[is_kept], slot[is_kept]] = item[is_kept]
    missing = int(np.count_nonzero(length == 0))
    return ExternalLists(lists, others, entries.by_user, missing, (request[early], item[early]))


def _numbered(item_ids: pa.Array, scored: EvalSet) -> tuple[np.ndarray, OtherItems]:
    """As `Histories.item` numbers them: by the first place of each in these two lists of IDs."""
    histories = scored.histories
    names = histories.item_index.item_ids, histories.log.item_ids
    known = pa.concat_arrays([ids.cast(item_ids.type) for ids in names])
    others = item_ids.filter(pc.invert(pc.is_in(item_ids, value_set=known))).unique()
    numbers = pc.index_in(item_ids, value_set=pa.concat_arrays([known, others]))
    return numbers.to_numpy(), OtherItems(others)


def doubts(
    external: ExternalLists, scored: EvalSet, past: Log, available_from: np.ndarray
) -> Iterator[str]:
    """Warnings of lists that are missing, that name unknown or future items, or that look ahead."""
    lists, histories = external.lists, scored.histories
    if missing := external.requests_without_list:
        yield f"{missing:,} of the {len(lists):,} requests have no list, and count as misses"
    others = external.others.item_ids
    is_unknown = ~pc.is_in(others, value_set=past.item_ids.cast(others.type)).to_numpy(False)
    listed_others = lists[lists >= histories.item_span] - histories.item_span
    if len(unknown := listed_others[is_unknown[listed_others]]):
        yield (
            f"{len(unknown):,} of the {np.count_nonzero(lists >= 0):,} listed items are not in the "
            "catalogue, the training rows or the histories, such as "
            f"{others[unknown[0]].as_py()[:40]!r}. They take up their slots. The log's IDs look "
            f"like {past.item_ids[0].as_py()[:40]!r}"
        )
    request, item = external.too_early
    if len(item):
        yield (
            f"{len(item):,} entries list an item before its available_from time, such as "
            f"{histories.item_ids(item[:1])[0].as_py()[:40]!r} for request {request[0]}. "
            "They are dropped, and the other items move up"
        )
    yield from _signs_of_looking_ahead(external, scored, past, available_from)


def _signs_of_looking_ahead(
    external: ExternalLists, scored: EvalSet, past: Log, available_from: np.ndarray
) -> Iterator[str]:
    lists, histories = external.lists, scored.histories
    target, span = histories.item[scored.rows], histories.item_span
    is_hit, is_unknowable = scored.ranks_in(lists) > 0, scored.target_items_in(past) < 0
    is_unknowable &= target >= len(histories.item_index)  # not a candidate
    if not external.by_user:  # a request's own history can bring it an item of no training row
        is_unknowable &= scored.is_new
    is_suspect = is_hit & is_unknowable
    if not external.by_user:  # a list by user has no time, so it may well hold tomorrow's items
        request, item = external.too_early
        is_dropped = np.isin(scored.request * span + target, request * span + item)
        is_suspect |= is_dropped & scored.is_new
    if len(early := scored.rows[is_suspect]):
        example = histories.item_ids(histories.item[early[:1]])[0].as_py()[:40]
        sources = "the catalogue" if external.by_user else "the catalogue or the history"
        yield (
            f"the lists seem to look ahead: {len(early):,} hits are on items that did not exist "
            f"yet in {sources}, such as {example!r}. No other system can list those"
        )
    can_hit = is_available(available_from, target, scored.time[scored.request])
    # An item table can hold any number of items that nobody has, and they make no hit harder.
    choices = min(len(histories.item_index), len(past.item_ids))
    new_hits, chance = is_hit[scored.is_new & can_hit], lists.shape[1] / choices
    limit = chance + SUSPECT_RECALL * (1 - chance)
    if len(new_hits) >= MIN_NEW_TARGETS and new_hits.mean() > limit:
        yield (
            f"the lists seem to look ahead: they hold {new_hits.mean():.0%} of the targets that "
            "were new to their user. A request may read only rows strictly before its own time"
        )
