"""Where a stage shows its progress and keeps its checkpoint."""

from typing import Any

from torch import Tensor


class Checkpointer:
    """This one shows and keeps nothing. The store of stages has one that does."""

    def __init__(self, label: str) -> None:
        self.label = label

    def show(self, done: int, total: int) -> None:
        pass

    def is_due(self) -> bool:
        return False

    def save(self, tensors: dict[str, Tensor], facts: dict[str, Any]) -> None:
        pass

    def load(self) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
        return None
