"""A spec and its log, ready for a study: split, with every default settled. No torch."""

from functools import cached_property
from typing import Any

import numpy as np

from klmopd_cli.data.catalogue import items_in_play
from klmopd_cli.data.facts import Fact
from klmopd_cli.data.item_facts import item_facts
from klmopd_cli.data.items import ItemTable
from klmopd_cli.data.log import Log, user_blocks
from klmopd_cli.data.ragged import run_heads, run_starts, stable_order
from klmopd_cli.data.split import Role, Split, split_log
from klmopd_cli.errors import InputError
from klmopd_cli.evaluation.eval_set import EvalSet
from klmopd_cli.evaluation.scoring import Scorer
from klmopd_cli.features.availability import launch_times
from klmopd_cli.features.histories import Histories
from klmopd_cli.features.item_index import ItemIndex
from klmopd_cli.ingest.item_content import read_items
from klmopd_cli.semantic_ids.supplied import supplied_embeddings, supplied_ids
from klmopd_cli.spec.experiment import Spec, experiment_name
from klmopd_cli.spec.presets import LEAVE_ONE_OUT
from klmopd_cli.spec.sizing import Sizes, resolve
from klmopd_cli.store.files import digest_of, flatten
from klmopd_cli.store.versions import STAGE_VERSIONS


class Dataset:
    """What all seeds share. With `final`, all rows are for training, and nothing is scored."""

    def __init__(self, spec: Spec, log: Log, final: bool = False) -> None:
        self.name, self.final = experiment_name(spec, final), final
        self.split = split_log(log, spec, final)
        self.cuts = self.split.cuts
        self.items: ItemTable | None = None
        self.item_facts: list[Fact] = []
        self.item_warnings: list[str] = []
        new_items = None
        if read := read_items(spec.data):
            self.item_facts, self.item_warnings = item_facts(*read, log)
            self.items, new_items = items_in_play(read[0], self.split, log.item_ids, final)
        self.item_index = ItemIndex.of(self.split, new_items)
        self.supplied, supplied_shape = None, None
        if spec.tokenizer.ids:
            self.supplied = supplied_ids(spec.tokenizer.ids, self.item_index)
            supplied_shape = self.supplied.table.shape[1], int(self.supplied.table.max()) + 1
        elif spec.tokenizer.embeddings:
            self.supplied = supplied_embeddings(spec.tokenizer.embeddings, self.item_index)
        self.sizes = _sizes(self.split, len(self.item_index), supplied_shape)
        self.spec = resolve(spec, self.sizes)
        importance = np.array([objective.importance for objective in spec.objectives.values()])
        self.importance = importance / importance.sum()

    def release_log(self) -> None:
        """Keeps the training rows and the scored users' rows, and frees the rest."""
        _ = self.fingerprint, self.facts, self.past, self.past_role
        del self.split

    @property
    def notes(self) -> list[str]:
        """Warnings about the item table, and about supplied IDs or embeddings."""
        return self.item_warnings + (self.supplied.notes if self.supplied else [])

    @cached_property
    def past(self) -> Histories:
        return Histories(self.split.past, self.item_index)

    @cached_property
    def past_role(self) -> np.ndarray:
        return self.split.role[self.split.is_training]

    @cached_property
    def available_from(self) -> np.ndarray:
        """`[item]`: the time from which it may be listed."""
        return launch_times(self.items, self.item_index.item_ids, self.past.item_counts > 0)

    @cached_property
    def eval_set(self) -> EvalSet | None:
        if self.final:
            return None
        limit = self.spec.evaluation.max_requests
        eval_set = EvalSet.of(self.split, self.item_index, limit)
        for name, weight in zip(self.spec.objectives, eval_set.weight.T, strict=True):
            if not weight.any():
                raise InputError(
                    f"objectives.{name} has no rows among the {limit:,} requests sampled for "
                    "scoring; raise evaluation.max_requests"
                )
        return eval_set

    @property
    def scored(self) -> EvalSet:
        """`eval_set`, for callers that cannot do without one."""
        if self.eval_set is None:
            raise ValueError("a final study has no test window")
        return self.eval_set

    @cached_property
    def scorer(self) -> Scorer:
        importance = {name: each.importance for name, each in self.spec.objectives.items()}
        return Scorer(self.scored, self.past.log, importance, self.spec.evaluation.cutoffs)

    @cached_property
    def facts(self) -> dict[str, Any]:
        """Its `digest` stands for the scored rows and their histories."""
        scored, log = self.eval_set, self.split.log
        return {
            "label": self.spec.data.label,
            "simulated": self.spec.data.is_simulated,
            "digest": digest_of([scored.histories.log.digest(), scored.rows] if scored else None),
            "rows": len(log),
            "users": len(log.user_ids),
            "catalogue": len(self.item_index),
            "scored_rows": len(scored.rows) if scored else 0,
            "requests": len(scored.ends) if scored else 0,
        }

    @cached_property
    def past_digest(self) -> str:
        """Stands for all that training may see."""
        seen = [self.split.past.digest(), flatten(self.item_index, "vocabulary")]
        if self.items:
            seen.append(flatten(self.items, "items"))
        if self.spec.data.leaves_one_out:  # the same rows are counted in another way
            seen.append(LEAVE_ONE_OUT)
        return digest_of(*seen)

    @cached_property
    def tokenizer(self) -> dict[str, Any]:
        """Its settings, with a supplied file's content in place of the path."""
        settings = self.spec.tokenizer.model_dump(exclude={"ids", "embeddings"})
        if not settings["text_model"]:  # as in the releases that lacked the key
            del settings["text_model"]
        return settings | {"supplied": digest_of(self.supplied.table) if self.supplied else None}

    @cached_property
    def fingerprint(self) -> str:
        return self.fingerprint_under(self.spec, STAGE_VERSIONS)

    def fingerprint_under(self, spec: Spec, versions: dict[str, int]) -> str:
        """Stands for the data and settings. Where the files lie, and their form, do not count."""
        settings = spec.model_dump(mode="json", exclude={"name", "seeds", "data", "tokenizer"})
        del settings["tuning"]  # it says how the settings were chosen, and changes no result
        del settings["refresh"]  # only `--from` reads it, which files no result
        settings["objectives"] = {name: each.importance for name, each in spec.objectives.items()}
        if not spec.evaluation.exclude_seen:  # as in the releases that lacked the key
            del settings["evaluation"]["exclude_seen"]
        for section, key in (("teachers", "model"), ("distill", "rollouts")):  # likewise
            if settings[section][key] is None:
                del settings[section][key]
        data = [self.split.log.digest(), *self.cuts]
        # The rows stand for the reader: a new one that reads the same rows changes no result.
        versions = versions | {"read": 1}
        return digest_of(versions, data, self.past_digest, self.tokenizer, settings)[:16]


def _sizes(split: Split, catalogue: int, supplied_ids: tuple[int, int] | None) -> Sizes:
    log, middle = split.log, split.targets(Role.FINE_TUNING)
    return Sizes(
        catalogue=catalogue,
        pretraining_rows=int(np.count_nonzero(split.targets(Role.PRETRAINING))),
        middle_rows=int(np.count_nonzero(middle)),
        middle_requests=int(np.count_nonzero(run_heads(log.user[middle], log.time[middle]))),
        objective_rows=tuple(int(np.count_nonzero(weight[middle])) for weight in log.weight.T),
        supplied_ids=supplied_ids,
        repeat_share=_repeat_share(split),
    )


def _repeat_share(split: Split) -> float:
    """Of the training rows, the share whose user had the item at a strictly earlier time."""
    log, is_training, repeats = split.log, split.is_training, 0
    for block in user_blocks(log.offsets):
        user = log.user[block] - log.user[block.start]
        pair = user.astype(np.int64) * len(log.item_ids) + log.item[block]
        order = stable_order(pair)
        time = log.time[block][order]
        is_repeat = time > time[run_starts(run_heads(pair[order]))]
        repeats += int(np.count_nonzero(is_repeat & is_training[block][order]))
    return repeats / int(np.count_nonzero(is_training))
