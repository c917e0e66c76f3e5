"""A spec and its log, ready for a study: split, with every default settled. No torch."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from klmopd_cli.data.histories import Vocabulary
from klmopd_cli.data.log import Log
from klmopd_cli.data.ragged import run_heads
from klmopd_cli.data.split import Split, split_log
from klmopd_cli.runs.files import digest_of, flatten
from klmopd_cli.runs.layout import MATHS
from klmopd_cli.semantic_ids.supplied import Supplied, supplied_embeddings, supplied_ids
from klmopd_cli.spec.experiment import Spec
from klmopd_cli.spec.sizing import Sizes, resolve

FINAL_SUFFIX = "+final"


@dataclass(frozen=True)
class Inputs:
    spec: Spec  # resolved
    split: Split
    vocabulary: Vocabulary
    supplied: Supplied | None
    sizes: Sizes
    final: bool  # all rows are for training, and nothing is scored

    @classmethod
    def of(cls, spec: Spec, log: Log, final: bool = False) -> Self:
        split = split_log(log, spec, final)
        earlier = split.log.time < split.test_start
        vocabulary = Vocabulary.of(split.log, earlier, split.in_catalogue)
        supplied, shape = None, None
        if spec.tokenizer.ids:
            supplied = supplied_ids(spec.tokenizer.ids, vocabulary)
            shape = supplied.table.shape[1], int(supplied.table.max()) + 1
        elif spec.tokenizer.embeddings:
            supplied = supplied_embeddings(spec.tokenizer.embeddings, vocabulary)
        trained = earlier & (split.log.history_length > 0)
        middle = trained & (split.log.time >= split.middle_start)
        requests = np.count_nonzero(run_heads(split.log.user[middle], split.log.time[middle]))
        sizes = Sizes(
            catalogue=len(vocabulary),
            pretraining_rows=int(trained.sum() - middle.sum()),
            middle_rows=int(middle.sum()),
            middle_requests=int(requests),
            objective_rows=tuple(int(np.count_nonzero(w[middle])) for w in split.log.weight.T),
            supplied_ids=shape,
        )
        return cls(resolve(spec, sizes), split, vocabulary, supplied, sizes, final)

    @property
    def name(self) -> str:
        return self.spec.name + FINAL_SUFFIX * self.final

    @cached_property
    def past_digest(self) -> str:
        """Stands for all that training may see."""
        return digest_of(self.split.past.digest(), flatten(self.vocabulary, "vocabulary"))

    @cached_property
    def tokenizer(self) -> dict[str, Any]:
        """Its settings, with a supplied file's content in place of the path."""
        settings = self.spec.tokenizer.model_dump(exclude={"ids", "embeddings"})
        return settings | {"supplied": self.supplied and digest_of(self.supplied.table)}

    def fingerprint(self, maths: dict[str, int] = MATHS) -> str:
        """Stands for the data and settings. Where the files lie, and their form, do not count."""
        settings = self.spec.model_dump(mode="json", exclude={"name", "seeds", "data", "tokenizer"})
        settings["objectives"] = {n: each.importance for n, each in self.spec.objectives.items()}
        data = [self.split.log.digest(), self.split.middle_start, self.split.test_start]
        # The rows stand for the reader: a new one that reads the same rows changes no result.
        return digest_of(maths | {"read": 1}, data, self.past_digest, self.tokenizer, settings)[:16]
